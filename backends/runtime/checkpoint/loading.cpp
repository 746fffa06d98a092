// Matches files' tensors with an instance's, and loads them.

#include "backends/runtime/checkpoint/coded_stream.h"
#include "backends/runtime/checkpoint/sources.h"
#include "support/running_digest.h"

#include "backends/runtime/system/system.h"
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace halograd::runtime {
namespace {

void append_name(std::string& list, const std::string& name) {
  list.append(list.empty() ? "'" : ", '").append(name).append("'");
}

bool is_weight(const halograd_tensor_info& info) {
  return info.role != HALOGRAD_PROGRESS && info.role != HALOGRAD_SCALAR;
}

/// A bias or a gain that a model file lacks. A checkpoint without it was made with its first value, of 0 or 1.
bool is_added_weight(std::string_view name) { return name.substr(name.rfind('.') + 1).starts_with("added_"); }

/// A constant that holds part of a quantised matrix, which the step has from its model's file.
bool is_stored_part(std::string_view name) { return name.substr(name.rfind('.') + 1).starts_with("stored_"); }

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

/// Files, beside the instance that is to take them.
class Loader {
public:
  Loader(Instance& instance, const Sources& files, const LoadRules& rules)
      : instance_(instance), files_(files), sources_(files.tensors), rules_(rules) {
    for (const halograd_stored_tensor& tensor : instance.tensors()) {
      const StateName name(tensor.info.name);
      const bool is_moment =
          is_optimizer_state(tensor.info) && name.kind != "step" && !name.kind.starts_with("grad_sum");
      if (is_moment && !sources_.contains(tensor.info.name)) without_moments_.insert(name.owner);
      lacks_weights_of_sums_ |= name.owner.ends_with(".accumulated") && !sources_.contains(tensor.info.name);
    }
  }

  std::string mismatched_names() const {
    std::string missing;
    std::string unexpected;
    for (const halograd_stored_tensor& tensor : instance_.tensors()) {
      const char* const name = tensor.info.name;
      if (is_weight(tensor.info) && !sources_.contains(name) && !may_lack(tensor)) append_name(missing, name);
    }
    bool loses_adapter = false;
    for (const auto& [name, source] : sources_) {
      // The state of an optimizer or a metric that the step no longer has is of no use, and no mistake.
      const bool is_spare = (has_parameter_as_owner(name) && !is_added_weight(name)) || is_running_total(name);
      if (instance_.find(name) != nullptr || is_spare || is_spare_copy(source.file->contents, source.tensor->name))
        continue;
      append_name(unexpected, name);
      loses_adapter |= adapter::is_factor(name) || source.file->peft;
    }
    if (rules_.match == Match::Covering && missing.empty() && !loses_adapter) return "";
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
           std::ranges::equal(source->second.tensor->shape, shape_of(info));
  }

  /// Converts the tensor without storing it, so that any fault shows first.
  void examine(const halograd_stored_tensor& tensor) {
    const auto& [file, source, is_transposed] = sources_.at(tensor.info.name);
    std::vector needed(tensor.info.shape, tensor.info.shape + tensor.info.rank);
    if (is_transposed) std::ranges::reverse(needed);
    if (source->shape != needed) {
      file->contents.fail("'" + source->name + "' has shape " + shape_text(source->shape) + ", but the step needs " +
                          shape_text(needed));
    }
    RunningDigest digest;
    read(tensor, [&, &contents = file->contents](std::int64_t, std::int64_t count, std::span<std::byte> piece) {
      if (const std::string fault = coding_fault(tensor, piece.data(), count); !fault.empty()) contents.fail(fault);
      digest.add(piece.data(), piece.size());
    });
    digests_[&tensor] = digest.number();
  }

  /// Fails unless the weights that a file leaves out will have the values that it was saved over.
  void require_base(const Sources::File& file) {
    if (!file.base) return;
    Base own{instance_.base_name};
    Base stated{file.base->name};
    std::string differing;
    for (const auto& [name, digest] : file.base->digests) {
      const halograd_stored_tensor* const tensor = instance_.find(name);
      const auto source = sources_.find(name);
      const bool is_loaded = source != sources_.end();
      // What a later file changes is no longer the base's.
      if (tensor == nullptr || is_skipped(name) ||
          (is_loaded && (!source->second.file->is_whole() || source->second.file->number > file.number)))
        continue;
      if (is_loaded) own.name = source->second.file->given_as;
      stated.digests[name] = digest;
      own.digests[name] = hexadecimal(is_loaded ? digests_[tensor] : current_digest(*tensor));
      if (differing.empty() && own.digests[name] != digest) differing = name;
    }
    if (differing.empty()) return;
    file.contents.fail("it holds the changes to " + stated.description() + ", but the weights here are from " +
                       own.description() + ", in which '" + differing + "' differs. Load its own base first");
  }

  void store(const halograd_stored_tensor& tensor) {
    // Writing equal values would only end the sharing of the frozen block.
    if (tensor.is_frozen != 0 && instance_.origin(tensor).is_base &&
        digest_of(instance_, tensor) == digests_.at(&tensor))
      return;
    TensorStream stream = instance_.writer(tensor);
    read(tensor, [&](std::int64_t first, std::int64_t count, std::span<std::byte> piece) {
      stream.write(first, count, piece.data());
      instance_.note_values(tensor.info, piece.data(), count);
    });
    if (tensor.is_frozen == 0) return;
    const Sources::File& file = *sources_.at(tensor.info.name).file;
    instance_.origin(tensor) = {file.is_whole(),
                                os::text_of(std::filesystem::absolute(os::path_of(file.contents.path()))),
                                digests_.at(&tensor)};
    if (file.is_whole()) instance_.base_name = file.given_as;
  }

  void require_same_meaning(const halograd_tensor_info& matrix) const {
    const auto factor = sources_.find(adapter::layer_of(matrix.name) + adapter::down);
    if (factor == sources_.end() || !factor->second.file->peft) return;
    if (const auto own = Adapter::of(instance_, matrix); own && own->is_tied)
      refuse_tied(own->layer, factor->second.file->given_as);
  }

  /// A merged matrix has its adapter in it, so the instance's own must stop adding to it.
  void clear_merged_adapter(const halograd_tensor_info& matrix) {
    const auto source = sources_.find(matrix.name);
    const auto own =
        source != sources_.end() && source->second.file->is_merged ? Adapter::of(instance_, matrix) : std::nullopt;
    if (!own || sources_.contains(own->layer + adapter::down)) return;
    const bool is_table = own->layout == adapter::table;
    const halograd_stored_tensor& factor = *instance_.find(own->layer + (is_table ? adapter::down : adapter::up));
    TensorStream stream = instance_.writer(factor);
    for_each_piece(factor.info, [&](std::int64_t first, std::int64_t count, std::span<std::byte> piece) {
      std::ranges::fill(piece, std::byte{0});
      stream.write(first, count, piece.data());
    });
  }

  /// A PEFT file has its adapters' alpha in its config.
  void take_alpha(const halograd_stored_tensor& tensor) {
    const std::string name = tensor.info.name;
    if (!name.ends_with(adapter::alpha) || tensor.info.rank != 0 || tensor.info.type != HALOGRAD_F32) return;
    if (const std::optional<float> alpha = files_.peft_alpha(name.substr(0, name.rfind('.'))))
      instance_.engine().write(tensor.place, &*alpha);
  }

  /// Adam's moments without an update count of their own are taken to be as old as the run, which caps that count.
  void age_moments(const halograd_stored_tensor& tensor) {
    if (!counts_updates(tensor.info) || without_moments_.contains(StateName(tensor.info.name).owner)) return;
    const float unlimited = std::numeric_limits<float>::max();
    instance_.engine().write(tensor.place, &unlimited);
  }

private:
  void read(const halograd_stored_tensor& tensor,
            const std::function<void(std::int64_t, std::int64_t, std::span<std::byte>)>& use) const {
    const Sources::Source& source = sources_.at(tensor.info.name);
    Producer values = [&](std::int64_t first, std::int64_t count, std::byte* out) {
      source.file->contents.read(*source.tensor, first, count, tensor.info.type, out);
    };
    if (source.is_transposed) values = transposing(values, tensor.info.shape[1], tensor.info.shape[0]);
    for_each_piece(tensor.info, [&](std::int64_t first, std::int64_t count, std::span<std::byte> piece) {
      values(first, count, piece.data());
      use(first, count, piece);
    });
  }

  /// Only a frozen tensor's digest may be remembered.
  std::uint64_t current_digest(const halograd_stored_tensor& tensor) const {
    if (tensor.is_frozen == 0) instance_.origin(tensor).digest = 0;
    return digest_of(instance_, tensor);
  }

  bool is_skipped(const std::string& name) const { return rules_.is_skipped && rules_.is_skipped(name); }

  /// A base has no adapters, and a file of changes or of PEFT's has no base.
  bool may_lack(const halograd_stored_tensor& tensor) const {
    const std::string name = tensor.info.name;
    const auto is_over_it = [&](const Sources::File& file) {
      return file.peft || (file.base && file.base->digests.contains(name));
    };
    if (tensor.info.role == HALOGRAD_CONSTANT && is_stored_part(name)) return true;
    return is_added_weight(name) || is_skipped(name) || adapter::is_factor(name) ||
           std::ranges::any_of(files_.files, is_over_it);
  }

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
  const Sources& files_;
  const std::map<std::string, Sources::Source>& sources_;
  const LoadRules& rules_;
  std::map<const halograd_stored_tensor*, std::uint64_t> digests_; ///< of the values in the files
  std::set<std::string_view> without_moments_; ///< parameters whose optimizer state the files lack, at least in part
  bool lacks_weights_of_sums_ = false;         ///< accumulated gradients are useless without the weights of their sums
};

} // namespace

bool holds_copy(const SafetensorsFile& file, const std::string& copy, const std::string& original) {
  const auto a = file.tensors.find(copy);
  const auto b = file.tensors.find(original);
  if (a == file.tensors.end() || b == file.tensors.end() || a->second.dtype != "F32" || b->second.dtype != "F32" ||
      a->second.shape != b->second.shape)
    return false;
  const std::int64_t total = element_count(a->second.shape);
  std::vector<std::byte> one(elements_per_piece * sizeof(float)), other(one.size());
  for (std::int64_t first = 0; first < total && one == other; first += elements_per_piece) {
    const std::int64_t count = std::min(elements_per_piece, total - first);
    file.read(a->second, first, count, HALOGRAD_F32, one.data());
    file.read(b->second, first, count, HALOGRAD_F32, other.data());
  }
  return one == other;
}

Loaded load_checkpoint(Instance& instance, const std::vector<std::string>& paths, const LoadRules& rules) {
  instance.finish();
  Sources sources(paths, rules);
  sources.match_transposed(instance);
  Loader loader(instance, sources, rules);
  const Match match = rules.match;
  Loaded loaded{.report = loader.mismatched_names()};
  const auto is_wanted = [&](const halograd_stored_tensor& tensor) {
    return !rules.is_wanted || rules.is_wanted(tensor.info);
  };
  const auto is_given = [&](const halograd_stored_tensor& tensor) {
    return is_weight(tensor.info) && loader.has(tensor.info);
  };
  if (!loaded.report.empty() && (match != Match::Partial || std::ranges::none_of(instance.tensors(), is_given))) {
    const char* const cause =
        match == Match::Partial ? ": none of its weights are the step's: " : ": its tensors are not the step's: ";
    std::string all;
    for (const std::string& path : paths) all.append(all.empty() ? "" : " with ").append(path);
    throw RuntimeError(HALOGRAD_BAD_FILE, all + cause + loaded.report);
  }
  for (const halograd_stored_tensor& tensor : instance.tensors()) {
    loader.require_same_meaning(tensor.info);
    if (!is_wanted(tensor) || !loader.has(tensor.info)) continue;
    loader.examine(tensor);
    loaded.names.insert(tensor.info.name);
  }
  for (const Sources::File& file : sources.files) loader.require_base(file);
  const PauseGate::Call call(instance.gate);
  for (const halograd_stored_tensor& tensor : instance.tensors()) {
    if (is_wanted(tensor)) loader.has(tensor.info) ? loader.store(tensor) : loader.age_moments(tensor);
    loader.take_alpha(tensor);
    loader.clear_merged_adapter(tensor.info);
  }
  instance.notes = sources.notes;
  return loaded;
}

} // namespace halograd::runtime
