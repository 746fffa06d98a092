// explain's profile, trace and report. Nothing here depends on how fast the machine is.

#include "halograd/dsl.h"
#include "test/support/user.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;
using nlohmann::json;

TEST_CASE_METHOD(User, "a profile's figures agree with one another, and with its trace") {
  const json profile = result({"explain", step_file("mlp_small"), "--trace", "trace.json", "--time", "20ms"});
  double kernels_us = 0;
  for (const json& kernel : profile["kernels"]) {
    const double time = kernel["time_us"];
    kernels_us += time;
    CHECK(kernel["share"].get<double>() == Approx(time / profile["time_us"].get<double>()));
    CHECK(kernel["gflops"].get<double>() * time * 1e3 == Approx(kernel["flops"].get<double>()));
    const double of_peak = std::max(kernel["gflops"].get<double>() / profile["peak_gflops"].get<double>(),
                                    kernel["gbps"].get<double>() / profile["peak_gbps"].get<double>());
    CHECK(kernel["over_roofline"].get<double>() == Approx(1 / of_peak));
  }
  CHECK(kernels_us <= Approx(profile["time_us"].get<double>())); // copies take the rest
  const json last = json::parse(read_file("trace.json"))["traceEvents"].back();
  CHECK(last["ts"].get<double>() + last["dur"].get<double>() == Approx(profile["time_us"].get<double>()));
}

TEST_CASE_METHOD(User, "a profile counts the work of the ids that a batch has, and not of its capacity") {
  Step step("few");
  const Tensor table = step.parameter("table", {4, 8}, init::normal());
  step.minimize(mean(square(embedding(step.input("id", {64}, i32), table))), Adagrad{0.1});
  save_step(step, "few.step");
  write_file("ids.csv", "1\n1\n");
  const json kernels = result({"explain", "few.step", "--data", "ids.csv", "--profile", "--time", "10ms"})["kernels"];
  const json& update = kernels.back();
  REQUIRE(update["type"] == "patch");
  const double counted = update["gflops"].get<double>() * update["time_us"].get<double>() * 1e3;
  CHECK(counted * std::stoi(update["shape"].get<std::string>()) == Approx(update["flops"].get<double>()));
}

TEST_CASE_METHOD(User, "a report stands alone, and a step's names stay text in it") {
  const std::string name = "<script>\"a\"&'b'";
  Step step(name);
  step.minimize(mean(square(nn::linear(step, name, step.input(name, {8, 20}), 30))), Sgd{0.1});
  save_step(step, "odd.step");
  const Words explain = {"explain", "odd.step", "--report", "report.html", "--time", "10ms"};
  result(explain);
  CHECK_THAT(read_file("report.html"), Contains("has no measurements"));
  result({"tune", "odd.step", "--trials", "2", "--guide", "none"});
  result(explain);
  const std::string page = read_file("report.html");
  CHECK_THAT(page, Contains("&#60;script&#62;&#34;a&#34;&#38;&#39;b&#39;.weight") && !Contains("<script"));
  CHECK_THAT(page, Contains("in 2 measurements") && !Contains("href") && !Contains("src=") && !Contains("nan"));
  CHECK_THAT(failure({"explain", "odd.step", "--report", "no/folder.html"}), Contains("cannot write"));
}
