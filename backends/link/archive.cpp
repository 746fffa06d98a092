#include <Halide.h>

#include "backends/link/compile.h"
#include "halograd/error.h"
#include "support/process.h"

namespace halograd::backend {

void archive_objects(const std::vector<std::string>& objects, const Target& target,
                     const std::filesystem::path& archive) try {
  const TemporaryFolder one_folder; // as Halide demands
  std::vector<std::string> members;
  for (const std::filesystem::path object : objects) {
    const std::filesystem::path link = one_folder.path() / object.filename();
    if (exists(link)) continue;
    create_symlink(absolute(object), link);
    members.push_back(link);
  }
  Halide::create_static_library(members, Halide::Target(target.halide), archive);
} catch (const Halide::Error& error) {
  throw Error(archive.string() + ": cannot write: " + error.what());
}

} // namespace halograd::backend
