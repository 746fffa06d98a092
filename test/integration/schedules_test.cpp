// The text files of schedules that users commit.

#include <regex>

#include "halograd/dsl.h"
#include "test/integration/shipper.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;
using nlohmann::json;

namespace {

Words mlp(const std::string& command) { return {command, step_file("mlp_small")}; }

Words compile_with(const std::string& file) { return mlp("compile") + Words{"--schedules", file, "-o", "out"}; }

} // namespace

TEST_CASE_METHOD(User, "a file of schedules gives the library that its database gave, and is written alike each time") {
  // Whatever the search finds, one kernel is to have another schedule than its default.
  result(mlp("schedules") + Words{"-o", "defaults"});
  write_file("edited", std::regex_replace(read_file("defaults"), std::regex(" tile0=[2-9] "), " tile0=1 "));
  result(mlp("compile") + Words{"-o", "usual"});
  result(compile_with("edited"));
  CHECK(read_archive("out/libmlp_small.a") != read_archive("usual/libmlp_small.a"));

  result(mlp("tune") + Words{"--trials", "3", "--guide", "none"});
  const json written = result(mlp("schedules") + Words{"-o", "tuned"});
  CHECK(written["tuned"] > 0);
  result(mlp("compile") + Words{"-o", "direct"});
  const std::string text = read_file("tuned");
  result(mlp("schedules") + Words{"-o", "tuned"});
  CHECK(read_file("tuned") == text);
  std::filesystem::remove("halograd.db");
  CHECK(result(mlp("schedules") + Words{"-o", "tuned"})["kept"] == written["kernels"]);
  CHECK_THAT(run(mlp("schedules") + Words{"-o", "edited"}).err, Contains("there is no halograd.db"));
  CHECK(read_file("edited") == std::regex_replace(read_file("defaults"), std::regex(" tile0=[2-9] "), " tile0=1 "));
  const json compiled = result(compile_with("tuned"));
  CHECK(compiled["from_file"] == written["kernels"]);
  CHECK(compiled["mismatches"] == 0);
  CHECK(read_archive("out/libmlp_small.a") == read_archive("direct/libmlp_small.a"));
}

TEST_CASE_METHOD(User, "kernels that differ only in how they treat NaN share a line of schedules") {
  Step step("twins");
  const Tensor a = step.input("a", {4, 32});
  const Tensor b = step.input("b", {4, 32});
  step.entry("plain").output("y", a * b);
  step.entry("careful").output("y", multiply_no_nan(a, b));
  save_step(step, "twins.step");
  CHECK(result({"schedules", "twins.step", "-o", "file"})["kernels"] == 2);
  const std::string text = read_file("file");
  CHECK(text.find("# map") == text.rfind("# map"));
  CHECK(result({"compile", "twins.step", "--schedules", "file", "--strict", "-o", "out"})["from_file"] == 2);
}

TEST_CASE_METHOD(User, "a file of schedules holds several machines, and reports what does not match") {
  result(mlp("schedules") + Words{"-o", "file", "--threads", "1"});
  const json both = result(mlp("schedules") + Words{"-o", "file", "--target", "arm-64-linux", "--threads", "1"});
  CHECK(both["kernels"] > 0);
  CHECK(result(compile_with("file"))["mismatches"] == 0);
  const std::string text = read_file("file");
  CHECK(text.find("arm-64-linux") != std::string::npos);

  CHECK_THAT(run(compile_with("file") + Words{"--batch-size", "9"}).err,
             Contains("it has no schedule for the step's") && Contains("have only their default schedules"));
  CHECK_THAT(run(compile_with("file") + Words{"--target", "opencl"}).err,
             Contains("it has no schedules for") && Contains("only for arm-64-linux with 1 and "));
  write_file("file", std::regex_replace(text, std::regex("lanes=[0-9]+"), "lanes=77"));
  CHECK_THAT(run(compile_with("file")).err, Contains("this schedule is not legal"));
}

TEST_CASE_METHOD(User, "with --strict, a file of schedules that does not match writes no library") {
  const Words strictly = compile_with("file") + Words{"--strict"};
  result(mlp("schedules") + Words{"-o", "file"});
  CHECK_THAT(failure(strictly + Words{"--batch-size", "9"}), Contains("error: --strict: file does not match"));
  CHECK(!std::filesystem::exists("out"));
  CHECK(result(strictly)["mismatches"] == 0);
  CHECK(run(mlp("compile") + Words{"-o", "out", "--strict"}).status == 2);
  CHECK_THAT(failure(compile_with("") + Words{"--strict"}), Contains("--strict needs a file name"));
  const std::string text = read_file("file");
  write_file("file", text + std::string(32, 'f') + " parallel=0\n");
  CHECK_THAT(failure(strictly), Contains("no longer has this kernel\n") && Contains("it has lines left over"));
  write_file("file", std::regex_replace(text, std::regex(" vector=.*"), ""));
  CHECK_THAT(failure(strictly), Contains("this line lacks 'vector'"));
  for (const char* rest : {"", " # parallel=0"}) {
    write_file("file", std::regex_replace(text, std::regex(" parallel=.*"), rest));
    CHECK_THAT(failure(strictly), Contains("this line lacks 'parallel'"));
  }
  write_file("file", std::regex_replace(text, std::regex(" #.*"), ""));
  CHECK(result(strictly)["mismatches"] == 0);
#if defined(__x86_64__)
  result(mlp("schedules") + Words{"-o", "arm", "--target", "arm-64-linux", "--threads", "1"});
  CHECK_THAT(failure(compile_with("arm") + Words{"--strict"}), Contains("arm is for another machine"));
#endif
}

