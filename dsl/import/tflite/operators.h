#pragma once

// TensorFlow Lite's operators, as calls of the table that all formats share. Those that it has no counterpart for are
// written in the language itself.
//
// A file describes one example. Here every value has one more axis in front, for the batch, which is 1 long for
// those that do not depend on the inputs. So a graph takes any batch, whatever it does with its own first axis.

#include "dsl/import/operators/table.h"
#include "dsl/import/tflite/graph.h"

namespace halograd::detail {

/// One operator of a file, and its inputs.
class Call {
public:
  virtual ~Call() = default;

  virtual int input_count() const = 0;
  virtual bool has(int input) const = 0;
  /// Whether the input is a variable that the operator keeps its state in, and that starts as zeros.
  virtual bool is_state(int input) const = 0;
  /// An input, with the batch axis.
  virtual Tensor input(int input) const = 0;
  /// An input without the batch axis. It must not depend on the model's inputs.
  virtual Tensor fixed(int input) const = 0;
  /// The values of a constant, or of what is computed from constants and shapes.
  virtual Numbers integers(int input) const = 0;

  /// Applies an operator of the shared table.
  virtual Tensor apply(std::string_view name, std::vector<operators::Value> inputs,
                       operators::Attributes attributes = {}) const = 0;
  /// The operator's options, or the defaults if it has none of this kind.
  template <class Table> const Table& options(schema::Options kind) const {
    return *static_cast<const Table*>(options_table(kind));
  }

  /// What the file says of the first output.
  virtual Shape declared_shape() const = 0;
  virtual DType declared_type() const = 0;
  virtual int output_count() const = 0;
  /// The batch size that the file's shapes are for.
  virtual std::int64_t rows() const = 0;
  /// Notes that the operator mixes the rows of the file's first axis, where the file's shapes would not show it.
  void mixes_rows_if(bool mixes) const {
    if (mixes && rows() > 1) fail("it mixes the rows of its input");
  }
  /// An axis of `x`, as the file counts them, that the operator works along.
  int axis_along(const Tensor& x, std::int64_t axis) const;

private:
  virtual const void* options_table(schema::Options kind) const = 0;
};

/// One tensor, or several.
struct Results {
  Results(Tensor one) : tensors{std::move(one)} {}
  Results(std::vector<Tensor> several) : tensors(std::move(several)) {}

  std::vector<Tensor> tensors;
};

struct OperatorRule {
  /// An input that a file may leave out. It is as long as an axis of another input; -1 is the last.
  struct Bias {
    int input;
    int kernel;
    int axis = 0;
  };

  std::string_view name;
  std::function<Results(const Call&)> apply;
  std::vector<int> weights; ///< the inputs that are trained, if they are constants
  std::vector<Bias> biases;
};

/// Null for an operator that is not supported.
const OperatorRule* rule_for(int code);

std::vector<OperatorRule> arithmetic_rules();
std::vector<OperatorRule> image_rules();
std::vector<OperatorRule> recurrent_rules();
std::vector<OperatorRule> shape_rules();
std::vector<OperatorRule> slice_rules();

Tensor activated(const Tensor& x, int activation);
/// An axis as the file counts them, which may be negative, as an axis of a value of this rank.
int batched_axis(std::int64_t axis, int rank);
/// With axes of length 1 after the batch, up to this rank.
Tensor with_rank(Tensor x, int rank);
/// Reshapes each example.
Tensor with_example_shape(const Tensor& x, const Shape& example);
/// The batch axis of a result computed from these values.
Dim batch_of(const std::vector<Tensor>& values);
inline Shape example_shape(const Tensor& x) { return part(x.shape(), 1); }
/// A list of axes or of lengths, as an input of the shared table.
inline Tensor listed(const Numbers& numbers) {
  return constant({numbers.size()}, i64, std::as_bytes(std::span(numbers)));
}
std::int64_t one_integer(const Call& call, int input);
/// So many numbers for each axis of the file's, none of them beyond what an axis can be.
Numbers for_each_axis(const Call& call, int input, const Tensor& x, int each = 1);
/// The index on `x`'s batch axis for example `b`.
inline Index example_of(const Tensor& x, const Index& b) { return x.dim(0) == 1 ? Index(0) : b; }

} // namespace halograd::detail
