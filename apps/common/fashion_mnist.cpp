#include "apps/common/fashion_mnist.h"

#include <algorithm>
#include <array>
#include <memory>

#include <zlib.h>

namespace fashion_mnist {
namespace {

namespace fs = std::filesystem;

/// Unpacking tools write the name in either of two ways, and may or may not drop the .gz.
fs::path find_file(const fs::path& folder, const std::string& stem, const std::string& kind) {
  for (const char* separator : {"-", "."}) {
    for (const char* ending : {".gz", ""}) {
      fs::path path = folder / std::string(stem).append(separator).append(kind).append(ending);
      if (fs::is_regular_file(path)) return path;
    }
  }
  throw std::runtime_error((folder / (stem + "-" + kind + ".gz")).string() + ": no such file");
}

/// The bytes of an IDX file whose items have these extents.
std::vector<std::uint8_t> read_idx(const fs::path& path, const std::vector<std::uint32_t>& item) {
  const auto fail = [&](const std::string& cause) { throw std::runtime_error(path.string() + ": " + cause); };
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose); // reads plain files too
  if (!file) fail("cannot read it");
  const auto read = [&](std::uint8_t* out, unsigned size) {
    if (gzread(file.get(), out, size) != static_cast<int>(size)) fail("the file is truncated or damaged");
  };
  const auto word = [&] {
    std::array<std::uint8_t, 4> bytes{};
    read(bytes.data(), bytes.size());
    return std::uint32_t{bytes[0]} << 24 | std::uint32_t{bytes[1]} << 16 | std::uint32_t{bytes[2]} << 8 | bytes[3];
  };
  if (word() != 0x0801 + item.size())
    fail("this is not an IDX file of bytes with " + std::to_string(item.size() + 1) + " axes");
  std::size_t total = word();
  if (total == 0) fail("it has no examples");
  for (const std::uint32_t extent : item) {
    if (word() != extent) fail("its images are not 28 by 28");
    total *= extent;
  }
  // In pieces, so that a wrong count in the header cannot ask for more memory than the file fills.
  std::vector<std::uint8_t> values;
  while (values.size() < total) {
    const std::size_t piece = std::min<std::size_t>(total - values.size(), 1 << 20);
    values.resize(values.size() + piece);
    read(&values[values.size() - piece], piece);
  }
  return values;
}

} // namespace

Examples load(const fs::path& folder, const std::string& part) {
  const fs::path labels = find_file(folder, part + "-labels", "idx1-ubyte");
  Examples examples{read_idx(find_file(folder, part + "-images", "idx3-ubyte"), {28, 28}), read_idx(labels, {})};
  if (examples.images.size() != examples.labels.size() * pixels) {
    throw std::runtime_error(labels.string() + ": it has " + std::to_string(examples.labels.size()) + " labels for " +
                             std::to_string(examples.images.size() / pixels) + " images");
  }
  return examples;
}

} // namespace fashion_mnist
