// Writes a model again with other weights. Every field that it does not change is copied as it is.

#include "dsl/import/onnx/message.h"
#include "dsl/import/onnx/model.h"
#include "support/files.h"

#include <protozero/pbf_writer.hpp>

namespace halograd {
namespace onnx {
namespace {

void add_field(std::string& message, std::uint32_t number, std::string_view bytes) {
  protozero::pbf_writer(message).add_bytes(number, bytes.data(), bytes.size());
}

void add_entry(std::string& message, std::uint32_t number, std::string_view key, std::string_view text) {
  std::string entry;
  add_field(entry, 1, key);
  add_field(entry, 2, text);
  add_field(message, number, entry);
}

class ModelWriter {
public:
  ModelWriter(const Model& model, std::string_view contents, const OnnxModel::WeightValues& values,
              std::string location, Append append_data)
      : model_(model), tensors_(model.file, contents), values_(values), location_(std::move(location)),
        append_data_(std::move(append_data)) {
    std::set<int> separated;
    for (const Separated& one : model.separated) {
      separated_.emplace(one.node, one);
      separated.insert(one.value);
    }
    for (int number = 0; number < std::ssize(model.values); ++number) {
      const ValueInfo& value = model.values[number];
      if (separated.contains(number))
        added_.push_back(&value);
      else if (!value.variable.empty())
        weights_[value.stored->place] = &value;
    }
  }

  std::string write(std::string_view contents, const std::map<std::string, std::string>& notes) {
    std::string out = copied(contents, [&](const Message::Field& field, std::string& message) {
      if (field.number == model_field::graph)
        add_field(message, field.number, graph(field.bytes, true));
      else if (field.number == model_field::functions)
        add_field(message, field.number, with_children(field.bytes, function_field::nodes, &ModelWriter::node));
      else
        return field.number == model_field::metadata && notes.contains(std::string(Message(field.bytes).text(1)));
      return true;
    });
    for (const auto& [key, text] : notes) add_entry(out, model_field::metadata, key, text);
    return out;
  }

private:
  /// `replace` sees each field that holds bytes, and returns whether it has dealt with it.
  static std::string copied(std::string_view bytes,
                            const std::function<bool(const Message::Field&, std::string&)>& replace) {
    const Message message(bytes);
    std::string out;
    for (const Message::Field& field : message.fields()) {
      if (field.kind != protozero::pbf_wire_type::length_delimited || !replace(field, out)) out += field.whole;
    }
    return out;
  }

  std::string with_children(std::string_view bytes, std::uint32_t number,
                            std::string (ModelWriter::*rewrite)(std::string_view)) {
    return copied(bytes, [&](const Message::Field& field, std::string& out) {
      if (field.number == number) add_field(out, number, (this->*rewrite)(field.bytes));
      return field.number == number;
    });
  }

  std::string graph(std::string_view bytes, bool is_main) {
    // A function that nothing calls has not been read, so its depth is unchecked.
    if (++depth_ > 2 * deepest_nesting) fail("its graphs are nested too deeply");
    std::string out = copied(bytes, [&](const Message::Field& field, std::string& message) {
      if (field.number == graph_field::initializers) add_field(message, field.number, tensor(field.bytes));
      if (field.number == graph_field::nodes && !is_dropped(field.bytes)) add_node(message, field.bytes);
      return field.number == graph_field::initializers || field.number == graph_field::nodes;
    });
    for (const ValueInfo* value : is_main ? added_ : std::vector<const ValueInfo*>())
      add_field(out, graph_field::initializers, tensor_message(*value->stored, value->name, values_(value->variable)));
    --depth_;
    return out;
  }

  bool is_dropped(std::string_view node) const {
    const auto found = separated_.find(tensors_.place_of(node));
    return found != separated_.end() && found->second.input < 0;
  }

  void add_node(std::string& graph, std::string_view bytes) {
    const auto change = separated_.find(tensors_.place_of(bytes));
    if (change == separated_.end() || change->second.product < 0)
      return add_field(graph, graph_field::nodes, node(bytes));
    const std::string& product = model_.values[change->second.product].name;
    std::string first =
        copied(bytes, [](const Message::Field& field, std::string&) { return field.number == node_field::outputs; });
    add_field(first, node_field::outputs, product);
    std::string sum;
    add_field(sum, node_field::type, "Add");
    add_field(sum, node_field::inputs, product);
    add_field(sum, node_field::inputs, model_.values[change->second.value].name);
    add_field(sum, node_field::outputs, Message(bytes).text(node_field::outputs));
    for (const std::string& one : {first, sum}) add_field(graph, graph_field::nodes, one);
  }

