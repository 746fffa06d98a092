// Turns a file's messages into a Model.

#include "dsl/import/onnx/message.h"
#include "dsl/import/onnx/model.h"

#include <cstring>
#include <queue>

namespace halograd::onnx {
namespace {

using detail::printable;
using operators::Type;
using Origin = ValueInfo::Origin;

bool is_own_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

int opset_in(const std::vector<std::string_view>& imports, int otherwise) {
  for (const std::string_view bytes : imports) {
    const Message entry(bytes);
    if (is_own_domain(entry.text(1))) return static_cast<int>(std::clamp<std::int64_t>(entry.integer(2), 0, 1 << 20));
  }
  return otherwise;
}

/// PyTorch's exporter lists the modules around a node, as in "['', 'body', 'body.fc', 'linear']". Its legacy exporter
/// and other converters name the node by them, as in "/body/layer1/layer1.0/fc/MatMul".
std::string layer_named_in(const Message& node) {
  for (const auto& [key, text] : node.entries(node_field::metadata)) {
    const std::size_t end = key == "pkg.torch.onnx.name_scopes" ? text.rfind("', '") : std::string_view::npos;
    if (end != std::string_view::npos)
      return printable(text.substr(0, end).substr(text.substr(0, end).rfind('\'') + 1));
  }
  std::string layer;
  std::string previous;
  std::string rest = printable(node.text(node_field::name));
  for (std::size_t slash = 0; (slash = rest.find('/')) != std::string::npos; rest.erase(0, slash + 1)) {
    const std::string part = rest.substr(0, slash);
    layer += !previous.empty() && part.starts_with(previous + ".") ? part.substr(previous.size())
             : layer.empty()                                       ? part
                                                                   : "." + part;
    previous = part;
  }
  return layer;
}

/// PyTorch's exporter notes the module's parameters in lines such as "p_fc_bias: PARAMETER target='fc.bias'".
std::set<std::string> parameters_noted_in(const Message& graph) {
  constexpr std::string_view mark = ": PARAMETER target='";
  std::set<std::string> names;
  for (auto [key, text] : graph.entries(graph_field::metadata)) {
    for (std::size_t at = 0; key.ends_with(".graph_signature") && (at = text.find(mark)) != std::string_view::npos;) {
      text.remove_prefix(at + mark.size());
      names.insert(printable(text.substr(0, text.find('\''))));
    }
  }
  return names;
}

/// Puts each node after those that it needs, and otherwise keeps their order.
void sort_nodes(Graph& graph) {
  std::unordered_map<int, std::size_t> producers;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const int output : graph.nodes[i].outputs) producers[output] = i;
  }
  std::vector<std::vector<std::size_t>> users(graph.nodes.size());
  std::vector<int> waiting(graph.nodes.size());
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const int need : graph.nodes[i].needs()) {
      if (!producers.contains(need)) continue;
      users[producers.at(need)].push_back(i);
      ++waiting[i];
    }
    if (waiting[i] == 0) ready.push(i);
  }
  std::vector<Node> sorted;
  while (!ready.empty()) {
    const std::size_t next = ready.top();
    ready.pop();
    sorted.push_back(std::move(graph.nodes[next]));
    for (const std::size_t user : users[next]) {
      if (--waiting[user] == 0) ready.push(user);
    }
  }
  if (const auto stuck = std::ranges::find_if(waiting, [](int count) { return count > 0; }); stuck != waiting.end()) {
    const Node& node = graph.nodes[stuck - waiting.begin()];
    fail(fmt::format("its graph has a cycle, on which node '{}' ({}) depends", node.name, node.type));
  }
  graph.nodes = std::move(sorted);
}

class Reader {
public:
  Reader(Model& model, std::string_view contents)
      : model_(model), tensors_(model.file, contents), room_(16 * std::ssize(contents) + (16 << 20)) {}

