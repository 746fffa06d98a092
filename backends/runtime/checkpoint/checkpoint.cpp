#include "backends/runtime/checkpoint/checkpoint.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <limits>

#include "backends/runtime/checkpoint/safetensors.h"
#include "backends/runtime/checkpoint/tensor_stream.h"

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

bool is_weight(const halograd_tensor_info& info) {
  return info.role != HALOGRAD_PROGRESS && info.role != HALOGRAD_SCALAR;
}

/// A bias or a gain that a model file lacks. A checkpoint without it was made with its first value, of 0 or 1.
bool is_added_weight(std::string_view name) { return name.substr(name.rfind('.') + 1).starts_with("added_"); }

/// A model's shared constant that was saved once for each use, as NAME, NAME_2 and so on, and is still the same in all.
bool is_spare_copy(const SafetensorsFile& file, const std::string& name) {
  const std::size_t mark = name.find_last_not_of("0123456789");
  return mark != std::string::npos && mark + 1 < name.size() && name[mark] == '_' &&
         holds_copy(file, name, name.substr(0, mark));
}

/// A name such as "fc.weight.exp_avg_2" has the owner "fc.weight" and the kind "exp_avg".
struct StateName {
  explicit StateName(std::string_view name)
      : owner(name.substr(0, name.rfind('.'))), kind(name.substr(name.rfind('.') + 1)) {
    const std::size_t last = kind.find_last_not_of("0123456789");
    if (last != std::string_view::npos && kind[last] == '_') kind = kind.substr(0, last);
  }

  std::string_view owner;
  std::string_view kind;
};

/// One file or its shards, beside the instance that is to take them.
class Loader {
public:
  Loader(Instance& instance, const std::string& path) : instance_(instance) {
    for (const std::string& shard : shard_paths(path)) {
      SafetensorsFile& file = files_.emplace_back(shard);
      if (const auto stated = file.metadata.extract(version_key); stated && stated.mapped() != version)
        file.fail("it has checkpoint version " + stated.mapped() + ", and this halograd reads up to " + version);
      notes.insert(file.metadata.begin(), file.metadata.end());
      for (const auto& [name, tensor] : file.tensors) {
        if (!sources_.emplace(name, &file).second) file.fail("'" + name + "' is in another shard too");
      }
    }
    for (const halograd_stored_tensor& tensor : instance.tensors()) {
      const StateName name(tensor.info.name);
      const bool is_moment =
          is_optimizer_state(tensor.info) && name.kind != "step" && !name.kind.starts_with("grad_sum");
      if (is_moment && !sources_.contains(tensor.info.name)) without_moments_.insert(name.owner);
      lacks_weights_of_sums_ |= name.owner.ends_with(".accumulated") && !sources_.contains(tensor.info.name);
    }
  }

  std::string mismatched_names(Match match) const {
    std::string missing;
    std::string unexpected;
    for (const halograd_stored_tensor& tensor : instance_.tensors()) {
      const char* const name = tensor.info.name;
      if (is_weight(tensor.info) && !is_added_weight(name) && !sources_.contains(name)) append_name(missing, name);
    }
    for (const auto& [name, file] : sources_) {
      // The state of an optimizer or a metric that the step no longer has is of no use, and no mistake.
      const bool is_spare = (has_parameter_as_owner(name) && !is_added_weight(name)) || is_running_total(name);
      if (instance_.find(name) == nullptr && !is_spare && !is_spare_copy(*file, name)) append_name(unexpected, name);
    }
    if (match == Match::Covering && missing.empty()) return "";
    const std::string report = missing.empty() ? "" : "missing " + missing;
    return unexpected.empty() ? report : report + (report.empty() ? "" : "; ") + "unexpected " + unexpected;
  }

  /// Whether the files have a value for this tensor that is to be read.
  bool has(const halograd_tensor_info& info) const {
    const auto source = sources_.find(info.name);
    if (source == sources_.end() || (counts_updates(info) && without_moments_.contains(StateName(info.name).owner)))
      return false;
    if (lacks_weights_of_sums_ && is_optimizer_state(info) && StateName(info.name).kind == "grad_sum") return false;
    return info.role != HALOGRAD_PROGRESS || !is_running_total(info.name) ||
           std::ranges::equal(source->second->tensors.at(info.name).shape, shape_of(info));
  }

