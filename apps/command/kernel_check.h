#pragma once

// Checks for steps that are too large for the interpreter.

#include "apps/command/session.h"
#include "halograd/gradient_check.h"

namespace halograd::command {

/// Takes what was compared, its error, and the most that this may be.
using Comparison = std::function<void(const std::string& fault, double error, double tolerance)>;

/// Runs one call. Just before each kernel runs, a sample of its results is worked out in float64 from the operands that
/// it is about to read. Scatters and uniques are left out.
void check_kernels(const backend::Executable& executable, runtime::Instance& instance, int entry,
                   const runtime::Batch& batch, const Comparison& note);

/// Moves groups of parameters along their gradient, and compares the change of the loss with what that gradient says.
void check_slopes(const Session& session, runtime::Instance& instance, const ExposedLoss& loss,
                  const runtime::Batch& batch, const Comparison& note);

} // namespace halograd::command
