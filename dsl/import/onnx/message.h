#pragma once

// Protocol buffers, and the numbers that onnx.proto gives its fields.

#include "halograd/error.h"

#include <protozero/pbf_reader.hpp>

#include <string_view>
#include <vector>

namespace halograd::onnx {

namespace model_field {
enum : std::uint8_t { ir_version = 1, graph = 7, opsets = 8, metadata = 14, functions = 25 };
}
namespace graph_field {
enum : std::uint8_t {
  nodes = 1,
  initializers = 5,
  inputs = 11,
  outputs = 12,
  value_infos = 13,
  sparse_initializers = 15,
  metadata = 16
};
}
namespace node_field {
enum : std::uint8_t {
  inputs = 1,
  outputs = 2,
  name = 3,
  type = 4,
  attributes = 5,
  domain = 7,
  overload = 8,
  metadata = 9
};
}
namespace attribute_field {
enum : std::uint8_t {
  name = 1,
  real = 2,
  integer = 3,
  text = 4,
  tensor = 5,
  graph = 6,
  reals = 7,
  integers = 8,
  texts = 9,
  type = 20,
  reference = 21
};
}
namespace tensor_field {
enum : std::uint8_t {
  dims = 1,
  type = 2,
  segment = 3,
  floats = 4,
  int32s = 5,
  int64s = 7,
  name = 8,
  raw = 9,
  doubles = 10,
  uint64s = 11,
  external = 13,
  location = 14
};
}
namespace function_field {
enum : std::uint8_t {
  name = 1,
  inputs = 4,
  outputs = 5,
  nodes = 7,
  opsets = 9,
  domain = 10,
  defaults = 11,
  overload = 13
};
}
namespace info_field {
enum : std::uint8_t { name = 1, type = 2, metadata = 4 };
}

/// One message, split into its fields. A field of the wrong kind is ignored, as protobuf's own parsers do.
class Message {
public:
  struct Field {
    std::uint32_t number;
    protozero::pbf_wire_type kind;
    std::string_view whole; ///< with its tag
    std::string_view bytes; ///< of a text, a message, a packed list or a number of fixed width
    std::int64_t integer;
  };

  /// Fails if the bytes are damaged.
  explicit Message(std::string_view bytes);

  const std::vector<Field>& fields() const { return fields_; }
  bool has(std::uint32_t number) const;
  std::int64_t integer(std::uint32_t number) const;
  /// Also for a message's bytes.
  std::string_view text(std::uint32_t number) const;
  Message child(std::uint32_t number) const { return Message(text(number)); }
  std::vector<std::string_view> texts(std::uint32_t number) const;
  /// Lists, whether they are packed or not. The second gives the bytes of floats or doubles.
  std::vector<std::int64_t> integers(std::uint32_t number) const;
  std::string fixed_bytes(std::uint32_t number) const;
  /// A list of StringStringEntryProto.
  std::vector<std::pair<std::string_view, std::string_view>> entries(std::uint32_t number) const;

private:
  std::vector<Field> fields_;
};

} // namespace halograd::onnx
