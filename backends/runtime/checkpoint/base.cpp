#include "backends/runtime/checkpoint/base.h"

#include "backends/runtime/checkpoint/json.h"
#include "backends/runtime/system/system.h"
#include "support/running_digest.h"

namespace halograd::runtime {

std::uint64_t digest_of(const Instance& instance, const halograd_stored_tensor& tensor) {
  std::uint64_t& known = instance.origin(tensor).digest;
  if (known != 0) return known;
  // A base is known by its values before any coding, so that adapters move between frozen types.
  const halograd_first_values& source = instance.program().first_values;
  const bool takes_source = tensor.coding != HALOGRAD_PLAIN && instance.origin(tensor).is_base &&
                            source.read != nullptr && tensor.data_bytes == byte_count(tensor.info);
  RunningDigest digest;
  TensorStream stream(instance.engine(), tensor);
  for_each_piece(tensor.info, [&](std::int64_t first, std::int64_t count, std::span<std::byte> piece) {
    if (takes_source)
      source.read(source.context, static_cast<int>(&tensor - instance.program().tensors),
                  first * size_of(tensor.info.type), std::ssize(piece), piece.data());
    else
      stream.read(first, count, piece.data());
    digest.add(piece.data(), piece.size());
  });
  return known = digest.number();
}

Base Base::of(const Instance& instance, const std::string& path) {
  Base base{instance.base_name};
  for (const halograd_stored_tensor& tensor : instance.tensors()) {
    const Instance::Origin& origin = instance.origin(tensor);
    if (origin.is_base && !os::is_same_file(origin.file, path))
      base.digests[tensor.info.name] = hexadecimal(digest_of(instance, tensor));
  }
  return base;
}

Base Base::from_note(const std::string& note, const std::string& path) try {
  const StrictJson fields = parse_json(note, 2);
  return {fields.at("name"), fields.at("digests")};
} catch (const StrictJson::exception&) {
  throw RuntimeError(HALOGRAD_BAD_FILE, path + ": its note on the base that it was saved over is damaged");
}

std::string Base::to_note() const { return json_text({{"name", name}, {"digests", digests}}); }

std::string Base::description() const {
  RunningDigest all;
  for (const auto& [tensor, digest] : digests) all.add(digest.data(), digest.size());
  return "'" + name + "' (digest " + hexadecimal(all.number()) + ")";
}

} // namespace halograd::runtime
