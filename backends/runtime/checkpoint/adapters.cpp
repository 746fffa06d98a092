#include "backends/runtime/checkpoint/adapters.h"

#include "backends/runtime/checkpoint/json.h"
#include "backends/runtime/checkpoint/saving.h"
#include "backends/runtime/system/system.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace halograd::runtime {
namespace {

constexpr std::string_view peft_prefix = "base_model.model.";
constexpr std::string_view base_layer = ".base_layer"; ///< PEFT's name for a layer inside its adapter
constexpr const char* config_name = "adapter_config.json";
/// PEFT's endings for the factors of an embedding's adapter, and those that they have here.
constexpr std::array<std::pair<std::string_view, std::string_view>, 2> table_endings = {
    {{".lora_embedding_A", adapter::down}, {".lora_embedding_B", adapter::up}}};

std::vector<float> floats_of(const Instance& instance, const halograd_stored_tensor& tensor) {
  std::vector<float> values(element_count(shape_of(tensor.info)));
  instance.get(tensor.info.name, HALOGRAD_F32, values.data(), values.size());
  return values;
}

std::string with_ending(const std::string& name, std::string_view from, std::string_view to) {
  return name.ends_with(from) ? name.substr(0, name.size() - from.size()).append(to) : name;
}

std::vector<std::string> layers_with_adapters(const Instance& instance) {
  std::vector<std::string> layers;
  for (const halograd_stored_tensor& tensor : instance.tensors()) {
    if (std::string_view(tensor.info.name).ends_with(adapter::layout))
      layers.push_back(with_ending(tensor.info.name, adapter::layout, ""));
  }
  return layers;
}

StrictJson config_of(const std::vector<Adapter>& adapters, const std::set<std::string>& whole_layers) {
  const Adapter& usual = adapters.front();
  StrictJson config = {{"peft_type", "LORA"}, {"r", usual.rank}, {"lora_alpha", usual.alpha},
                       {"lora_dropout", 0.0}, {"bias", "none"},  {"inference_mode", true}};
  for (const Adapter& one : adapters) {
    config["target_modules"].push_back(one.layer);
    if (one.rank != usual.rank) config["rank_pattern"][one.layer] = one.rank;
    if (one.alpha != usual.alpha) config["alpha_pattern"][one.layer] = one.alpha;
  }
  if (!whole_layers.empty()) config["modules_to_save"] = whole_layers;
  return config;
}

} // namespace

bool belongs_to_adapter(std::string_view name) {
  return adapter::is_factor(name) || name.ends_with(adapter::alpha) || name.ends_with(adapter::layout);
}

std::optional<Adapter> Adapter::of_layer(const Instance& instance, const std::string& layer) {
  const std::array parts = {instance.find(layer + adapter::down), instance.find(layer + adapter::up),
                            instance.find(layer + adapter::alpha), instance.find(layer + adapter::layout)};
  if (std::ranges::count(parts, nullptr) > 0 || parts[0]->info.rank != 2) return std::nullopt;
  const long stored = std::lround(floats_of(instance, *parts[3])[0]);
  const long layout = stored % adapter::tied;
  return Adapter{layer,
                 parts[0]->info.shape[0],
                 floats_of(instance, *parts[2])[0],
                 layout == adapter::out_by_in ? adapter::out_by_in
                 : layout == adapter::table   ? adapter::table
                                              : adapter::in_by_out,
                 floats_of(instance, *parts[0]),
                 floats_of(instance, *parts[1]),
                 stored >= adapter::tied};
}

std::optional<Adapter> Adapter::of(const Instance& instance, const halograd_tensor_info& matrix) {
  if (matrix.role != HALOGRAD_PARAMETER || matrix.rank != 2) return std::nullopt;
  std::optional<Adapter> found = of_layer(instance, adapter::layer_of(matrix.name));
  if (!found) return found;
  const int out_axis = found->layout == adapter::out_by_in ? 0 : 1;
  if (std::ssize(found->up) != matrix.shape[out_axis] * found->rank ||
      std::ssize(found->down) != matrix.shape[1 - out_axis] * found->rank)
    throw RuntimeError(HALOGRAD_INVALID_ARGUMENT, "the adapter of '" + found->layer + "' does not fit its matrix");
  return found;
}