  void read(std::string_view contents) {
    if (contents.empty()) fail("the file is empty");
    detail::refuse_lfs_pointer(contents);
    const Message file(contents);
    if (!file.has(model_field::graph) || !file.has(model_field::ir_version))
      fail("this is no ONNX model, or it is truncated: it has no graph");
    const int opset = opset_in(file.texts(model_field::opsets), 0);
    if (!file.has(model_field::opsets)) fail("it names no opset, so it is truncated or damaged");
    for (const std::string_view bytes : file.texts(model_field::functions)) {
      Message function(bytes);
      functions_.insert_or_assign({function.text(function_field::domain), function.text(function_field::name),
                                   function.text(function_field::overload)},
                                  std::move(function));
    }
    for (const auto& [key, text] : file.entries(model_field::metadata)) model_.notes[std::string(key)] = text;
    model_.module_parameters = parameters_noted_in(file.child(model_field::graph));
    model_.main = read_graph(file.child(model_field::graph), {.opset = opset});
    for (const auto& [location, external] : tensors_.external_files) model_.external_files.push_back(external->path());
  }

private:
  using Bindings = std::map<std::string_view, std::string_view>; ///< attributes' messages, by name

  /// The names of one graph or function.
  struct Scope {
    const Scope* outer = nullptr;
    int opset = 0;
    int depth = 0;
    const Bindings* attributes = nullptr; ///< of the function that it is in
    std::string layer;
    std::unordered_map<std::string_view, int> names;
  };

  void take_room(std::int64_t bytes) {
    if ((room_ -= bytes) < 0) fail("its functions come to more than 16 times its size when they are written out");
  }

  int define(Scope& scope, std::string_view name) {
    if (name.empty()) return -1;
    const int number = static_cast<int>(model_.values.size());
    if (number > 4 * most_nodes) fail(fmt::format("it has more than the limit of {} values", 4 * most_nodes));
    if (!scope.names.emplace(name, number).second)
      fail(fmt::format("the model is damaged: two values are named '{}'", printable(name)));
    model_.values.push_back(
        {.name = std::string(name), .origin = scope.attributes != nullptr ? Origin::InFunction : Origin::Computed});
    return number;
  }

  static int find(const Scope& scope, std::string_view name) {
    if (name.empty()) return -1;
    for (const Scope* own = &scope; own != nullptr; own = own->outer) {
      if (const auto found = own->names.find(name); found != own->names.end()) return found->second;
    }
    fail(fmt::format("the model is damaged: '{}' is no input, initializer or output of a node", printable(name)));
  }

  void note_type(int number, std::int64_t code) {
    model_.has_doubles |= Type::name_of(code) == "f64";
    if (!Type::of(code)) model_.values[number].fault = Type::name_of(code);
  }

  void store(int number, Stored tensor, Origin origin) {
    if (number < 0) return;
    note_type(number, tensor.code);
    ValueInfo& value = model_.values[number];
    value.stored = std::move(tensor);
    if (value.origin != Origin::InFunction) value.origin = origin;
  }

  void describe_input(int number, const Message& info) {
    const Message type = info.child(info_field::type).child(1);
    note_type(number, type.integer(1));
    // A stray constant may be f64 by chance, but a model that takes f64 needs its digits.
    if (Type::name_of(type.integer(1)) == "f64") model_.values[number].fault = "an input of f64";
    if (!type.has(2))
      model_.values[number].fault = type.has(1) ? "an input without a shape" : "an input that is no tensor";
    model_.input_types.push_back(Type::of(type.integer(1)).value_or(Type()));
    OnnxModel::Input& input = model_.inputs.emplace_back(
        OnnxModel::Input{printable(model_.values[number].name), model_.input_types.back().held});
    for (const std::string_view bytes : type.child(2).texts(1)) {
      if (input.axes.size() == max_rank)
        fail(fmt::format("'{}' has more than the limit of {} axes", input.name, max_rank));
      const Message axis(bytes);
      const std::string symbol =
          axis.text(2).empty() ? fmt::format("{}_axis{}", input.name, input.axes.size()) : printable(axis.text(2));
      input.axes.push_back(axis.integer(1) > 0 ? OnnxModel::Axis{axis.integer(1)} : OnnxModel::Axis{0, symbol});
    }
  }

  void note_kind(const Scope& scope, const Message& info) {
    const auto found = scope.names.find(info.text(info_field::name));
    for (const auto& [key, text] : info.entries(info_field::metadata)) {
      if (key == "pkg.torch.export.graph_signature.InputSpec.kind" && found != scope.names.end())
        model_.values[found->second].kind = text == "PARAMETER" ? ValueInfo::Kind::Parameter : ValueInfo::Kind::Buffer;
    }
  }

