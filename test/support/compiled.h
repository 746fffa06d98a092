#pragma once

#include <random>

#include "backends/link/executable.h"
#include "halograd/dsl.h"
#include "halograd/interpreter.h"
#include "test/support/schedules.h"

namespace halograd::testing {

/// The host, unless HALOGRAD_TEST_TARGET names another. That is how the same cases run on GPUs.
backend::Target usual_target();

/// Generated code behind the interpreter's interface. Its workspace is filled with NaN before every call, and
/// on a CPU its memory lies between margins that are checked afterwards.
class Compiled {
public:
  using Scheduler = std::function<backend::Schedule(const backend::Kernel&, const backend::Target&)>;
  struct Options {
    std::uint64_t seed;
    std::shared_ptr<runtime::Device> device;
    std::vector<std::string> entries; ///< all, if it is empty
    std::int64_t max_memory;          ///< 0 for no limit
    backend::PlanChooser plan;
  };

  Compiled(const Step& step, const backend::Target& target, const Scheduler& scheduler, const Options& options = {});
  /// The schedules are those of `drawing`, and the plan is that of `drawing_plan`.
  explicit Compiled(const Step& step, std::uint64_t schedule_seed = 0, const backend::Target& target = usual_target(),
                    std::uint64_t seed = 0);

  Arrays run(std::string_view entry, const Arrays& inputs = {});
  Array get(const std::string& name) const;
  const backend::Plan& plan() const { return plan_; }
  runtime::Instance& instance() { return *instance_; }

private:
  backend::Plan plan_;
  backend::Executable executable_;
  int threads_;
  std::array<runtime::Pages, 3> memory_;
  std::unique_ptr<runtime::Instance> instance_;
};

/// With a `seed` of 0 the default schedules, and otherwise random ones.
Compiled::Scheduler drawing(std::uint64_t seed);

/// With a `seed` of 0 a plan's preferred decisions, and otherwise random legal ones.
backend::PlanChooser drawing_plan(std::uint64_t seed);

/// Values for every input of an entry point: floats within [low, high], and integers from 0 below `ids`. With an odd
/// `seed`, named axes are shorter than their capacities.
Arrays random_inputs(const ir::EntryPoint& entry, std::uint64_t seed, std::int64_t examples = 0, double low = -1,
                     double high = 1, int ids = 3);

/// Requires equal sizes, and values that differ by at most `tolerance` times the largest one.
void require_close(const std::vector<double>& got, const std::vector<double>& expected, double tolerance = 2e-5);

/// Runs every compiled entry point `calls` times in the interpreter and in generated code, with a short batch second,
/// and requires the same outputs and variables.
void require_agreement(const Step& step, Compiled& compiled, int calls = 2, double low = -1, double tolerance = 1e-4);

/// The kernels of an entry point, in order.
std::vector<backend::Kernel> kernels_of(const Step& step, std::string_view entry = ir::train_entry);

} // namespace halograd::testing
