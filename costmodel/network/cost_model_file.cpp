// A model file is safetensors: the parameters, with only the table's rows that are in use, and the vocabulary.

#include <cmath>
#include <cstring>

#include <fmt/core.h>

#include "backends/runtime/checkpoint/safetensors.h"
#include "cost_network.h"
#include "costmodel/network/cost_model.h"
#include "halograd/error.h"

namespace halograd::cost {
namespace {

constexpr const char* format_name = "halograd cost model";
constexpr const char* format_version = "2";

struct Parameter {
  std::string name;
  std::vector<std::int64_t> shape; ///< in the file
};

std::vector<Parameter> parameters_of(const CostNetwork& network, const Vocabulary& vocabulary) {
  std::vector<Parameter> parameters;
  for (const halograd_tensor_info& info : network.tensors()) {
    if (info.role != HALOGRAD_PARAMETER) continue;
    Parameter& parameter = parameters.emplace_back(Parameter{info.name, {info.shape, info.shape + info.rank}});
    if (parameter.name == "table") parameter.shape[0] = vocabulary.rows();
  }
  return parameters;
}

runtime::SafetensorsFile open_model(const std::filesystem::path& path) try {
  return runtime::SafetensorsFile(path);
} catch (const RuntimeError& error) {
  throw Error(fmt::format("cannot load a cost model from {}", error.what()));
}

/// Every model has three layers. Version 1 has no head for the spread.
bool may_lack(const std::string& version, const std::string& name) {
  return (version == "1" && name.starts_with("spread.")) || (name[1] == '.' && name[0] >= '3');
}

/// Reads a tensor of a network that may be smaller, into the corner of `values`. Whatever adds to the tokens' features
/// is zero outside that corner, so the larger network computes the same. The other weights keep their first values, so
/// that training can bring the rest into use. `stored` is null for a tensor that the file lacks.
void read_widened(runtime::SafetensorsFile& file, const runtime::SafetensorsFile::Tensor* stored,
                  const Parameter& parameter, std::vector<float>& values) {
  const auto& [name, shape] = parameter;
  const auto has = [&name = name](const char* part) { return name.find(part) != std::string::npos; };
  if (name == "table" || has("project.") || has("down.") || has("spread.")) std::ranges::fill(values, 0);
  if (stored == nullptr) return;
  const std::int64_t rows = stored->shape[0];
  const std::int64_t columns = stored->shape[1];
  std::vector<float> own(rows * columns);
  file.read(*stored, 0, rows * columns, HALOGRAD_F32, reinterpret_cast<std::byte*>(own.data()));
  if (!std::ranges::all_of(own, [](float value) { return std::isfinite(value); }))
    throw Error(fmt::format("its tensor '{}' is not finite", name));
  // A norm's mean now takes in the zeros too.
  const float scale = has("norm") ? std::sqrt(static_cast<float>(rows) / static_cast<float>(shape[0])) : 1;
  for (std::int64_t i = 0; i < rows * columns; ++i) values[i / columns * shape[1] + i % columns] = scale * own[i];
}

} // namespace

void CostModel::save(const std::filesystem::path& path) const {
  std::vector<runtime::TensorToWrite> tensors;
  for (const auto& [name, shape] : parameters_of(*network_, vocabulary_)) {
    const auto produce = [values = network_->get(name)](std::int64_t first, std::int64_t count, std::byte* out) {
      std::memcpy(out, &values[first], count * sizeof(float));
    };
    tensors.push_back({name, HALOGRAD_F32, shape, produce});
  }
  runtime::write_safetensors(path, std::move(tensors),
                             {{"format", format_name},
                              {"version", format_version},
                              {"typical_seconds", fmt::format("{}", typical_seconds_)},
                              {"vocabulary", vocabulary_.text()}});
}

CostModel CostModel::load(const std::filesystem::path& path, int threads) {
  runtime::SafetensorsFile file = open_model(path);
  CostModel model(0, threads);
  try {
    if (file.metadata["format"] != format_name) throw Error("this is not a cost model");
    const std::string version = file.metadata["version"];
    if (version != "1" && version != format_version)
      throw Error(fmt::format("it has model version {}, and this halograd reads up to {}", version, format_version));
    model.vocabulary_ = Vocabulary::parse(file.metadata["vocabulary"]);
    model.typical_seconds_ = std::strtod(file.metadata["typical_seconds"].c_str(), nullptr);
    if (!std::isfinite(model.typical_seconds_)) throw Error("its typical time is damaged");
    for (const Parameter& parameter : parameters_of(*model.network_, model.vocabulary_)) {
      const auto found = file.tensors.find(parameter.name);
      const auto* const stored = found != file.tensors.end() ? &found->second : nullptr;
      if (stored != nullptr ? !std::ranges::equal(stored->shape, parameter.shape, std::less_equal())
                            : !may_lack(version, parameter.name))
        throw Error(fmt::format("its tensor '{}' is missing or has another shape", parameter.name));
      std::vector<float> values = model.network_->get(parameter.name);
      read_widened(file, stored, parameter, values);
      model.network_->set(parameter.name, values);
    }
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", path.string(), error.what()));
  }
  return model;
}

} // namespace halograd::cost
