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
constexpr const char* format_version = "1";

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
    if (file.metadata["version"] != format_version) {
      throw Error(fmt::format("it has model version {}, and this halograd reads version {}", file.metadata["version"],
                              format_version));
    }
    model.vocabulary_ = Vocabulary::parse(file.metadata["vocabulary"]);
    model.typical_seconds_ = std::strtod(file.metadata["typical_seconds"].c_str(), nullptr);
    if (!std::isfinite(model.typical_seconds_)) throw Error("its typical time is damaged");
    for (const auto& [name, shape] : parameters_of(*model.network_, model.vocabulary_)) {
      const auto stored = file.tensors.find(name);
      if (stored == file.tensors.end() || stored->second.shape != shape)
        throw Error(fmt::format("its tensor '{}' is missing or has another shape", name));
      std::vector<float> values = model.network_->get(name);
      file.read(stored->second, 0, shape[0] * shape[1], HALOGRAD_F32, reinterpret_cast<std::byte*>(values.data()));
      if (!std::all_of(values.begin(), values.end(), [](float value) { return std::isfinite(value); }))
        throw Error(fmt::format("its tensor '{}' is not finite", name));
      model.network_->set(name, values);
    }
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", path.string(), error.what()));
  }
  return model;
}

} // namespace halograd::cost