  std::string node(std::string_view bytes) {
    const auto changes = separated_.equal_range(tensors_.place_of(bytes));
    int input = -1;
    std::string message = copied(bytes, [&](const Message::Field& field, std::string& out) {
      if (field.number == node_field::attributes) add_field(out, field.number, attribute(field.bytes));
      if (field.number != node_field::inputs) return field.number == node_field::attributes;
      ++input;
      const auto own =
          std::find_if(changes.first, changes.second, [&](const auto& item) { return item.second.input == input; });
      if (own != changes.second) add_field(out, field.number, model_.values[own->second.value].name);
      return own != changes.second;
    });
    for (auto change = changes.first; change != changes.second; ++change) {
      if (change->second.input > input)
        add_field(message, node_field::inputs, model_.values[change->second.value].name);
    }
    return message;
  }

  std::string attribute(std::string_view bytes) {
    return copied(bytes, [&](const Message::Field& field, std::string& out) {
      if (field.number == attribute_field::tensor) add_field(out, field.number, tensor(field.bytes));
      if (field.number == attribute_field::graph) add_field(out, field.number, graph(field.bytes, false));
      return field.number == attribute_field::tensor || field.number == attribute_field::graph;
    });
  }

  std::string tensor(std::string_view bytes) {
    const Stored stored = tensors_.read(bytes);
    std::vector<float> values;
    if (const auto weight = weights_.find(stored.place); weight != weights_.end())
      values = values_(weight->second->variable);
    if (const auto source = model_.transposed_copies.find(stored.place); source != model_.transposed_copies.end())
      values = transposed(values_(model_.values[source->second].variable), stored.shape[1]);
    return values.empty() && !stored.is_external ? std::string(bytes) : tensor_message(stored, stored.name, values);
  }

  std::string tensor_message(const Stored& stored, const std::string& name, const std::vector<float>& values) {
    if (!values.empty() && std::ssize(values) != stored.count())
      fail(fmt::format("'{}' has {} elements, and {} are given", detail::printable(name), stored.count(),
                       values.size()));
    std::string out;
    for (const std::int64_t extent : stored.shape) protozero::pbf_writer(out).add_int64(tensor_field::dims, extent);
    protozero::pbf_writer(out).add_int64(tensor_field::type, stored.code);
    add_field(out, tensor_field::name, name);
    const std::string data = values.empty() ? std::string(as_text(stored.raw.all())) : encoded(values, stored.code);
    if (!stored.is_external) {
      add_field(out, tensor_field::raw, data);
      return out;
    }
    constexpr std::int64_t page =
        4096; // the format advises that offsets be multiples of it, so that they can be mapped
    append_data_(std::string(-data_size_ & (page - 1), '\0'));
    data_size_ += -data_size_ & (page - 1);
    add_entry(out, tensor_field::external, "location", location_);
    add_entry(out, tensor_field::external, "offset", std::to_string(data_size_));
    add_entry(out, tensor_field::external, "length", std::to_string(data.size()));
    protozero::pbf_writer(out).add_int64(tensor_field::location, 1);
    append_data_(data);
    data_size_ += std::ssize(data);
    return out;
  }

  const Model& model_;
  TensorReader tensors_;
  const OnnxModel::WeightValues& values_;
  std::string location_;
  Append append_data_;
  std::map<std::int64_t, const ValueInfo*> weights_; ///< by the place of their tensor
  std::multimap<std::int64_t, Separated> separated_; ///< by the place of their node
  std::vector<const ValueInfo*> added_;
  std::int64_t data_size_ = 0;
  int depth_ = 0;
};

} // namespace
} // namespace onnx

void OnnxModel::save(const std::filesystem::path& path, const WeightValues& values,
                     const std::map<std::string, std::string>& notes) const {
  const OperatorScope scope(path.string(), {});
  const std::string data_path = path.string() + ".data";
  for (const std::string& own : model_->external_files) {
    if (is_same_file(own, data_path) || is_same_file(own, path))
      fail(fmt::format("it would replace {}, which the model needs; name another file", own));
  }
  std::string bytes;
  const auto rewrite = [&](const Append& append_data) {
    model_->file->with_contents([&](std::string_view contents) {
      bytes = onnx::ModelWriter(*model_, contents, values, path.filename().string() + ".data", append_data)
                  .write(contents, notes);
    });
  };
  model_->external_files.empty()
      ? rewrite([](std::string_view) { fail("a function that nothing calls has external data"); })
      : write_in_pieces(data_path, rewrite);
  write_file(path, bytes);
}

} // namespace halograd
