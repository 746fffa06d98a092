#include <sstream>

#include "apps/command/chosen_schedules.h"
#include "apps/command/console.h"
#include "backends/library/library.h"
#include "halograd/files.h"

namespace halograd::command {
namespace {

void write_device_code(const backend::Variant& variant, const std::filesystem::path& folder,
                       backend::Library& library) {
  make_folder(folder);
  const auto write = [&](const std::string& name, const backend::Code& code) {
    write_file(library.files.emplace_back(folder / (name + object_extension(variant.target))), *code.source);
  };
  const std::vector<backend::Code> code = compile_kernels(variant.plan, variant.schedules, variant.target);
  for (std::size_t i = 0; i < code.size(); ++i) write(fmt::format("kernel{}", i), code[i]);
  write("checks", compile_checks(variant.target));
}

/// Where the kernels' schedules come from.
struct Counts {
  std::int64_t kernels = 0;
  std::int64_t tuned = 0;
  std::int64_t predicted = 0;
  std::int64_t from_file = 0;
  std::int64_t mismatches = 0;

  void add(const ChosenSchedules& chosen) {
    kernels += std::ssize(chosen.schedules);
    tuned += std::ranges::count(chosen.origins, ChosenSchedules::Origin::Tuned);
    predicted += std::ranges::count(chosen.origins, ChosenSchedules::Origin::Predicted);
    from_file += std::ranges::count(chosen.origins, ChosenSchedules::Origin::File);
    mismatches += chosen.mismatches;
  }
};

/// The system's headers include one another by such names, and would find ours first.
void warn_if_it_hides(const std::filesystem::path& header) {
  const std::filesystem::path hidden = "/usr/include" / header.filename();
  if (std::error_code error; std::filesystem::exists(hidden, error) && !std::filesystem::equivalent(header, hidden))
    fmt::print(stderr, "warning: {} hides {} from an app; give the library another name\n", header.string(),
               hidden.string());
}

} // namespace

void compile(const Options& options, Result& result) {
  if (options.strict && options.schedules.empty()) throw Error("--strict needs a file name after --schedules");
  std::vector<backend::Variant> variants;
  Counts counts;
  Options own = options;
  for (std::istringstream targets(options.target + ","); std::getline(targets, own.target, ',');) {
    Session session(own, options.steps.front());
    if (options.device_code && !session.target.gpu) throw Error("--ptx needs --target cuda or opencl");
    if (options.target == "host" && options.hardware.empty() && !session.target.runs_here) {
      complain_of_schedules(options,
                            fmt::format("{} is for another machine: {}", options.schedules, session.target.obstacle));
    }
    session.make_plan();
    const ChosenSchedules chosen = choose_schedules(session);
    variants.push_back({session.plan, chosen.schedules, session.target});
    counts.add(chosen);
  }
  backend::Library library =
      write_library(variants, options.output, options.name,
                    options.single_threaded ? backend::Threading::None : backend::Threading::OneTbb);
  warn_if_it_hides(library.files[1]);
  if (options.schedules.empty() && options.database != Options().database && !std::filesystem::exists(options.database))
    fmt::print(stderr, "warning: there is no {}, so the kernels have their default schedules\n", options.database);
  if (options.device_code)
    write_device_code(variants.front(), std::filesystem::path(options.output) / "kernels", library);
  result.json = {{"files", library.files},
                 {"arena_bytes", library.arena_bytes},
                 {"memory_bytes", library.memory_bytes},
                 {"kernels", counts.kernels},
                 {"tuned", counts.tuned},
                 {"predicted", counts.predicted},
                 {"from_file", counts.from_file},
                 {"mismatches", counts.mismatches}};
  result.line("{} and {}: {} kernels, {} of them {}{}; arena {}, memory in all {}", library.files[0].string(),
              library.files[1].filename().string(), counts.kernels, counts.tuned + counts.from_file,
              options.schedules.empty() ? "tuned" : "from " + options.schedules,
              counts.predicted > 0 ? fmt::format(" and {} chosen by the cost model", counts.predicted) : "",
              size_text(static_cast<double>(library.arena_bytes)),
              size_text(static_cast<double>(library.memory_bytes)));
  const backend::Target& target = variants.front().target;
  if (target.gpu && target.processor != backend::any_gpu) result.line("scheduled for {}", target.processor);
}

} // namespace halograd::command