void require_mergeable(const Instance& instance) {
  for (const std::string& layer : layers_with_adapters(instance)) {
    const auto is_stored = [&](std::string_view ending) {
      return instance.find(layer + std::string(ending)) != nullptr;
    };
    if (std::ranges::any_of(adapter::matrix_endings, is_stored)) continue;
    throw RuntimeError(HALOGRAD_INVALID_ARGUMENT,
                       "the matrix of '" + layer +
                           "' is quantised, so its adapter cannot be merged into it; save the adapters by themselves");
  }
}

void Adapter::merge_into(std::int64_t first, std::span<float> values) const {
  const std::int64_t ins = std::ssize(down) / rank;
  const std::int64_t columns = layout == adapter::out_by_in ? ins : std::ssize(up) / rank;
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    std::int64_t out = (first + i) / columns;
    std::int64_t in = (first + i) % columns;
    if (layout != adapter::out_by_in) std::swap(out, in);
    double product = 0;
    for (std::int64_t r = 0; r < rank; ++r) product += static_cast<double>(up[out * rank + r]) * down[r * ins + in];
    values[i] = static_cast<float>(values[i] + product * alpha / static_cast<double>(rank));
  }
}

void refuse_tied(const std::string& layer, const std::string& place) {
  throw RuntimeError(HALOGRAD_BAD_FILE, place + ": '" + layer +
                                            "' is both an embedding table and an output matrix. halograd adapts both "
                                            "uses and PEFT only one, so they cannot exchange this adapter");
}

void save_adapter(const Instance& instance, const std::string& folder) try {
  instance.finish();
  if (instance.rank() > 0) return;
  std::vector<Adapter> adapters;
  std::set<std::string> tables;
  for (const std::string& layer : layers_with_adapters(instance)) {
    if (const std::optional<Adapter> one = Adapter::of_layer(instance, layer)) adapters.push_back(*one);
  }
  if (adapters.empty())
    throw RuntimeError(HALOGRAD_INVALID_ARGUMENT, "the step has no adapters; give it some with add_lora or --lora");
  std::set<std::string> adapted_layers;
  for (const Adapter& one : adapters) {
    if (one.is_tied) refuse_tied(one.layer, folder);
    adapted_layers.insert(one.layer);
    if (one.layout == adapter::table) tables.insert({one.layer + adapter::down, one.layer + adapter::up});
  }
  const std::string path = folder + "/" + peft_weights_name;
  Contents contents = contents_of(instance, path, HALOGRAD_ONLY_CHANGED | HALOGRAD_ONLY_WEIGHTS);
  // PEFT has no place for run-time scalars, or for the state of an app's own, such as a cache of keys and values.
  // A layer's state, such as running statistics, goes with its parameters.
  const auto layer_of = [](const std::string& name) { return name.substr(0, name.rfind('.')); };
  std::set<std::string> layers;
  for (const halograd_stored_tensor& tensor : instance.tensors()) {
    if (tensor.info.role == HALOGRAD_PARAMETER) layers.insert(layer_of(tensor.info.name));
  }
  std::set<std::string> whole_layers;
  for (const TensorToWrite& tensor : contents.tensors) {
    const halograd_role role = instance.find(tensor.name)->info.role;
    if ((role == HALOGRAD_PARAMETER || role == HALOGRAD_STATE) && !adapter::is_factor(tensor.name) &&
        layers.contains(layer_of(tensor.name)))
      whole_layers.insert(layer_of(tensor.name));
  }
  // PEFT wants all of a layer that it replaces.
  contents.tensors = contents_of(instance, path, HALOGRAD_ONLY_WEIGHTS).tensors;
  std::erase_if(contents.tensors, [&](const TensorToWrite& tensor) {
    return !adapter::is_factor(tensor.name) &&
           (belongs_to_adapter(tensor.name) || !whole_layers.contains(layer_of(tensor.name)));
  });
  restore_transposed(contents.tensors);
  for (TensorToWrite& tensor : contents.tensors) {
    if (const std::string layer = layer_of(tensor.name); adapted_layers.contains(layer))
      tensor.name.insert(layer.size(), tensor.name == layer ? "" : base_layer);
    if (tables.contains(tensor.name)) {
      for (const auto& [theirs, ours] : table_endings) tensor.name = with_ending(tensor.name, ours, theirs);
    }
    tensor.name.insert(0, peft_prefix);
  }
  std::erase_if(whole_layers, [&](const std::string& layer) { return adapted_layers.contains(layer); });
  contents.metadata["format"] = "pt";
  std::filesystem::create_directories(os::path_of(folder));
  const std::unique_ptr<os::NewFile> config = os::replace_file(folder + "/" + config_name);
  const std::string text = json_text(config_of(adapters, whole_layers), 2) + "\n";
  config->append(text.data(), text.size());
  write_safetensors(path, std::move(contents.tensors), contents.metadata);
  config->commit();
} catch (const std::system_error& error) {
  throw RuntimeError(HALOGRAD_BAD_FILE, folder + ": cannot write: " + error.code().message());
}

