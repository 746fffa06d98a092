#pragma once

// The operators of all model formats. They have ONNX's names and meanings, since that format has the most. A reader of
// any format turns each of its operators into calls of these.

#include "dsl/import/operators/folder.h"
#include "halograd/step.h"

#include <set>

namespace halograd::operators {

using Numbers = std::vector<std::int64_t>;
using Tensors = std::vector<Tensor>;

inline constexpr int oldest_opset = 11;
inline constexpr int newest_opset = 29;

/// An element type of a file. Floats of any width are held as f32, and i8, i16 and u16 as i32.
struct Type {
  DType held = f32;
  ir::Range range = ir::range_of(held);

  bool is_narrow() const { return held == i32 && range.high != INT32_MAX; }
  /// The type with this number in ONNX, if halograd can hold it.
  static std::optional<Type> of(std::int64_t code);
  static std::string name_of(std::int64_t code);
};

/// What flows between operators.
struct Value {
  /// A step's tensors have elements, so one without any is just a shape here.
  enum class Kind : std::uint8_t { None, Dense, Empty, Sequence };

  Value() = default;
  Value(Tensor x);
  /// Converts `x`, wrapping it round as C does.
  Value(const Tensor& x, const Type& wanted);
  static Value empty(Shape shape, const Type& type);
  static Value sequence(std::vector<Value> items);

  const Shape& shape() const;

  Kind kind = Kind::None;
  Tensor tensor;
  Type type;
  bool is_typed = false; ///< if not, an i32 result is as narrow as its operator's inputs
  Shape empty_shape;
  std::vector<Value> items;
};

struct Attribute {
  Attribute() = default;
  template <std::integral T> Attribute(T number) : integers{static_cast<std::int64_t>(number)} {}
  Attribute(Numbers numbers) : integers(std::move(numbers)) {}
  Attribute(double number) : reals{number} {}
  Attribute(const char* text) : texts{text} {}

  Numbers integers;
  std::vector<double> reals;
  std::vector<std::string> texts;
  Value tensor;
};
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// One use of an operator.
struct Call {
  Step& step;
  Folder& folder;
  std::vector<Value> inputs;
  Attributes attributes;
  int outputs = 1; ///< how many the file takes
  int opset = newest_opset;

  bool has(int number) const { return number < std::ssize(inputs) && inputs[number].kind != Value::Kind::None; }
  const Value& value(int number) const;
  /// Fails unless it is a tensor with elements.
  Tensor input(int number) const;
  /// Undefined if it is left out or empty.
  Tensor optional(int number) const;
  Tensor scalar(int number) const;

  // The elements of an input that must follow from constants. One that is left out has none.
  std::vector<Expr> formulas(int number) const;
  Numbers numbers(int number) const;
  std::int64_t number(int number) const;
  std::vector<double> reals(int number) const;
  Shape shape(int number) const;
  /// Later opsets take as an input what earlier ones take as an attribute.
  Numbers numbers(int number, std::string_view name) const { return has(number) ? numbers(number) : integers(name); }

  bool has(std::string_view name) const { return attributes.contains(name); }
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  Numbers integers(std::string_view name, const Numbers& otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const { return integer(name, otherwise ? 1 : 0) != 0; }
  double real(std::string_view name, double otherwise) const;
  /// One of `allowed`, whose first is the default.
  std::string choice(std::string_view name, const std::vector<std::string>& allowed) const;
  Type type(std::string_view name, const Type& otherwise = {}) const;
  /// The attribute "axis" as an axis of `x`.
  int axis(const Tensor& x, std::int64_t otherwise) const;
};

/// One value, or several.
struct Results {
  Results(Tensor one) : values{Value(std::move(one))} {}
  Results(Value one) : values{std::move(one)} {}
  Results(const Tensors& several) : values(several.begin(), several.end()) {}
  Results(std::vector<Value> several) : values(std::move(several)) {}

  std::vector<Value> values;
};

struct Rule {
  std::string_view name;
  std::function<Results(const Call&)> apply;
  std::vector<int> weights; ///< the inputs at which a constant is a layer's weight
};
using Rules = std::vector<Rule>;

/// Null for an operator that is not supported.
const Rule* find_rule(std::string_view name);

std::vector<Value> apply_operator(std::string_view name, const Call& call);

Rules attention_rules();
Rules elementwise_rules();
Rules indexing_rules();
Rules norm_rules();
Rules product_rules();
Rules quantization_rules();
Rules recurrent_rules();
Rules reduction_rules();
Rules resampling_rules();
Rules sequence_rules();
Rules shape_rules();
Rules signal_rules();
Rules slice_rules();
Rules window_rules();

// Helpers for the rules.

/// An axis of a tensor of this rank, which may count from the end.
int axis_among(std::int64_t axis, std::int64_t rank);
std::vector<int> axes_among(const Numbers& axes, std::int64_t rank);
/// The axes from `begin` up to `end`.
std::vector<int> axes_from(int begin, int end);
void require_rank(const Tensor& x, int least, int most = max_rank);
/// A setting that is a length, a stride or a count.
std::int64_t positive(std::int64_t number, std::string_view what);
/// The vector `x`, with axes of length 1 around it, to broadcast along one axis of a tensor of this rank.
Tensor along(const Tensor& x, int axis, int rank);
Tensor moved_axis(const Tensor& x, int from, int to);
/// `reshape` for any run-time lengths. One extent may be -1.
Tensor reshaped(Folder& folder, const Tensor& x, Shape shape);
/// Python's `begin:end:step` on one axis, for formulas.
Value sliced(Folder& folder, const Value& x, int axis, const Expr& begin, const Expr& end, std::int64_t step = 1);
Value concatenated(const std::vector<Value>& parts, std::int64_t axis);

} // namespace halograd::operators
