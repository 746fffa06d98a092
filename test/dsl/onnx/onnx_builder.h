#pragma once

// Writes small ONNX files, field by field, so that tests can also make damaged ones.

#include <protozero/pbf_writer.hpp>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace halograd::test::proto {

using Extents = std::vector<std::int64_t>;
using Names = std::vector<std::string>;

enum Element : std::uint8_t { real = 1, int8 = 3, int64 = 7, text = 8, truth = 9, half = 10, wide = 11 };

inline std::string field(std::uint32_t number, const std::string& bytes) {
  std::string out;
  protozero::pbf_writer(out).add_bytes(number, bytes);
  return out;
}

inline std::string number_field(std::uint32_t number, std::int64_t value) {
  std::string out;
  protozero::pbf_writer(out).add_int64(number, value);
  return out;
}

template <class T> std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string tensor(const std::string& name, Element type, const Extents& shape, const std::string& rest) {
  std::string out = number_field(2, type) + field(8, name) + rest;
  for (const std::int64_t extent : shape) out += number_field(1, extent);
  return out;
}

inline std::string entry(std::uint32_t number, const std::string& key, const std::string& value) {
  return field(number, field(1, key) + field(2, value));
}

// Each of these is a field of a graph, so a graph is their sum.

inline std::string floats(const std::string& name, const Extents& shape, const std::vector<float>& values) {
  return field(5, tensor(name, real, shape, field(9, bytes_of(values))));
}

inline std::string integers(const std::string& name, const Extents& shape, const Extents& values) {
  return field(5, tensor(name, int64, shape, field(9, bytes_of(values))));
}

inline std::string external(const std::string& name, const Extents& shape, const std::string& location,
                            std::int64_t offset = 0) {
  return field(
      5, tensor(name, real, shape,
                entry(13, "location", location) + entry(13, "offset", std::to_string(offset)) + number_field(14, 1)));
}

/// An axis is a number, or the name of an open one.
inline std::string input(const std::string& name, const Names& axes, Element type = real) {
  std::string shape;
  for (const std::string& axis : axes)
    shape += field(1, std::isdigit(axis[0]) != 0 ? number_field(1, std::stoll(axis)) : field(2, axis));
  return field(11, field(1, name) + field(2, field(1, number_field(1, type) + field(2, shape))));
}

inline std::string output(const std::string& name) { return field(12, field(1, name)); }

inline std::string node_message(const std::string& type, const Names& inputs, const Names& outputs,
                                const std::string& rest = {}) {
  std::string out = field(4, type) + rest;
  for (const std::string& name : inputs) out += field(1, name);
  for (const std::string& name : outputs) out += field(2, name);
  return out;
}

inline std::string node(const std::string& type, const Names& inputs, const Names& outputs,
                        const std::string& rest = {}) {
  return field(1, node_message(type, inputs, outputs, rest));
}

// And these of a node.

inline std::string named_as(const std::string& name) { return field(3, name); }
inline std::string in_domain(const std::string& domain) { return field(7, domain); }
inline std::string attribute(const std::string& name, std::int64_t value) {
  return field(5, field(1, name) + number_field(3, value));
}
inline std::string subgraph(const std::string& name, const std::string& graph) {
  return field(5, field(1, name) + field(6, graph));
}

inline std::string model(const std::string& graph, int opset = 20, const std::string& rest = {}) {
  return number_field(1, 10) + field(7, graph) + field(8, number_field(2, opset)) + rest;
}

/// Numbers that look like trained weights.
inline std::vector<float> weights(std::int64_t count, std::uint32_t seed = 1) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>((seed = seed * 1664525 + 1013904223) >> 8) * 0x1p-24F - 0.5F;
  return values;
}

/// Two dense layers on "x" [batch, width], to "y" [batch, 3]. `seed` decides the weights.
inline std::string two_layers(std::int64_t width = 4, std::uint32_t seed = 1) {
  return model(input("x", {"batch", std::to_string(width)}) +
               floats("fc1.weight", {width, width}, weights(width * width, seed)) +
               floats("fc1.bias", {width}, weights(width, seed + 1)) +
               floats("onnx::MatMul_7", {width, 3}, weights(width * 3, seed + 2)) +
               node("Gemm", {"x", "fc1.weight", "fc1.bias"}, {"sum"}, attribute("transB", 1)) +
               node("Tanh", {"sum"}, {"hidden"}) +
               node("MatMul", {"hidden", "onnx::MatMul_7"}, {"y"}, named_as("/fc2/MatMul")) + output("y"));
}

} // namespace halograd::test::proto