  /// Converts the tensor, and stores it if `keep` is set.
  void read(const halograd_stored_tensor& tensor, bool keep) {
    const SafetensorsFile& file = *sources_.at(tensor.info.name);
    const SafetensorsFile::Tensor& source = file.tensors.at(tensor.info.name);
    if (!std::ranges::equal(source.shape, shape_of(tensor.info))) {
      file.fail("'" + source.name + "' has shape " + shape_text(source.shape) + ", but the step needs " +
                shape_text(shape_of(tensor.info)));
    }
    TensorStream stream(instance_.engine(), tensor);
    const std::int64_t total = element_count(source.shape);
    for (std::int64_t first = 0; first < total; first += elements_per_piece) {
      const std::int64_t count = std::min(elements_per_piece, total - first);
      file.read(source, first, count, tensor.info.type, piece_.data());
      if (!keep) continue;
      stream.write(first, count, piece_.data());
      instance_.note_values(tensor.info, piece_.data(), count);
    }
  }

  /// Adam's moments without an update count of their own are taken to be as old as the run, which caps that count.
  void age_moments(const halograd_stored_tensor& tensor) {
    if (!counts_updates(tensor.info) || without_moments_.contains(StateName(tensor.info.name).owner)) return;
    const float unlimited = std::numeric_limits<float>::max();
    instance_.engine().write(tensor.place, &unlimited);
  }

  std::map<std::string, std::string> notes;

private:
  bool has_parameter_as_owner(std::string_view name) const {
    const halograd_stored_tensor* owner = instance_.find(StateName(name).owner);
    return owner != nullptr && owner->info.role == HALOGRAD_PARAMETER;
  }

  bool is_optimizer_state(const halograd_tensor_info& info) const {
    return info.role == HALOGRAD_PROGRESS && has_parameter_as_owner(info.name);
  }

  bool counts_updates(const halograd_tensor_info& info) const {
    return is_optimizer_state(info) && StateName(info.name).kind == "step" && info.rank == 0 &&
           info.type == HALOGRAD_F32;
  }

  /// Whether the tensor is a running total of a metric, or of a loss whose gradients are accumulated.
  bool is_running_total(std::string_view full_name) const {
    const StateName name(full_name);
    return (name.kind == "total" || name.kind == "excess") &&
           (name.owner.ends_with(".accumulated") || sources_.contains(std::string(name.owner) + ".excess"));
  }

  Instance& instance_;
  std::deque<SafetensorsFile> files_;
  std::map<std::string, const SafetensorsFile*> sources_;
  std::set<std::string_view> without_moments_; ///< parameters whose optimizer state the files lack, at least in part
  bool lacks_weights_of_sums_ = false;         ///< accumulated gradients are useless without the weights of their sums
  std::vector<std::byte> piece_ = std::vector<std::byte>(elements_per_piece * sizeof(std::int64_t));
};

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
      if (info.role == HALOGRAD_PARAMETER || tensor.stays_finite != 0) require_finite(out, count, info.name, path);
    };
    tensors.push_back({info.name, info.type, {info.shape, info.shape + info.rank}, produce});
  }
  std::map<std::string, std::string> metadata = instance.notes;
  metadata[version_key] = version;
  write_safetensors(path, std::move(tensors), metadata);
}

Loaded load_checkpoint(Instance& instance, const std::string& path, Match match,
                       const std::function<bool(const halograd_tensor_info&)>& wanted) {
  instance.finish();
  Loader loader(instance, path);
  Loaded loaded{.report = loader.mismatched_names(match)};
  const auto is_wanted = [&](const halograd_stored_tensor& tensor) { return !wanted || wanted(tensor.info); };
  const auto is_given = [&](const halograd_stored_tensor& tensor) {
    return is_weight(tensor.info) && loader.has(tensor.info);
  };
  if (!loaded.report.empty() && (match != Match::Partial || std::ranges::none_of(instance.tensors(), is_given))) {
    const char* const cause =
        match == Match::Partial ? ": none of its weights are the step's: " : ": its tensors are not the step's: ";
    throw RuntimeError(HALOGRAD_BAD_FILE, path + cause + loaded.report);
  }
  for (const halograd_stored_tensor& tensor : instance.tensors()) {
    if (!is_wanted(tensor) || !loader.has(tensor.info)) continue;
    loader.read(tensor, false);
    loaded.names.insert(tensor.info.name);
  }
  const PauseGate::Call call(instance.gate);
  for (const halograd_stored_tensor& tensor : instance.tensors()) {
    if (is_wanted(tensor)) loader.has(tensor.info) ? loader.read(tensor, true) : loader.age_moments(tensor);
  }
  instance.notes = std::move(loader.notes);
  return loaded;
}

} // namespace halograd::runtime