TEST_CASE_METHOD(User, "a file of schedules reads as people save it, and a damaged one is named with its line") {
  const json written = result(mlp("schedules") + Words{"-o", "file"});
  const std::string text = read_file("file");
  write_file("file", "\xEF\xBB\xBF# ours\r\n" + std::regex_replace(text, std::regex("\n"), " \r\n\r\n\t"));
  CHECK(result(compile_with("file"))["from_file"] == written["kernels"]);

  const auto refusal = [&](const std::string& damaged) {
    write_file("file", damaged);
    std::string message = failure(compile_with("file"));
    CHECK(failure(mlp("schedules") + Words{"-o", "file"}) == message);
    CHECK(read_file("file") == damaged);
    return message;
  };
  CHECK_THAT(refusal("halograd-schedules 3\n"), Contains("file:1: it has version 3"));
  CHECK_THAT(refusal("a note\n"), Contains("starts with 'halograd-schedules 2'"));
  CHECK_THAT(refusal(text + "<<<<<<< ours\n"), Contains("conflict"));
  CHECK_THAT(refusal(text + "abc lanes=8\n"), Contains("'abc' is not a kernel's digest"));
  CHECK_THAT(refusal(text + std::string(32, '0') + " lanes\n"), Contains("is not a decision"));
  write_file("file", "");
  CHECK_THAT(failure(compile_with("file")), Contains("file: it is empty"));
  CHECK(result(mlp("schedules") + Words{"-o", "file"})["kernels"] == written["kernels"]);
}

TEST_CASE_METHOD(User, "writing a file of schedules again loses no line and no comment") {
  const Words write = mlp("schedules") + Words{"-o", "file"};
  const auto replaced = [](const std::string& text, const char* pattern, const char* with) {
    return std::regex_replace(text, std::regex(pattern), with, std::regex_constants::format_first_only);
  };
  result(write);
  std::string text = std::regex_replace(read_file("file"), std::regex(" tile0=[2-9] "), " tile0=1 ");
  text = replaced(replaced(text, "machine ", "# the laptop\nmachine "), "(.* # contraction.*)", "# slow\n$1, by hand");
  text = "# ours\n" + text + "# the end\n";
  write_file("file", text);
  CHECK_THAT(run(write).err, !Contains("file:"));
  CHECK(read_file("file") == text);

  const Words mistake =
      GENERATE(mlp("schedules") + Words{"--batch-size", "9"}, Words{"schedules", step_file("tiny_small")});
  CHECK_THAT(run(mistake + Words{"-o", "file"}).err, Contains("the step has no such kernel") && Contains("by hand"));
  const auto check_kept = [&] {
    const std::string written = read_file("file");
    for_each_line(text, [&](std::string_view line, std::size_t) { CHECK_THAT(written, Contains(std::string(line))); });
  };
  check_kept();
  const json restored = result(write);
  CHECK(restored["kept"] == restored["kernels"]);
  check_kept();
  CHECK(result(compile_with("file") + Words{"--strict"})["mismatches"] == 0);

  write_file("file", text = replaced(text, "lanes=[0-9]+", "lanes=77"));
  CHECK_THAT(run(write).err, Contains("it does not fit") && Contains("lanes=77"));
  check_kept();
  CHECK(result(compile_with("file") + Words{"--strict"})["mismatches"] == 0);
}

TEST_CASE_METHOD(User, "a library's threads are those that were asked for, and not this machine's") {
  const std::string target = result({"hardware", "-o", "here.json"})["target"];
  result(mlp("schedules") + Words{"-o", "file", "--target", target, "--threads", "999"});
  CHECK_THAT(read_file("file"), Contains(R"("threads":999)"));
  const auto memory = [&](const Words& flags) {
    return result(mlp("compile") + Words{"-o", "out"} + flags)["memory_bytes"].get<std::int64_t>();
  };
  CHECK(memory({"--target", target, "--threads", "999"}) == memory({"--schedules", "file"}));

  write_file("many.json",
             std::regex_replace(read_file("here.json"), std::regex(R"("threads": \d+)"), R"("threads": 9)"));
  result(mlp("schedules") + Words{"-o", "described", "--hardware", "many.json", "--single-threaded"});
  result(mlp("schedules") + Words{"-o", "one", "--threads", "1"});
  CHECK(read_file("described") == read_file("one"));
}

TEST_CASE_METHOD(User, "compile warns of a database that is missing, and of a header that hides the system's") {
  CHECK_THAT(run(mlp("compile") + Words{"-o", "out", "--db", "typo.db", "--name", "time"}).err,
             Contains("there is no typo.db") && Contains("hides /usr/include/time.h"));
  CHECK(run(mlp("compile") + Words{"-o", "out"}).err.empty());
}

TEST_CASE_METHOD(User, "each line of a file of schedules of format version 1 applies, or is named") {
  const std::string data = HALOGRAD_SOURCE_DIR "/test/data/";
  const std::string stored = read_file(data + "formats/schedules-1/tiny.schedules");
  write_file("file", stored);
  const Outcome renewed = run({"schedules", data + "formats/step-1/tiny.step", "--target", "x86-64-linux-sse41",
                               "--threads", "1", "-o", "file"});
  int applied = 0;
  for_each_line(stored, [&](std::string_view line, std::size_t number) {
    const bool applies = read_file("file").find(fmt::format("\n{}\n", line)) != std::string::npos;
    if (number > 3) CHECK(applies != (renewed.err.find(line) != std::string::npos));
    applied += number > 3 && applies ? 1 : 0;
  });
  CHECK(applied > 0);
  write_file("file", stored);
  CHECK(result({"compile", data + "formats/step-1/tiny.step", "--schedules", "file", "-o", "out"})["from_file"] > 0);
}
