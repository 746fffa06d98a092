#include "backends/runtime/first_values.h"

#include "backends/runtime/checkpoint/tensor_stream.h"

#include "backends/runtime/system/system.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

namespace halograd::runtime {
namespace {

std::string found_path(const halograd_program& program) {
  const std::string written = program.first_values.path;
  std::vector<std::string> paths;
  for (const std::string& file : os::own_files(&program))
    paths.push_back(os::folder_of(file) + written.substr(written.rfind('/') + 1));
  paths.push_back(written);
  paths.erase(std::unique(paths.begin(), paths.end()), paths.end());
  std::string tried;
  for (const std::string& path : paths) {
    if (os::identity_of(path)) return path;
    tried += (tried.empty() ? (paths.size() > 1 ? "neither in " : "not in ") : " nor in ") + path;
  }
  throw RuntimeError(HALOGRAD_BAD_FILE,
                     "the library's weights are " + tried +
                         "; ship that file beside the program, or set halograd_options::weights_file");
}

/// Instances share one mapping of a file, so that its pages count once.
std::shared_ptr<const Pages> shared_mapping(const std::string& path) {
  static std::mutex mutex;
  static std::map<std::optional<os::FileIdentity>, std::weak_ptr<const Pages>> mapped;
  const std::lock_guard lock(mutex);
  std::erase_if(mapped, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const Pages>& known = mapped[os::identity_of(path)]; // mapping it reports any failure
  std::shared_ptr<const Pages> pages = known.lock();
  if (!pages) known = pages = std::make_shared<const Pages>(path);
  return pages;
}

/// It looks only at the two ends, so that starting takes no longer for a larger file.
void check_file(const Pages& file, const halograd_program& program, const std::string& path) {
  const auto fail = [&](const std::string& cause) { throw RuntimeError(HALOGRAD_BAD_FILE, path + ": " + cause); };
  const halograd_first_values& wanted = program.first_values;
  const std::string_view bytes(reinterpret_cast<const char*>(file.data()), file.size());
  if (!weights_file_heading.starts_with(bytes.substr(0, weights_file_heading.size())))
    fail("this is not a weights file that halograd compile wrote");
  const std::string other = "from another build than the library '" + std::string(program.name) + "'";
  if (std::ssize(bytes) < wanted.bytes) {
    fail("the file is truncated, or " + other + ": it has " + std::to_string(bytes.size()) + " of " +
         std::to_string(wanted.bytes) + " bytes");
  }
  if (std::memcmp(bytes.data() + bytes.size() - sizeof wanted.digest, &wanted.digest, sizeof wanted.digest) != 0)
    fail("the file is " + other);
}

} // namespace

FrozenBlock FrozenBlock::allocated(std::int64_t bytes) {
  const auto pages = std::make_shared<const Pages>(bytes, Pages::Fit::Tight);
  return {pages->data(), pages, true};
}

FirstValues::FirstValues(const halograd_program& program, const char* path)
    : program_(program), start_(static_cast<const std::byte*>(program.first_values.embedded)) {
  if (program.first_values.path == nullptr) return;
  const std::string chosen = path != nullptr ? path : found_path(program);
  file_ = shared_mapping(chosen);
  check_file(*file_, program, chosen);
  start_ = file_->data();
}

void FirstValues::read(const halograd_stored_tensor& tensor, std::int64_t offset, std::span<std::byte> out) const {
  const halograd_first_values& source = program_.first_values;
  if (source.read != nullptr)
    return source.read(source.context, static_cast<int>(&tensor - program_.tensors), offset, std::ssize(out),
                       out.data());
  const std::byte* const from = start_ + tensor.data_offset + offset;
  std::memcpy(out.data(), from, out.size());
  if (file_) file_->forget(from, out.size());
}

FrozenBlock FirstValues::frozen_block() const {
  if (program_.frozen_bytes == 0) return {};
  // Kernels take all buffers as void*, and none writes to this block.
  if (start_ != nullptr) return {const_cast<std::byte*>(start_) + program_.first_values.frozen_offset, file_};
  FrozenBlock block = FrozenBlock::allocated(program_.frozen_bytes);
  for (const halograd_stored_tensor& tensor : tensors_and_parts(program_)) {
    if (tensor.place.block != HALOGRAD_IN_FROZEN) continue;
    for_each_piece(tensor.info, [&](std::int64_t first, std::int64_t count, std::span<std::byte> piece) {
      read(tensor, first * size_of(tensor.info.type), piece);
      lay_out(tensor, first, count, piece.data(), block.data + tensor.place.offset);
    });
  }
  return block;
}

} // namespace halograd::runtime