  Graph read_graph(const Message& message, Scope scope) {
    Graph graph;
    for (const std::string_view bytes : message.texts(graph_field::initializers))
      store(define(scope, Message(bytes).text(tensor_field::name)), tensors_.read(bytes), Origin::Initializer);
    for (const std::string_view bytes : message.texts(graph_field::sparse_initializers)) {
      if (const int number = define(scope, Message(bytes).child(1).text(tensor_field::name)); number >= 0)
        model_.values[number].fault = "sparse";
    }
    const auto initializers = static_cast<int>(model_.values.size());
    for (const std::string_view bytes : message.texts(graph_field::inputs)) {
      const Message info(bytes);
      const std::string_view name = info.text(info_field::name);
      if (name.empty()) fail("the model is damaged: an input has no name");
      if (const auto known = scope.names.find(name); known != scope.names.end() && known->second < initializers)
        continue;
      graph.inputs.push_back(define(scope, name));
      if (scope.depth == 0) describe_input(graph.inputs.back(), info);
    }
    for (const auto field : {graph_field::inputs, graph_field::value_infos}) {
      for (const std::string_view bytes : message.texts(field)) note_kind(scope, Message(bytes));
    }
    add_nodes(message.texts(graph_field::nodes), scope, graph);
    for (const std::string_view bytes : message.texts(graph_field::outputs)) {
      graph.outputs.push_back(find(scope, Message(bytes).text(info_field::name)));
      if (graph.outputs.back() < 0) fail("the model is damaged: an output has no name");
    }
    sort_nodes(graph);
    return graph;
  }

  /// All outputs are defined first, since a file's nodes may be out of order.
  void add_nodes(const std::vector<std::string_view>& messages, Scope& scope, Graph& graph) {
    if (scope.depth > deepest_nesting)
      fail(fmt::format("its graphs and functions are nested more than {} deep", deepest_nesting));
    if ((nodes_ += std::ssize(messages)) > most_nodes)
      fail(fmt::format("it has more than the limit of {} nodes", most_nodes));
    std::vector<std::vector<int>> outputs;
    for (const std::string_view bytes : messages) {
      if (scope.attributes != nullptr) take_room(std::ssize(bytes));
      outputs.emplace_back();
      for (const std::string_view name : Message(bytes).texts(node_field::outputs))
        outputs.back().push_back(define(scope, name));
    }
    for (std::size_t i = 0; i < messages.size(); ++i) add_node(messages[i], std::move(outputs[i]), scope, graph);
  }

  /// With references to a function's attributes resolved.
  static Bindings attributes_of(const Message& node, const Scope& scope) {
    Bindings all;
    for (const std::string_view bytes : node.texts(node_field::attributes)) {
      const Message attribute(bytes);
      const std::string_view reference = attribute.text(attribute_field::reference);
      if (reference.empty())
        all[attribute.text(attribute_field::name)] = bytes;
      else if (scope.attributes != nullptr && scope.attributes->contains(reference))
        all[attribute.text(attribute_field::name)] = scope.attributes->at(reference);
    }
    return all;
  }

  void add_node(std::string_view bytes, std::vector<int> outputs, const Scope& scope, Graph& graph) {
    const Message message(bytes);
    const std::string_view domain = message.text(node_field::domain);
    const std::string_view type = message.text(node_field::type);
    const std::string layer = layer_named_in(message);
    Node node{.type = is_own_domain(domain) ? printable(type) : printable(domain) + "." + printable(type),
              .name = printable(message.text(node_field::name)),
              .layer = layer.empty() ? scope.layer : layer,
              .opset = scope.opset,
              .place = scope.attributes != nullptr ? -1 : tensors_.place_of(bytes),
              .outputs = std::move(outputs)};
    for (const std::string_view name : message.texts(node_field::inputs)) node.inputs.push_back(find(scope, name));
    if (node.name.empty() && !node.outputs.empty() && node.outputs[0] >= 0)
      node.name = printable(model_.values[node.outputs[0]].name);
    const Bindings attributes = attributes_of(message, scope);
    if (const auto function = functions_.find({domain, type, message.text(node_field::overload)});
        function != functions_.end())
      return inline_function(function->second, node, attributes, scope, graph);
    if (node.type == "Constant" && attributes.contains("value") && node.outputs.size() == 1)
      return store(node.outputs[0], tensors_.read(Message(attributes.at("value")).text(attribute_field::tensor)),
                   Origin::ConstantNode);
    for (const auto& [name, attribute] : attributes) add_attribute(node, printable(name), Message(attribute), scope);
    graph.nodes.push_back(std::move(node));
  }

