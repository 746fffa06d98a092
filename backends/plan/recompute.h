#pragma once

#include "backends/plan/plan.h"

namespace halograd::backend {

/// Frees tensors that wait through the peak of memory, and makes them again when they are next needed, along with
/// whatever they need that is gone by then. No tensor is made more than twice. Each turn frees the one that saves the
/// most memory for its work, so the turns give ever smaller and slower plans.
class Recomputation {
public:
  /// Only a plan with no slices of the batch in fusion groups may have tensors freed.
  Recomputation(EntryPlan plan, const std::vector<Kernel>& kernels);

  /// Returns false if freeing no further tensor helps.
  bool free_one();
  /// The most bytes of tensors at one time, which the arena exceeds only by its gaps and partial results.
  std::int64_t peak_bytes() const { return current_.peak; }
  /// Its repeated actions have the kernels of the first ones.
  EntryPlan plan() const;

private:
  /// An action outside loops, or a loop with its body.
  struct Step {
    int first_action;
    std::vector<int> reads; ///< of what it does not write
    std::vector<int> writes;
    std::int64_t own_bytes = 0; ///< of what lasts one turn of its loop
    double work = 0;
    int recipe = -1;
  };
  /// The steps that write some tensors, such as a zeroing and the sum after it.
  struct Recipe {
    std::vector<int> steps;
    int good_until = INT32_MAX; ///< the last step before which they would give the same results again
  };
  struct Run {
    int step;
    int before; ///< the step that it is repeated for, or itself
  };
  struct Outcome {
    std::vector<Run> runs; ///< none if some tensor could not be made again in time
    std::int64_t peak = 0;
    double fullness = 0; ///< a smooth stand-in for the peak, which also falls when one of several equal peaks does
    double work = 0;
  };

  void find_steps(const std::vector<Kernel>& kernels);
  void find_recipes();
  void find_pivot();
  std::vector<Run> schedule() const;
  /// Calls `use` with the number of each run, a tensor that it uses, and whether that is the tensor's second copy.
  void for_each_use(const std::vector<Run>& runs, const auto& use) const;
  std::vector<std::int64_t> bytes_at_steps(const std::vector<Run>& runs) const;
  Outcome outcome() const;
  double gain_of(const Outcome& other) const;
  Outcome without(int tensor);
  void rank_candidates();

  EntryPlan plan_;
  std::vector<Step> steps_;
  std::vector<Recipe> recipes_;
  std::vector<int> recipe_of_;      ///< for each storage, or -1
  std::vector<std::int64_t> bytes_; ///< that each storage takes of the arena
  int pivot_ = 0;                   ///< the step at the first plan's peak
  std::vector<int> waiting_;        ///< the tensors that are kept through it, and could be freed
  std::vector<bool> is_freed_;
  std::vector<std::pair<double, int>> ranked_; ///< tensors and their gains when last tried, the best last
  Outcome current_;
};

/// The bytes of a plan's variables, other than its literals.
std::int64_t variable_bytes(const Plan& plan);
/// Those and the fullest entry point's tensors. Schedules and the arena's gaps add to it.
std::int64_t least_memory(const Plan& plan);

/// A rough time of one run, in floating-point operations.
double work_of(const Action& action, const std::vector<Kernel>& kernels);

} // namespace halograd::backend
