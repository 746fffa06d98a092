#pragma once

#include "autotuner/measure/runner/harness.h"

namespace halograd::tuning {

/// The results of a case's reference program, against which candidates are checked.
class Expectation {
public:
  Expectation(const protocol::Case& test, runtime::Device* device);

  const std::string& file() const { return test_.file; }
  const runtime::Pages& operands() const { return operands_; }
  /// How the results of a candidate that has run once are wrong, or nothing.
  std::string fault_in(const Harness& harness);

private:
  bool is_right(const Harness& harness, std::size_t i);
  void find_residues();

  protocol::Case test_;
  runtime::Device* device_;
  runtime::Pages operands_;
  Harness reference_;
  std::vector<float> changes_;  ///< the largest that the reference makes in each buffer
  std::vector<float> residues_; ///< for each buffer, once a candidate has needed them
};

} // namespace halograd::tuning
