#pragma once

#include "test/support/compiled.h"

namespace halograd::testing {

/// A step, and decisions that at least one of its kernels must be able to take.
struct FormCase {
  Step step;
  std::string wanted;
  backend::PlanChooser plan;
};

std::vector<FormCase> form_cases();
/// Takes the decisions in `wanted` where they are legal.
Compiled::Scheduler preferring(const std::string& wanted);

/// Streams attention in blocks of `columns`, and forms every fusion group, with about `rows` in a part.
backend::PlanChooser grouping(std::int64_t rows, std::int64_t columns = 0);
/// A layer norm, a softmax and a cross-entropy on rows of this width, with their gradients.
Step normalising(int width);
Step product(int rows, int inner, int columns);
Step convolution();

/// `device` is one that is open already, or null.
void require_agreement(const FormCase& form, const backend::Target& target,
                       std::shared_ptr<runtime::Device> device = {});
/// Two calls of "train", the second with a short batch. 0 for `schedule_seed` means the defaults.
void require_training_agreement(const Step& step, std::uint64_t schedule_seed, const backend::Target& target,
                                std::shared_ptr<runtime::Device> device = {});

} // namespace halograd::testing
