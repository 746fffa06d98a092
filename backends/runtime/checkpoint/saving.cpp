#include "backends/runtime/checkpoint/saving.h"

#include "backends/runtime/checkpoint/adapters.h"
#include "backends/runtime/checkpoint/base.h"
#include "backends/runtime/checkpoint/checkpoint.h"
#include "backends/runtime/checkpoint/coded_stream.h"
#include "backends/runtime/system/system.h"

#include <algorithm>
#include <cmath>

namespace halograd::runtime {
namespace {

void require_finite(halograd_type type, const std::byte* values, std::int64_t count, const char* name,
                    const std::string& path) {
  if (finite_run(type, values, count) == count) return;
  throw RuntimeError(HALOGRAD_NOT_FINITE, path + " is not written, because '" + name + "' is not finite");
}

} // namespace

Contents contents_of(const Instance& instance, const std::string& path, int saving) {
  const bool merges = (saving & HALOGRAD_MERGED) != 0;
  const bool only_weights = merges || (saving & HALOGRAD_ONLY_WEIGHTS) != 0;
  Base base = (saving & HALOGRAD_ONLY_CHANGED) != 0 ? Base::of(instance, path) : Base();
  if (merges) require_mergeable(instance);
  Contents contents{{}, instance.notes};
  for (const halograd_stored_tensor& tensor : instance.tensors()) {
    const halograd_tensor_info& info = tensor.info;
    const std::optional<Adapter> merged = merges ? Adapter::of(instance, info) : std::nullopt;
    if (merged) base.digests.erase(info.name);
    if (base.digests.contains(info.name) || (only_weights && info.role == HALOGRAD_PROGRESS) ||
        (merges && (belongs_to_adapter(info.name) || info.role == HALOGRAD_SCALAR)))
      continue;
    // 16 bits hold all of a parameter with that coding.
    const halograd_stored_tensor& stored = !merges && parts_of(tensor).size() == 1 ? parts_of(tensor)[0] : tensor;
    const halograd_type type = merged ? HALOGRAD_F32 : stored.info.type;
    const auto produce = [&tensor, path, merged, type, stream = TensorStream(instance.engine(), stored)](
                             std::int64_t first, std::int64_t count, std::byte* out) mutable {
      stream.read_as(type, first, count, out);
      if (tensor.info.role != HALOGRAD_PARAMETER && tensor.stays_finite == 0) return;
      if (merged) merged->merge_into(first, std::span(reinterpret_cast<float*>(out), count));
      require_finite(type, out, count, tensor.info.name, path);
    };
    contents.tensors.push_back({info.name, type, {info.shape, info.shape + info.rank}, produce});
  }
  // A whole checkpoint keeps the first version, so that earlier releases can read it.
  contents.metadata[checkpoint_version_key] = base.digests.empty() ? "1" : "2";
  if (!base.digests.empty()) contents.metadata[Base::note_name] = base.to_note();
  if (!merges) return contents;
  contents.metadata["format"] = "pt"; // transformers asks for it
  contents.metadata[merged_key] = "1";
  restore_transposed(contents.tensors);
  return contents;
}

void restore_transposed(std::vector<TensorToWrite>& tensors) {
  for (TensorToWrite& tensor : tensors) {
    const std::string name = adapter::untransposed(tensor.name);
    if (name.empty() || tensor.shape.size() != 2 || tensor.type != HALOGRAD_F32 ||
        std::ranges::count(tensors, name, &TensorToWrite::name) > 0)
      continue;
    const auto produce = transposing(std::move(tensor.produce), tensor.shape[0], tensor.shape[1]);
    tensor = {name, HALOGRAD_F32, {tensor.shape[1], tensor.shape[0]}, produce};
  }
}

void save_checkpoint(const Instance& instance, const std::string& path, int saving) {
  instance.finish();
  if (instance.rank() > 0) return;
  Contents contents = contents_of(instance, path, saving);
  write_safetensors(path, std::move(contents.tensors), contents.metadata);
  // Weights that came from the file which this one replaced are now in no whole file, unless this is one.
  for (const halograd_stored_tensor& tensor : instance.tensors()) {
    Instance::Origin& origin = instance.origin(tensor);
    if (saving != 0 && origin.is_base && os::is_same_file(origin.file, path)) origin.is_base = false;
  }
}

} // namespace halograd::runtime
