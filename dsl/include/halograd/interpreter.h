#pragma once

#include <map>
#include <string>

#include "halograd/ir/program.h"

namespace halograd {

/// A tensor's elements, row-major, as the interpreter takes and returns them.
struct Array {
  DType type = f32;
  std::vector<ir::Scalar> elements;

  static Array of(DType type, const std::vector<double>& values);
  static Array from_bytes(DType type, std::span<const std::byte> bytes);
  std::vector<double> values() const;
  std::vector<std::byte> bytes() const;
};

/// Tensors by name.
using Arrays = std::map<std::string, Array>;

/// Runs a step element by element in float64, with no compiler and no simplification. It is slow, and suits checking an
/// operator at small sizes. Compiled code is tested against it.
class Interpreter {
public:
  /// Takes `step.program()`, and gives the variables their first values from `seed`.
  explicit Interpreter(ir::Program program, std::int64_t seed = 0);

  /// Runs an entry point and returns its outputs. The number of examples follows from the inputs' sizes.
  /// A named axis has its capacity, unless `inputs` has a number under its name.
  /// A failed check throws an Error and changes nothing; a skipped batch returns no outputs.
  Arrays run(std::string_view entry, const Arrays& inputs = {});

  /// The variables, by name.
  Arrays variables;

private:
  ir::Program program_;
};

} // namespace halograd
