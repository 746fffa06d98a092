#pragma once

// An ONNX model as it is once it has been read: functions are inlined, nodes are in order, and values have numbers.

#include "dsl/import/common.h"
#include "dsl/import/operators/table.h"
#include "halograd/onnx.h"
#include "support/input_file.h"

namespace halograd::onnx {

using operators::Numbers;

/// A TensorProto. Its size has been checked against its file, if its type is one that halograd has.
struct Stored {
  std::string name;
  std::int64_t code = 0; ///< of its element type
  Numbers shape;
  ir::Bytes raw;          ///< as the file has the elements
  std::int64_t place = 0; ///< where the message starts in the model's file
  bool is_external = false;

  std::int64_t count() const;
  bool is_float() const;
  /// As halograd holds the elements.
  ir::Bytes held() const;
  /// Up to `most` of its first elements.
  std::vector<float> floats(std::int64_t most = INT64_MAX) const;
  /// As a literal. Its type must be supported.
  operators::Value literal() const;
};

/// Reads tensors, and opens the files of their external data.
class TensorReader {
public:
  /// `contents` is the whole of `file`.
  TensorReader(std::shared_ptr<const InputFile> file, std::string_view contents)
      : file_(std::move(file)), contents_(contents) {}

  Stored read(std::string_view message);
  std::int64_t place_of(std::string_view message) const { return message.data() - contents_.data(); }

  std::map<std::string, std::shared_ptr<const InputFile>> external_files; ///< by the location that the model gives

private:
  ir::Bytes external_data(const std::string& name, const std::map<std::string, std::string>& entries,
                          std::int64_t size);

  std::shared_ptr<const InputFile> file_;
  std::string_view contents_;
};

/// The bytes of these values in a tensor of this float type.
std::string encoded(std::span<const float> values, std::int64_t code);

struct Node;

struct Graph {
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::vector<Node> nodes;
};

struct Node {
  std::string type; ///< with its domain, unless that is ONNX's own
  std::string name;
  std::string layer; ///< the module that it was exported from, if the file says
  int opset = 0;
  std::int64_t place = -1; ///< where the message starts in the file; -1 in a function
  std::vector<int> inputs; ///< -1 for one that is left out
  std::vector<int> outputs;
  operators::Attributes attributes;
  std::map<std::string, Graph> graphs;
  std::vector<int> captures; ///< the values from outside that its graphs use

  bool is(std::initializer_list<std::string_view> types) const { return std::ranges::count(types, type) > 0; }
  std::vector<int> needs() const;
};

struct ValueInfo {
  enum class Origin : std::uint8_t { Computed, Initializer, ConstantNode, InFunction };
  /// What PyTorch's exporter says that an initializer was.
  enum class Kind : std::uint8_t { Unknown, Parameter, Buffer };

  std::string name; ///< in the file
  Origin origin = Origin::Computed;
  Kind kind = Kind::Unknown;
  std::optional<Stored> stored;
  std::string fault; ///< what is unsupported about it
  // For a float constant:
  std::string variable;   ///< a name that no other has
  bool is_weight = false; ///< it trains by default
  bool is_folded = false; ///< it is a lone number, or a node's constant, and needs no variable
};

/// A weight that the exporter merged with an equal one or left out, and that has its own initializer again.
struct Separated {
  int value;
  std::int64_t node; ///< the place of the node that takes it, or of the Identity that stood for it
  int input;         ///< of that node; -1 for an Identity
  int product = -1;  ///< for the bias of a MatMul, which needs a new Add: that node's result without it
};

struct Model {
  std::shared_ptr<const InputFile> file;
  std::vector<std::string> external_files;
  std::vector<ValueInfo> values;
  Graph main;
  std::vector<OnnxModel::Input> inputs;
  std::vector<operators::Type> input_types;
  std::set<std::string> module_parameters; ///< of the PyTorch module that was exported, if the file lists them
  std::vector<Separated> separated;
  std::map<std::int64_t, int> transposed_copies; ///< the value that the tensor at each of these places is a copy of
  std::map<std::string, std::string> notes;
  bool has_doubles = false;

  const std::string& path() const { return file->path(); }
};

inline constexpr std::int64_t most_nodes = 200'000; ///< with functions inlined and loops unrolled
inline constexpr int deepest_nesting = 32;          ///< of graphs and functions

Model read_model(const std::filesystem::path& path);
/// Replaces a product's matrix that equals the transpose of an embedding table by that transpose.
void tie_transposed_tables(Model& model);
std::vector<float> transposed(const std::vector<float>& matrix, std::int64_t rows);
void restore_dropped_biases(Model& model);
/// Decides which float constants are weights, and names them.
void plan_weights(Model& model);
/// The graph's nodes that `wanted` need, in order. The values that `is_given` are not computed.
std::vector<const Node*> needed_nodes(const Graph& graph, const std::vector<int>& wanted,
                                      const std::function<bool(int)>& is_given);

} // namespace halograd::onnx
