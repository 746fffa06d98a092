#include <set>

#include <fmt/format.h>
#include <oneapi/tbb/parallel_for.h>

#include "backends/export/library.h"
#include "backends/link/cache.h"
#include "backends/link/toolchain.h"
#include "backends/target/platform.h"
#include "halograd/error.h"
#include "support/digest.h"
#include "support/files.h"

namespace halograd::backend {
namespace {

namespace fs = std::filesystem;

fs::path source_root() { return installation() / "share/halograd/source"; }

std::set<fs::path> files_under(const fs::path& folder) {
  std::set<fs::path> files;
  for (const auto& item : fs::recursive_directory_iterator(folder, fs::directory_options::follow_directory_symlink)) {
    if (item.is_regular_file()) files.insert(item.path());
  }
  return files;
}

/// Returns the objects of a folder's sources.
std::vector<std::string> compile_folder(const char* folder, const std::set<fs::path>& left_out, const Target& target,
                                        const fs::path& work) {
  std::vector<fs::path> sources;
  for (const fs::path& file : files_under(source_root() / folder)) {
    if (file.extension() == ".cpp" && !left_out.contains(file.filename())) sources.push_back(file);
  }
  std::vector<std::string> objects(sources.size());
  tbb::parallel_for(std::size_t{0}, sources.size(), [&](std::size_t i) {
    objects[i] = work / (sources[i].filename().string() + ".o");
    run_tool(Tool::Cxx, target,
             {"-std=c++20", "-O2", "-fPIC", "-I", source_root(), "-I", installation() / "include", "-c", sources[i],
              "-o", objects[i]});
  });
  return objects;
}

/// The runtime's files that are alternatives to the ones for these threads and this system.
std::set<fs::path> alternatives_to(Threading threading, System system) {
  std::set<fs::path> names = {"workers_tbb.cpp", "workers_own.cpp", "workers_none.cpp"};
  names.erase(threading == Threading::OneTbb ? "workers_tbb.cpp"
              : threading == Threading::Own  ? "workers_own.cpp"
                                             : "workers_none.cpp");
  names.insert(system == System::Windows ? "posix.cpp" : "windows.cpp");
  return names;
}

/// Appends a file, with each shipped header in place of its first #include.
void append_with_headers(const fs::path& file, std::set<fs::path>& seen, std::string& text) {
  if (!seen.insert(file).second) return;
  text += fmt::format("// ---- {}\n", file.lexically_relative(source_root()).string());
  for_each_line(read_file(file), [&](std::string_view line, std::size_t) {
    const bool includes = line.starts_with("#include ");
    const std::string_view name = includes ? line.substr(10, line.find_first_of("\">", 10) - 10) : "";
    if (includes && fs::is_regular_file(source_root() / name))
      append_with_headers(source_root() / name, seen, text);
    else if (line != "#pragma once")
      text.append(line) += '\n';
  });
}

} // namespace

// GPU code uses no threads, but an app links one runtime, and a CPU library in the same app needs the threaded one.
Threading threading_for(const Target& target, Threading threading) {
  return threading == Threading::OneTbb && target.gpu && is_foreign(target) ? Threading::None : threading;
}

std::string runtime_source(const Target& target) {
  const std::set<fs::path> left_out = alternatives_to(Threading::Own, system_of(target.halide));
  std::string text = "// halograd's runtime in one file, with nlohmann/json and xxHash under their own licences.\n";
  std::set<fs::path> seen;
  // The system's files come last, so that the macros of its headers reach nothing else.
  for (const char* const part : {"", "/checkpoint", "/host", "/system"}) {
    const fs::path folder = source_root() / (std::string("backends/runtime") + part);
    for (const fs::path& file : files_under(folder)) {
      if (file.parent_path() == folder && file.extension() == ".cpp" && !left_out.contains(file.filename()))
        append_with_headers(file, seen, text);
    }
  }
  return text;
}

fs::path runtime_archive(const Target& target, Threading threading) {
  threading = threading_for(target, threading);
  if (!is_foreign(target)) {
    return installation() / (threading == Threading::OneTbb ? "lib/libhalograd_runtime.a"
                             : threading == Threading::Own  ? "lib/libhalograd_runtime_own_threads.a"
                                                            : "lib/libhalograd_runtime_single_threaded.a");
  }
  std::set<fs::path> left_out = alternatives_to(threading, System::Linux);
  left_out.insert("device.cpp");
  if (!target.gpu || target.is_cuda()) left_out.insert("opencl.cpp"); // only this file needs OpenCL's headers
  std::string inputs =
      fmt::format("{}\n{}", fmt::join(tool_for(Tool::Cxx, target), " "), run_tool(Tool::Cxx, target, {"--version"}));
  for (const fs::path& folder : {source_root(), installation() / "include/halograd"}) {
    for (const fs::path& file : files_under(folder))
      inputs += left_out.contains(file.filename()) ? "" : read_file(file);
  }
  // A parallel build asks for one archive for each of its libraries.
  const FileLock lock(cache_folder() / "runtime.lock");
  fs::path archive = cached_file(digest(inputs) + ".a", [&] {
    const TemporaryFolder work;
    std::vector<std::string> arguments = compile_folder("backends/runtime", left_out, target, work.path());
    arguments.insert(arguments.begin(), {"rcsD", work.path() / "runtime.a"});
    run_tool(Tool::Archiver, target, arguments);
    return read_file(work.path() / "runtime.a");
  });
  trim_cache();
  return archive;
}

void write_runner(const Target& target, Threading threading, const fs::path& file) {
  if (system_of(target.halide) != System::Linux)
    throw Error(fmt::format("a runner needs Linux, and {} is for another system", target.halide));
  const fs::path runtime = runtime_archive(target, threading);
  const TemporaryFolder work;
  std::vector<std::string> arguments = compile_folder("autotuner/measure/runner", {}, target, work.path());
  arguments.insert(arguments.end(), {runtime, "-s", "-pthread", "-ldl", "-o", work.path() / "runner"});
  if (threading_for(target, threading) == Threading::OneTbb) arguments.emplace_back("-ltbb");
  run_tool(Tool::Cxx, target, arguments);
  write_file(file, read_file(work.path() / "runner"));
  fs::permissions(file, fs::status(work.path() / "runner").permissions());
}

} // namespace halograd::backend