std::optional<PeftConfig> PeftConfig::beside(const SafetensorsFile& file) {
  const auto is_of_peft = [](const auto& named) {
    return named.first.starts_with(peft_prefix) && named.first.find(".lora_") != std::string::npos;
  };
  const std::string path = os::folder_of(file.path()) + config_name;
  // A checkpoint of a model that was exported with PEFT inside has such names too.
  if (std::ranges::none_of(file.tensors, [&](const auto& named) {
        return is_of_peft(named) && belongs_to_adapter(own_name(named.first));
      }))
    return std::nullopt;
  const auto fail = [&](const std::string& cause) { throw RuntimeError(HALOGRAD_BAD_FILE, path + ": " + cause); };
  try {
    const Pages text(path);
    const StrictJson fields = parse_json({reinterpret_cast<const char*>(text.data()), text.size()}, 2);
    const auto is_set = [&](const char* key) {
      return fields.contains(key) && !fields[key].empty() && fields[key] != false;
    };
    if (fields.at("peft_type") != "LORA") fail("it is for " + fields["peft_type"].dump() + ", and not for LoRA");
    for (const char* const variant :
         {"use_dora", "lora_bias", "use_qalora", "alora_invocation_tokens", "layer_replication"}) {
      if (is_set(variant)) fail(std::string("it sets ") + variant + ", which halograd does not support");
    }
    PeftConfig config;
    config.alpha_ = fields.at("lora_alpha");
    config.divides_by_root_ = is_set("use_rslora");
    if (is_set("alpha_pattern")) fields["alpha_pattern"].get_to(config.by_layer_);
    for (const auto& [layer, alpha] : config.by_layer_) {
      if (layer.find_first_of("*+?[(|\\^$") != std::string::npos)
        fail("its alpha_pattern has '" + layer + "'; write out the layers' names");
    }
    return config;
  } catch (const StrictJson::exception& error) {
    fail(std::string("this is not PEFT's config, which is JSON in UTF-8: ") + error.what());
  }
  return std::nullopt;
}

std::string PeftConfig::own_name(const std::string& name) {
  std::string own = name.starts_with(peft_prefix) ? name.substr(peft_prefix.size()) : name;
  for (const auto& [theirs, ours] : table_endings) own = with_ending(own, theirs, ours);
  const std::size_t inner = own.rfind(std::string(base_layer) + '.');
  return inner == std::string::npos ? own : own.erase(inner, base_layer.size());
}

float PeftConfig::alpha(const std::string& layer, std::int64_t rank) const {
  const auto own =
      std::ranges::find_if(by_layer_, [&](const auto& item) { return ("." + layer).ends_with("." + item.first); });
  const double stated = own != by_layer_.end() ? own->second : alpha_;
  return static_cast<float>(divides_by_root_ ? stated * std::sqrt(static_cast<double>(rank)) : stated);
}

} // namespace halograd::runtime
