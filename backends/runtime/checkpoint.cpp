#include "backends/runtime/checkpoint.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/runtime/safetensors.h"
#include "backends/runtime/tensor_stream.h"

namespace halograd::runtime {
namespace {

constexpr const char* version_key = "halograd.version";
constexpr const char* version = "1";

void require_finite(const std::byte* floats, std::int64_t count, const char* name, const std::string& path) {
  const std::span values(reinterpret_cast<const float*>(floats), count);
  if (std::all_of(values.begin(), values.end(), [](float value) { return std::isfinite(value); })) return;
  throw RuntimeError(HALOGRAD_NOT_FINITE, path + " is not written, because '" + name + "' is not finite");
}

void append_name(std::string& list, const std::string& name) {
  list.append(list.empty() ? "'" : ", '").append(name).append("'");
}

/// A bias or a gain that a model file lacks. A checkpoint without it was made with its first value, of 0 or 1.
bool is_added_weight(std::string_view name) { return name.substr(name.rfind('.') + 1).starts_with("added_"); }

/// A model's shared constant that was saved once for each use, as NAME, NAME_2 and so on, and is still the same in all.
bool is_spare_copy(const SafetensorsFile& file, const std::string& name) {
  const std::size_t mark = name.find_last_not_of("0123456789");
  return mark != std::string::npos && mark + 1 < name.size() && name[mark] == '_' &&
         holds_copy(file, name, name.substr(0, mark));
}

std::string mismatched_names(const Instance& instance, const SafetensorsFile& file, Match match) {
  std::string missing;
  std::string unexpected;
  for (const halograd_stored_tensor& tensor : instance.tensors()) {
    const bool optional = tensor.info.role == HALOGRAD_PROGRESS || tensor.info.role == HALOGRAD_SCALAR ||
                          is_added_weight(tensor.info.name);
    if (!optional && !file.tensors.contains(tensor.info.name)) append_name(missing, tensor.info.name);
  }
  for (const auto& [name, tensor] : file.tensors) {
    // The state of an optimizer that the step no longer has is of no use, and no mistake.
    const halograd_stored_tensor* owner = instance.find(std::string_view(name).substr(0, name.rfind('.')));
    const bool is_optimizer_state =
        owner != nullptr && owner->info.role == HALOGRAD_PARAMETER && !is_added_weight(name);
    if (instance.find(name) == nullptr && !is_optimizer_state && !is_spare_copy(file, name))
      append_name(unexpected, name);
  }
  if (match == Match::Covering && missing.empty()) return "";
  const std::string report = missing.empty() ? "" : "missing " + missing;
  return unexpected.empty() ? report : report + (report.empty() ? "" : "; ") + "unexpected " + unexpected;
}

/// Converts every tensor that the instance has, and stores it if `keep` is set.
void read_tensors(Instance& instance, const SafetensorsFile& file, bool keep) {
  std::vector<std::byte> piece(elements_per_piece * sizeof(std::int64_t));
  for (const auto& [name, source] : file.tensors) {
    const halograd_stored_tensor* tensor = instance.find(name);
    if (tensor == nullptr) continue;
    if (!std::ranges::equal(source.shape, shape_of(tensor->info))) {
      file.fail("'" + name + "' has shape " + shape_text(source.shape) + ", but the step needs " +
                shape_text(shape_of(tensor->info)));
    }
    TensorStream stream(instance.engine(), *tensor);
    const std::int64_t total = element_count(source.shape);
    for (std::int64_t first = 0; first < total; first += elements_per_piece) {
      const std::int64_t count = std::min(elements_per_piece, total - first);
      file.read(source, first, count, tensor->info.type, piece.data());
      if (!keep) continue;
      stream.write(first, count, piece.data());
      instance.note_values(tensor->info, piece.data(), count);
    }
  }
}

} // namespace

bool holds_copy(const SafetensorsFile& file, const std::string& copy, const std::string& original) {
  const auto a = file.tensors.find(copy);
  const auto b = file.tensors.find(original);
  return a != file.tensors.end() && b != file.tensors.end() && a->second.dtype == "F32" && b->second.dtype == "F32" &&
         a->second.shape == b->second.shape &&
         std::memcmp(a->second.data, b->second.data, element_count(a->second.shape) * sizeof(float)) == 0;
}

void save_checkpoint(const Instance& instance, const std::string& path) {
  instance.finish();
  if (instance.rank() > 0) return;
  std::vector<TensorToWrite> tensors;
  for (const halograd_stored_tensor& tensor : instance.tensors()) {
    const halograd_tensor_info& info = tensor.info;
    const auto produce = [&, stream = TensorStream(instance.engine(), tensor)](std::int64_t first, std::int64_t count,
                                                                               std::byte* out) mutable {
      stream.read(first, count, out);
      if (info.role == HALOGRAD_PARAMETER) require_finite(out, count, info.name, path);
    };
    tensors.push_back({info.name, info.type, {info.shape, info.shape + info.rank}, produce});
  }
  std::map<std::string, std::string> metadata = instance.notes;
  metadata[version_key] = version;
  write_safetensors(path, std::move(tensors), metadata);
}

std::string load_checkpoint(Instance& instance, const std::string& path, Match match) {
  instance.finish();
  SafetensorsFile file(path);
  if (const auto stated = file.metadata.extract(version_key); stated && stated.mapped() != version) {
    file.fail("it has checkpoint version " + stated.mapped() + ", and this halograd reads up to " + version);
  }
  std::string report = mismatched_names(instance, file, match);
  if (match != Match::Partial && !report.empty()) file.fail("its tensors are not the step's: " + report);
  read_tensors(instance, file, false);
  const PauseGate::Call call(instance.gate);
  read_tensors(instance, file, true);
  instance.notes = std::move(file.metadata);
  return report;
}

} // namespace halograd::runtime
