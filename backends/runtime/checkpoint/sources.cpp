#include "backends/runtime/checkpoint/sources.h"

namespace halograd::runtime {

namespace {

std::string clash(const std::string& first, const std::string& second, const std::string& name) {
  return first == second ? "'" + first + "' is in another shard too"
                         : "both '" + first + "' and '" + second + "' are renamed to '" + name + "'";
}

} // namespace

Sources::Sources(const std::vector<std::string>& paths, const LoadRules& rules) {
  for (const std::string& path : paths) {
    std::map<std::string, Source> own;
    for (const std::string& shard : shard_paths(path)) {
      open(shard, path, rules);
      const File& file = files.back();
      for (const auto& [stored, tensor] : file.contents.tensors) {
        std::string name = file.peft ? PeftConfig::own_name(stored) : stored;
        if (rules.rename) name = rules.rename(name);
        if (rules.is_skipped && rules.is_skipped(name)) continue;
        const auto [other, is_new] = own.emplace(name, Source{&file, &tensor});
        if (!is_new) file.contents.fail(clash(other->second.tensor->name, stored, name));
      }
    }
    own.merge(tensors);
    tensors = std::move(own);
  }
}

void Sources::open(const std::string& shard, const std::string& given_as, const LoadRules& rules) {
  File& file = files.emplace_back(shard);
  file.given_as = given_as;
  file.number = files.size();
  std::map<std::string, std::string>& metadata = file.contents.metadata;
  if (const auto stated = metadata.extract(checkpoint_version_key);
      stated && stated.mapped() != "1" && stated.mapped() != "2")
    file.contents.fail("it has checkpoint version " + stated.mapped() + ", and this halograd reads up to 2");
  if (const auto note = metadata.extract(Base::note_name)) {
    const Base stored = Base::from_note(note.mapped(), shard);
    Base& base = file.base.emplace(Base{stored.name});
    for (const auto& [tensor, digest] : stored.digests)
      base.digests[rules.rename ? rules.rename(tensor) : tensor] = digest;
  }
  file.is_merged = metadata.erase(merged_key) > 0;
  file.peft = PeftConfig::beside(file.contents);
  for (const auto& [key, text] : metadata) notes[key] = text;
}

void Sources::match_transposed(const Instance& instance) {
  for (const halograd_stored_tensor& tensor : instance.tensors()) {
    const std::string name = adapter::untransposed(tensor.info.name);
    const auto source = tensors.find(name);
    if (name.empty() || tensor.info.rank != 2 || tensor.info.type != HALOGRAD_F32 || source == tensors.end() ||
        instance.find(name) != nullptr)
      continue;
    const auto other = tensors.find(tensor.info.name);
    if (other == tensors.end() || other->second.file->number < source->second.file->number)
      tensors[tensor.info.name] = {source->second.file, source->second.tensor, true};
    tensors.erase(source);
  }
}

std::optional<float> Sources::peft_alpha(const std::string& layer) const {
  const auto found = tensors.find(layer + adapter::down);
  if (found == tensors.end()) return std::nullopt;
  const auto& [file, tensor, is_transposed] = found->second;
  if (!file->peft || tensor->shape.empty()) return std::nullopt;
  const std::string stored = PeftConfig::own_name(tensor->name);
  return file->peft->alpha(stored.substr(0, stored.rfind(adapter::down)), tensor->shape[0]);
}

} // namespace halograd::runtime
