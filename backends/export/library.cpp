#include "backends/export/library.h"

#include <algorithm>
#include <fstream>
#include <regex>

#include <fmt/format.h>

#include "backends/export/c_text.h"
#include "backends/export/data_object.h"
#include "backends/export/folder.h"
#include "backends/link/toolchain.h"
#include "backends/runtime/first_values.h"
#include "backends/target/platform.h"
#include "halograd/error.h"
#include "support/files.h"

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

/// Adds the object of a table's literals, if it has any.
void add_literals(const TableSource& table, const std::string& name, const Target& target, const fs::path& work,
                  std::vector<std::string>& objects) {
  if (!table.literals.empty())
    write_data_object(objects.emplace_back(work / (name + "_literals.o")), literals_symbol(name), table.literals,
                      target);
}

fs::path compile_table(const std::string& text, const std::string& name, const Target& target, const fs::path& work) {
  const fs::path source = work / (name + "_table.c");
  fs::path object = work / (name + "_table.o");
  write_file(source, text);
  run_tool(Tool::C, target, {"-c", "-O1", "-fPIC", "-I", installation() / "include", source, "-o", object});
  return object;
}

/// The functions that a shared library exports.
std::vector<std::string> exports_of(const Interface& interface) {
  std::vector<std::string> names = interface.functions;
  const std::string header = read_file(installation() / "include/halograd/runtime.h");
  const std::regex declaration(R"(\n\w[\w *]* (halograd_\w+)\()");
  for (std::sregex_iterator found(header.begin(), header.end(), declaration), end; found != end; ++found)
    names.push_back((*found)[1]);
  return names;
}

/// The files of a library before they are put together.
struct Parts {
  const LibraryOptions& options;
  const Target& target;
  const fs::path& work;
  std::vector<std::string> objects; ///< kernels and data
  std::string source;               ///< tables and typed functions, in C
  std::vector<std::string> exports; ///< empty unless it is shared
};
using Deliver = std::function<void(const fs::path& relative, std::string_view bytes)>;

void deliver_archive(const Parts& parts, const Deliver& deliver) {
  const auto& [options, target, work, objects, source, exports] = parts;
  const fs::path archive = work / "library.a";
  write_file(archive, read_file(runtime_archive(target, options.threading)));
  std::vector<std::string> add = {"rsD", archive}; // without dates, so that equal inputs give equal bytes
  add.insert(add.end(), objects.begin(), objects.end());
  add.push_back(compile_table(source, options.name, target, work));
  run_tool(Tool::Archiver, target, add);
  const std::string file = fmt::format("lib{}.{}", options.name, options.is_shared ? "so" : "a");
  if (!options.is_shared) return deliver(file, read_file(archive));

  write_file(work / "exports",
             fmt::format("{{ global: {}_program; {}; local: *; }};\n", options.name, fmt::join(exports, "; ")));
  std::vector<std::string> link = {"-shared",     "-o",
                                   work / file,   "-Wl,-soname," + file,
                                   "-Wl,-z,defs", "-Wl,--as-needed",
                                   "-Xlinker",    "--version-script",
                                   "-Xlinker",    work / "exports"};
  for (const std::string& name : exports) link.push_back("-Wl,-u," + name);
  link.insert(link.end(), {archive, "-pthread", "-ldl"});
  if (threading_for(target, options.threading) == Threading::OneTbb) link.emplace_back("-ltbb");
  run_tool(Tool::Cxx, target, link);
  deliver(file, read_file(work / file));
}

void deliver_project(const Parts& parts, const Deliver& deliver) {
  const auto& [options, target, work, objects, source, exports] = parts;
  archive_objects(objects, target, work / "kernels.a");
  const fs::path included = installation() / "share/halograd/project";
  deliver("CMakeLists.txt", read_file(included / "CMakeLists.txt"));
  deliver("halograd/project.cmake", read_file(included / "project.cmake"));
  deliver("halograd/runtime.cpp", runtime_source(target));
  deliver(options.name + "_table.c", source);
  const char* const archive = system_of(target.halide) == System::Windows ? "{}_kernels.lib" : "lib{}_kernels.a";
  deliver(fmt::format(fmt::runtime(archive), options.name), read_file(work / "kernels.a"));
  deliver(options.name + "_library.cmake",
          fmt::format("# /* The step {0}, compiled by halograd. Do not edit. */\n"
                      "halograd_add_compiled({0} \"${{CMAKE_CURRENT_LIST_DIR}}\" {1}{2}{3})\n",
                      options.name, target.halide, options.is_shared ? "\n  EXPORTS " : "", fmt::join(exports, " ")));
}

void check_fits(const Library& library, const WeightsFile& weights, const ProgramTable& table) {
  // The module's memory holds the weights file too, of which the frozen block is counted already.
  constexpr std::int64_t most = std::int64_t{2} << 30;
  if (const std::int64_t bytes = library.memory_bytes + weights.size() - table.program().frozen_bytes;
      system_of(table.target().halide) == System::Web && bytes >= most) {
    throw Error(fmt::format("the step needs {} MB, and a library for WebAssembly has less than 2 GiB; try --max-memory "
                            "or --frozen-type",
                            bytes / 1'000'000));
  }
}

