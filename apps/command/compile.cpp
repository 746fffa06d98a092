#include <sstream>

#include "apps/command/commands.h"
#include "backends/export/library.h"
#include "backends/link/launches.h"
#include "support/files.h"

namespace halograd::command {
namespace {

struct CompileOptions : SessionOptions {
  std::string output;
  std::string name;
  bool device_code = false;
  bool shared = false;
  bool project = false;
  std::string weights_place = "auto";
};

void write_device_code(const backend::Variant& variant, const std::filesystem::path& folder,
                       backend::Library& library) {
  make_folder(folder);
  const auto write = [&](const std::string& name, const backend::Code& code) {
    write_file(library.files.emplace_back(folder / (name + object_extension(variant.target))), *code.source);
  };
  const std::vector<backend::Code> code =
      launched_code(variant.plan, prepare_kernels(variant.plan, variant.schedules, variant.target), variant.target);
  for (std::size_t i = 0; i < code.size(); ++i)
    write(i + 1 < code.size() ? fmt::format("kernel{}", i) : "checks", code[i]);
}

/// A generated header with the name of a system header would be included in its place, even by other system headers.
void warn_if_it_hides(const std::filesystem::path& header) {
  const std::filesystem::path hidden = "/usr/include" / header.filename();
  if (std::error_code error; std::filesystem::exists(hidden, error) && !std::filesystem::equivalent(header, hidden))
    warn("{} hides {} from an app; give the library another name", header.string(), hidden.string());
}

void compile(const CompileOptions& options, Result& result) {
  if (options.strict && options.machine.schedules.empty()) throw Error("--strict needs a file name after --schedules");
  std::vector<backend::Variant> variants;
  std::map<Origin, std::int64_t> counts;
  std::size_t kernels = 0;
  std::int64_t mismatches = 0;
  MachineOptions one = options.machine;
  for (std::istringstream targets(options.machine.target + ","); std::getline(targets, one.target, ',');) {
    Session session(options, options.step.paths.front(), resolve_machine(one));
    if (options.device_code && !session.machine.target.gpu) throw Error("--ptx needs --target cuda or opencl");
    if (options.machine.target == "host" && options.machine.hardware.empty() && !session.machine.target.runs_here) {
      session.complain_of_schedules(
          fmt::format("{} is for another machine: {}", options.machine.schedules, session.machine.target.obstacle));
    }
    session.take_weights_as_first_values();
    session.make_plan();
    const ChosenSchedules chosen = session.choose_schedules();
    variants.push_back({session.plan, chosen.schedules, session.machine.shipped_target()});
    for (const Origin origin : chosen.origins) ++counts[origin];
    kernels += chosen.schedules.size();
    mismatches += chosen.mismatches;
  }
  backend::Library library =
      write_library(variants, options.output,
                    {.name = options.name,
                     .threading = threading_of(options.machine),
                     .weights = options.weights_place == "auto"   ? backend::WeightsPlace::BySize
                                : options.weights_place == "file" ? backend::WeightsPlace::File
                                                                  : backend::WeightsPlace::Library,
                     .is_shared = options.shared,
                     .is_project = options.project});
  warn_if_it_hides(library.header);
  for (const std::filesystem::path& file : library.outdated)
    warn("{} is an earlier form of this library, and no longer fits its header; delete it", file.string());
  if (options.machine.schedules.empty() && options.machine.database != default_database &&
      !std::filesystem::exists(options.machine.database))
    warn("there is no {}, so the kernels have their default schedules", options.machine.database);
  if (options.device_code)
    write_device_code(variants.front(), std::filesystem::path(options.output) / "kernels", library);
  result.json = {{"files", library.files},
                 {"arena_bytes", library.arena_bytes},
                 {"memory_bytes", library.memory_bytes},
                 {"kernels", kernels},
                 {"tuned", counts[Origin::Tuned]},
                 {"predicted", counts[Origin::Predicted]},
                 {"from_file", counts[Origin::File]},
                 {"mismatches", mismatches}};
  result.line("{} and {}: {} kernels, {} of them {}{}; arena {}, memory in all {}", library.files[0].string(),
              library.header.filename().string(), kernels, counts[Origin::Tuned] + counts[Origin::File],
              options.machine.schedules.empty() ? "tuned" : "from " + options.machine.schedules,
              counts[Origin::Predicted] > 0 ? fmt::format(" and {} chosen by the cost model", counts[Origin::Predicted])
                                            : "",
              size_text(library.arena_bytes), size_text(library.memory_bytes));
  if (!library.weights_file.empty())
    result.line("{}: the weights; ship this file beside the app", library.weights_file.string());
  const backend::Target& target = variants.front().target;
  if (!options.machine.hardware.empty() && !target.gpu) result.line("compiled for {}", target.halide);
  if (target.gpu && target.processor != backend::any_gpu) result.line("scheduled for {}", target.processor);
}

} // namespace

void declare_compile(Flags& flags) {
  CompileOptions& options = flags.runs(compile);
  options.machine.is_for_shipping = options.machine.takes_any_system = true;
  add_step_flags(flags, options);
  flags.output("-o,--output", options.output, "The folder to write into")->required();
  flags.text("--name", options.name, "The library's name [the step's]");
  add_weight_flags(flags, options.weights);
  flags
      .text("--weights-in", options.weights_place,
            "Where the first weights go: the library, or the file NAME.weights [that if they are over 64 MiB]")
      ->check(CLI::IsMember({"auto", "library", "file"}));
  flags.flag("--ptx,--device-code", options.device_code, "Also write each kernel's PTX or OpenCL C, into kernels/");
  flags.flag("--strict", options.strict, "Fail where the file of schedules would give a warning")->needs("--schedules");
  flags.flag("--shared", options.shared, "Make a shared library, which any language can load");
  flags.flag("--project", options.project, "For Linux: write a CMake project, as for the other systems");
  add_single_threaded(flags, options.machine)->excludes("--threads");
  add_own_threads(flags, options.machine);
  add_ranks(flags, options.step);
}

} // namespace halograd::command
