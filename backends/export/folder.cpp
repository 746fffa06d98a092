#include "backends/export/folder.h"

#include <algorithm>
#include <regex>

#include <fmt/core.h>

#include "halograd/error.h"
#include "support/files.h"

namespace halograd::backend {
namespace {

namespace fs = std::filesystem;

/// A step and the app around it often have one name, so the folder may hold a file of that name that its user wrote.
void check_replaceable(const fs::path& file) {
  if (!fs::is_regular_file(file) || fs::is_empty(file) || is_generated(read_file(file))) return;
  throw Error(fmt::format("{}: halograd did not write this file, and will not replace it; give the library another "
                          "folder or name",
                          file.string()));
}

/// The steps of a folder share its runtime and its toolchain.
void check_neighbours(const fs::path& folder, const std::string& name, const Target& target) {
  const std::regex call(R"(halograd_add_compiled\((\w+) \S+ (\w+-\w+-\w+))");
  std::error_code none;
  for (const fs::directory_entry& file : fs::directory_iterator(folder, none)) {
    const std::string text = file.path().string().ends_with("_library.cmake") ? read_file(file) : "";
    if (std::smatch found;
        std::regex_search(text, found, call) && found[1] != name && !target.halide.starts_with(found.str(2))) {
      throw Error(fmt::format("{} has the library {} for {}; give one for {} another folder", folder.string(),
                              found.str(1), found.str(2), target.halide));
    }
  }
}

} // namespace

void check_folder(const fs::path& folder, const LibraryOptions& options, const Target& target) {
  const std::string& name = options.name;
  check_replaceable(folder / (name + ".h"));
  if (!options.is_project) return;
  for (const std::string& file : {std::string("CMakeLists.txt"), name + "_table.c", name + "_library.cmake"})
    check_replaceable(folder / file);
  check_neighbours(folder, name, target);
}

std::vector<fs::path> other_forms(const fs::path& folder, const std::string& name,
                                  const std::vector<fs::path>& written) {
  std::vector<fs::path> files = {folder / ("lib" + name + ".a"), folder / ("lib" + name + ".so"),
                                 folder / (name + "_library.cmake")};
  std::erase_if(files,
                [&](const fs::path& file) { return !fs::exists(file) || std::ranges::count(written, file) > 0; });
  return files;
}

} // namespace halograd::backend