  void add_attribute(Node& node, const std::string& name, const Message& message, const Scope& scope) {
    if (message.has(attribute_field::graph)) {
      const auto first_own = static_cast<int>(model_.values.size());
      const Graph& graph = node.graphs[name] = read_graph(
          message.child(attribute_field::graph), {&scope, scope.opset, scope.depth + 1, scope.attributes, node.layer});
      std::set<int> used(graph.outputs.begin(), graph.outputs.end());
      for (const Node& inner : graph.nodes) {
        for (const int need : inner.needs()) used.insert(need);
      }
      node.captures.insert(node.captures.end(), used.begin(), used.lower_bound(first_own));
      return;
    }
    operators::Attribute& attribute = node.attributes[name];
    attribute.integers =
        joined(message.integers(attribute_field::integer), message.integers(attribute_field::integers));
    const std::string reals = message.fixed_bytes(attribute_field::real) + message.fixed_bytes(attribute_field::reals);
    for (std::size_t at = 0; at + sizeof(float) <= reals.size(); at += sizeof(float)) {
      float value = 0;
      std::memcpy(&value, &reals[at], sizeof value);
      attribute.reals.push_back(value);
    }
    for (const std::string_view text :
         joined(message.texts(attribute_field::text), message.texts(attribute_field::texts)))
      attribute.texts.push_back(printable(text));
    // A writer may leave out a number that is 0.
    if (message.integer(attribute_field::type) == 1) attribute.reals.resize(1);
    if (message.integer(attribute_field::type) == 2) attribute.integers.resize(1);
    if (!message.has(attribute_field::tensor)) return;
    const Stored tensor = tensors_.read(message.text(attribute_field::tensor));
    if (Type::of(tensor.code) && tensor.count() <= operators::Folder::most_elements)
      attribute.tensor = tensor.literal();
  }

  void inline_function(const Message& function, const Node& call, Bindings attributes, const Scope& outer,
                       Graph& graph) {
    take_room(std::ssize(function.fields()));
    for (const std::string_view bytes : function.texts(function_field::defaults))
      attributes.emplace(Message(bytes).text(attribute_field::name), bytes);
    Scope scope{nullptr, opset_in(function.texts(function_field::opsets), outer.opset), outer.depth + 1, &attributes,
                call.layer};
    const std::vector<std::string_view> inputs = function.texts(function_field::inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i)
      scope.names[inputs[i]] = i < call.inputs.size() ? call.inputs[i] : -1;
    add_nodes(function.texts(function_field::nodes), scope, graph);
    const std::vector<std::string_view> outputs = function.texts(function_field::outputs);
    if (call.outputs.size() > outputs.size())
      fail(fmt::format("node '{}' takes more outputs than the function {} has", call.name, call.type));
    for (std::size_t i = 0; i < call.outputs.size(); ++i)
      graph.nodes.push_back({.type = "Identity",
                             .name = call.name,
                             .opset = operators::newest_opset,
                             .inputs = {find(scope, outputs[i])},
                             .outputs = {call.outputs[i]}});
  }

  Model& model_;
  TensorReader tensors_;
  std::map<std::array<std::string_view, 3>, Message> functions_; ///< by domain, name and overload
  std::int64_t nodes_ = 0;
  std::int64_t room_; ///< for inlined functions, in bytes
};

} // namespace

std::vector<int> Node::needs() const {
  std::vector<int> all = joined(inputs, captures);
  std::erase(all, -1);
  return all;
}

Model read_model(const std::filesystem::path& path) {
  Model model{.file = std::make_shared<const InputFile>(path)};
  const OperatorScope scope(path.string(), {});
  if (model.file->size() > INT32_MAX)
    fail(fmt::format("it has {} bytes, and the format's limit is 2 GiB; export it with external data",
                     model.file->size()));
  model.file->with_contents([&](std::string_view contents) { Reader(model, contents).read(contents); });
  plan_weights(model);
  return model;
}

std::vector<const Node*> needed_nodes(const Graph& graph, const std::vector<int>& wanted,
                                      const std::function<bool(int)>& is_given) {
  std::unordered_set<int> open(wanted.begin(), wanted.end());
  std::vector<const Node*> nodes;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](int output) { return open.contains(output) && !is_given(output); }))
      continue;
    nodes.push_back(&*node);
    for (const int need : node->needs()) open.insert(need);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

} // namespace halograd::onnx
