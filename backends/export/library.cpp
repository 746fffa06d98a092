#include "backends/export/library.h"

#include <algorithm>

#include <fmt/core.h>

#include "backends/export/c_text.h"
#include "backends/link/toolchain.h"
#include "backends/runtime/first_values.h"
#include "halograd/error.h"
#include "support/files.h"

#include <fstream>

namespace halograd::backend {

namespace fs = std::filesystem;

namespace {

/// A running app has the file mapped, so writing into it would change or crash that app. It is read-only to stop that,
/// and a new one takes its name in one move.
void write_mapped(WeightsFile& weights, const fs::path& path) {
  std::string start(runtime::weights_file_heading.find(' '), '\0');
  if (std::ifstream old(path);
      old.read(start.data(), std::ssize(start)) && !runtime::weights_file_heading.starts_with(start))
    throw Error(fmt::format(
        "{}: halograd did not write this file, and will not replace it; give the library another folder or name",
        path.string()));
  std::error_code ignored; // writing reports what matters, and some file systems have no modes
  fs::permissions(path, fs::perms::owner_write, fs::perm_options::add, ignored);
  weights.write(path);
  fs::permissions(path, fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write,
                  fs::perm_options::remove, ignored);
}

/// The object file of a step's tables, which hold a GPU's code too. The arguments are those of `table_source`.
Code compile_tables(const std::vector<ProgramTable>& tables, const std::string& identifier, const WeightsFile& weights,
                    const fs::path& weights_path, bool embeds_weights, const fs::path& work) {
  const fs::path source = work / (identifier + "_table.c");
  const fs::path object = work / (identifier + "_table.o");
  write_file(source, table_source(tables, identifier, weights, weights_path, embeds_weights, work));
  run_tool(Tool::C, tables.front().target(),
           {"-c", "-O1", "-fPIC", "-I", installation() / "include", source, "-o", object});
  return {.object = object};
}

/// A step and the app around it often have one name, so the folder may hold a header that its user wrote.
void check_replaceable(const fs::path& header) {
  if (!fs::is_regular_file(header) || fs::is_empty(header) || is_generated_header(read_file(header))) return;
  throw Error(fmt::format("{}: halograd did not write this file, and will not replace it; give the library another "
                          "folder or name",
                          header.string()));
}

void sort_by_demands(std::vector<Variant>& variants) {
  std::ranges::stable_sort(variants, std::greater(), [](const Variant& v) { return v.target.features.size(); });
  for (std::size_t i = 0; variants.size() > 1 && i < variants.size(); ++i) {
    const Target& target = variants[i].target;
    if (target.gpu || !target.halide.starts_with("x86"))
      throw Error(
          fmt::format("a library holds several targets only if all are x86 processors, and {} is none", target.halide));
    if (i > 0 && target.features == variants[i - 1].target.features)
      throw Error(fmt::format("{} and {} need the same instructions, so one of them would never run",
                              variants[i - 1].target.halide, target.halide));
  }
}

} // namespace

void write_loadable(const Plan& plan, const std::vector<Schedule>& schedules, const Target& target,
                    const fs::path& file) {
  std::vector<Code> code = compile_kernels(plan, schedules, target);
  const TemporaryFolder work;
  std::vector<ProgramTable> tables = {{plan, code, target}};
  if (target.gpu) tables.emplace_back(plan, code, target, ProgramTable::FindStage(), ProgramTable::Launches::Apart);
  const Code table = compile_tables(tables, "step", WeightsFile(tables), {}, false, work.path());
  if (target.gpu) code.clear();
  code.push_back(table);
  link_shared(code, target, file);
}

Library write_library(std::vector<Variant> variants, const fs::path& folder, const std::string& name,
                      Threading threading, WeightsPlace place) {
  sort_by_demands(variants);
  const std::string identifier = Identifiers().add(name.empty() ? variants.front().plan.name : name);
  if (!name.empty() && identifier != name)
    throw Error(fmt::format("the library's name '{}' is not a lower-case C identifier; try '{}'", name, identifier));
  check_replaceable(folder / (identifier + ".h"));
  std::error_code error;
  fs::create_directories(folder / "halograd", error);
  if (error) throw Error(fmt::format("{}: cannot make this folder: {}", folder.string(), error.message()));

  const TemporaryFolder work;
  const fs::path archive = work.path() / "library.a";
  write_file(archive, read_file(runtime_archive(variants.front().target, threading)));
  Library library{};
  std::vector<ProgramTable> tables;
  std::vector<std::string> add = {"rsD", archive}; // without dates, so that equal inputs give equal bytes
  for (const auto& [plan, schedules, target] : variants) {
    const std::vector<Code> code = prepare_kernels(plan, schedules, target);
    for (std::size_t i = 0; !target.gpu && i < code.size(); ++i) add.push_back(code[i].object);
    const ProgramTable& table = tables.emplace_back(plan, code, target);
    library.arena_bytes = std::max(library.arena_bytes, table.program().arena_bytes);
    library.memory_bytes = std::max(library.memory_bytes, table.memory_bytes());
  }
  constexpr std::int64_t most_embedded = 64 << 20;
  WeightsFile first_values(tables);
  const bool embeds =
      place == WeightsPlace::Library || (place == WeightsPlace::BySize && first_values.size() <= most_embedded);
  const fs::path weights = embeds ? fs::path() : folder / (identifier + ".weights");
  const fs::path written = embeds ? work.path() / "weights" : fs::absolute(weights).lexically_normal();
  write_mapped(first_values, written);
  add.push_back(compile_tables(tables, identifier, first_values, written, embeds, work.path()).object);
  run_tool(Tool::Archiver, variants.front().target, add);

  const auto deliver = [&](const fs::path& relative, const std::string& bytes) {
    write_file(library.files.emplace_back(folder / relative), bytes);
  };
  deliver(fmt::format("lib{}.a", identifier), read_file(archive));
  deliver(identifier + ".h", header_source(tables.front().program(), identifier, threading));
  std::vector<fs::path> headers = {"halograd/runtime.h", "halograd/runtime.hpp"};
  if (variants.front().plan.ranks > 1) headers.emplace_back("halograd/mpi.h");
  for (const fs::path& header : headers) deliver(header, read_file(installation() / "include" / header));
  if (!embeds) library.files.push_back(library.weights_file = weights);
  return library;
}

} // namespace halograd::backend