void sort_by_demands(std::vector<Variant>& variants) {
  std::ranges::stable_sort(variants, std::greater(), [](const Variant& v) { return v.target.features.size(); });
  for (std::size_t i = 0; variants.size() > 1 && i < variants.size(); ++i) {
    const Target& target = variants[i].target;
    if (target.gpu || !target.halide.starts_with("x86"))
      throw Error(
          fmt::format("a library holds several targets only if all are x86 processors, and {} is none", target.halide));
    if (system_of(target.halide) != system_of(variants[0].target.halide))
      throw Error(fmt::format("{} and {} are for different systems", variants[0].target.halide, target.halide));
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
  const TableSource table = table_source(tables, "step", WeightsFile(tables), {}, false);
  std::vector<std::string> objects = {compile_table(table.text, "step", target, work.path())};
  add_literals(table, "step", target, work.path(), objects);
  if (target.gpu) code.clear();
  for (const std::string& object : objects) code.push_back({.digest = object, .object = object});
  link_shared(code, target, file);
}

Library write_library(std::vector<Variant> variants, const fs::path& folder, LibraryOptions options) {
  sort_by_demands(variants);
  const Target& target = variants.front().target;
  const std::string name = Identifiers().add(options.name.empty() ? variants.front().plan.name : options.name);
  if (!options.name.empty() && name != options.name)
    throw Error(fmt::format("the library's name '{}' is not a lower-case C identifier; try '{}'", options.name, name));
  options.name = name;
  options.is_project |= system_of(target.halide) != System::Linux;
  if (options.is_project && target.gpu) throw Error("--project is only for a CPU's code");
  check_folder(folder, options, target);
  std::error_code error;
  fs::create_directories(folder / "halograd", error);
  if (error) throw Error(fmt::format("{}: cannot make this folder: {}", folder.string(), error.message()));

  const TemporaryFolder work;
  Parts parts{options, target, work.path()};
  Library library{};
  std::vector<ProgramTable> tables;
  for (Variant& variant : variants) {
    // A project's runtime has threads in any case, since other steps may share it.
    variant.plan.is_bounded |= options.is_project && options.threading == Threading::None;
    const std::vector<Code> code = prepare_kernels(variant.plan, variant.schedules, variant.target);
    for (std::size_t i = 0; !target.gpu && i < code.size(); ++i) parts.objects.push_back(code[i].object);
    const ProgramTable& table = tables.emplace_back(variant.plan, code, variant.target);
    library.arena_bytes = std::max(library.arena_bytes, table.program().arena_bytes);
    library.memory_bytes = std::max(library.memory_bytes, table.memory_bytes());
  }
  constexpr std::int64_t most_embedded = 64 << 20;
  WeightsFile first_values(tables);
  check_fits(library, first_values, tables.front());
  const bool embeds = options.weights == WeightsPlace::Library ||
                      (options.weights == WeightsPlace::BySize && first_values.size() <= most_embedded);
  const fs::path weights = embeds ? fs::path() : folder / (name + ".weights");
  const fs::path written = embeds ? work.path() / "weights" : fs::absolute(weights).lexically_normal();
  write_mapped(first_values, written);
  if (embeds) {
    const runtime::Pages bytes(written);
    write_data_object(parts.objects.emplace_back(work.path() / (name + "_weights.o")), weights_symbol(name),
                      as_text(std::span(bytes.data(), bytes.size())), target);
  }
  // A project runs on another machine, and may be committed, so it holds no path of this one.
  const TableSource table =
      table_source(tables, name, first_values, options.is_project ? written.filename() : written, embeds);
  add_literals(table, name, target, work.path(), parts.objects);
  const Interface interface = interface_of(tables.front().program(), target, options);
  parts.source = table.text + interface.definitions;
  if (options.is_shared) parts.exports = exports_of(interface);

  const Deliver deliver = [&](const fs::path& relative, std::string_view bytes) {
    const fs::path& file = library.files.emplace_back(folder / relative);
    // The runtime keeps its date, so that a new step does not make an app's build compile it again.
    const bool stays = relative.has_parent_path() && fs::is_regular_file(file) && read_file(file) == bytes;
    if (!stays) write_file(file, bytes);
  };
  (options.is_project ? deliver_project : deliver_archive)(parts, deliver);
  deliver(name + ".h", interface.header);
  library.header = library.files.back();
  std::vector<fs::path> headers = {"halograd/runtime.h", "halograd/runtime.hpp"};
  if (options.is_project) headers.emplace_back("halograd/program_table.h");
  if (variants.front().plan.ranks > 1) headers.emplace_back("halograd/mpi.h");
  for (const fs::path& header : headers) deliver(header, read_file(installation() / "include" / header));
  if (!embeds) library.files.push_back(library.weights_file = weights);
  library.outdated = other_forms(folder, name, library.files);
  return library;
}

} // namespace halograd::backend
