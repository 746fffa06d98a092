// Everything that the table of operators drives.

#include <catch2/catch.hpp>

#include "support/files.h"
#include "support/process.h"
#include "test/support/compiled.h"
#include "test/support/operators.h"

using namespace halograd;
using namespace halograd::testing;

namespace {

void check_table(std::uint64_t seed, const backend::Target& target, std::size_t stride = 1) {
  for (std::size_t i = seed % stride; i < operator_table().size(); i += stride) {
    const OperatorCase& row = operator_table()[i];
    DYNAMIC_SECTION(row.name << ", schedules " << seed) {
      const Step step = operator_step(row);
      Compiled compiled(step, seed == 0 ? 0 : 1000 * seed + i, target);
      require_agreement(step, compiled, 2, row.low);
    }
  }
}

void check_table_if_it_runs(const char* name, std::uint64_t seed) {
  const backend::Target target = backend::make_target(name);
  if (target.runs_here) return check_table(seed, target, 3);
  WARN("skipped: there is no processor for " << name);
}

} // namespace

TEST_CASE("gradients match finite differences") {
  for (const OperatorCase& row : operator_table()) {
    const ir::Program program = operator_step(row).program();
    Interpreter interpreter(program);
    const Arrays inputs = random_inputs(program.entry("predict"), 5, 0, row.low);
    const Arrays outputs = interpreter.run("predict", inputs);
    for (const auto& [name, array] : inputs) {
      if (!outputs.contains("d" + name)) continue;
      CAPTURE(row.name, name);
      std::vector<double> analytic;
      std::vector<double> numeric;
      for (std::size_t i = 0; i < array.elements.size(); i += 1 + array.elements.size() / 13) {
        const auto total_at = [&, &name = name](double shift) {
          Arrays moved = inputs;
          moved.at(name).elements[i].real += shift;
          return interpreter.run("predict", moved).at("total").values()[0];
        };
        numeric.push_back((total_at(1e-6) - total_at(-1e-6)) / 2e-6);
        analytic.push_back(outputs.at("d" + name).elements[i].real);
      }
      require_close(analytic, numeric, 1e-5);
    }
  }
}

TEST_CASE("operators match the interpreter under default schedules") { check_table(0, backend::make_target()); }

TEST_CASE("operators match the interpreter under random schedules") {
  for (const std::uint64_t seed : {1, 2}) check_table(seed, backend::make_target());
}

TEST_CASE("operators take 16-bit floats, and keep f64's digits") {
  for (std::size_t i = 0; i < operator_table().size(); ++i) {
    const OperatorCase& row = operator_table()[i];
    if (row.name == "integers" || row.name == "random draws") continue; // these are about f32's bits and digits
    DYNAMIC_SECTION(row.name) {
      const Step wide = operator_step(row, f64);
      Compiled compiled(wide, i % 2 * i);
      const ir::Program program = wide.program();
      const bool is_wide = program.entry("predict").outputs[0].value->type == f64;
      require_agreement(wide, compiled, 1, row.low, is_wide ? 1e-12 : 1e-4);
      const Step narrow = operator_step(row, i % 2 == 0 ? bf16 : f16);
      const ir::Program narrow_program = narrow.program();
      CHECK(!is_float(narrow_program.entry("predict").outputs[0].value->type) ==
            !is_float(program.entry("predict").outputs[0].value->type));
      if (i % 3 != 0) continue;
      Compiled halves(narrow, i);
      require_agreement(narrow, halves, 1, row.low);
    }
  }
}

// test/backends/gpu runs this one, with a target.
TEST_CASE("operators match the interpreter on a GPU", "[.][gpu-operators]") {
  check_table(0, usual_target(), 3);
  check_table(1, usual_target());
}

TEST_CASE("operators match the interpreter with SSE4.1") { check_table_if_it_runs("x86-64-linux-sse41", 3); }
TEST_CASE("operators match the interpreter with AVX2") { check_table_if_it_runs("x86-64-linux-avx2", 4); }
TEST_CASE("operators match the interpreter with AVX-512") { check_table_if_it_runs("x86-64-linux-avx512_skylake", 5); }

TEST_CASE("schedules for 16 lanes and 32 registers match the interpreter on any processor") {
  backend::Target wide = backend::make_target();
  wide.lanes = 16;
  wide.registers = 32;
  check_table(8, wide, 2);
}

TEST_CASE("AVX-512 and NEON code uses those instructions") {
  const auto [name, instruction] =
      GENERATE(std::pair("x86-64-linux-avx512_skylake", "%zmm"), std::pair("arm-64-linux", "fmla"));
  const backend::Target target = backend::make_target(name);
  Step step("dense");
  step.minimize(mean(tanh(nn::linear(step, "fc", step.input("x", {13, 40}), 64))), Adam{});
  const TemporaryFolder folder;
  int contractions = 0;
  for (const backend::Kernel& kernel : backend::make_plan(step.program(), target, {"train"}).kernels) {
    lower(kernel, default_schedule(kernel, target), target)->write_assembly(folder.path() / "kernel.s");
    if (kernel.type() != "contraction") continue;
    ++contractions;
    CHECK(read_file(folder.path() / "kernel.s").find(instruction) != std::string::npos);
  }
  CHECK(contractions == 2);
}

TEST_CASE("a count along a vector compiles for AVX-512") {
  const backend::Target target = backend::make_target("x86-64-linux-avx512_cannonlake");
  Step step("count");
  const Tensor logits = step.input("logits", {3, 10});
  const Tensor labels = step.input("labels", {3}, i32);
  step.output("loss", cross_entropy(logits, labels));
  step.output("accuracy", accuracy(logits, labels));
  const TemporaryFolder folder;
  int counts = 0;
  for (const backend::Kernel& kernel : backend::make_plan(step.program(), target).kernels) {
    if (kernel.reductions.size() != 2 || kernel.spatial != 1) continue;
    ++counts;
    for (const char* wanted : {"vector=1 lanes=8 tile0=3", "vector=1 lanes=8 tile0=2", "vector=1 lanes=10 tile0=3"}) {
      const backend::Schedule schedule = closest_schedule(kernel, target, backend::parse_schedule(wanted));
      CHECK(std::filesystem::file_size(compile_kernel(kernel, schedule, target, folder.path()).object) > 0);
    }
  }
  CHECK(counts > 0);
}
