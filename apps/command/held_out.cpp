#include "apps/command/held_out.h"

#include <CLI/CLI.hpp>
#include <regex>

#include "apps/command/console.h"
#include "apps/command/source.h"
#include "autotuner/store/description.h"
#include "autotuner/store/record_files.h"
#include "support/files.h"
#include "support/text_file.h"

namespace halograd::command {
namespace {

void add_listed(const std::string& path, std::set<std::string>& shapes) {
  constexpr std::size_t longest = 200;
  const std::regex blank(R"(\s*)");
  const std::regex shape(
      R"(\s*(matmul|convolution|attention|pooling|reduction|map|scalar|lookup|bag|scatter|patch|unique))"
      R"(\s+(\d+)\s+over\s+(\d+)\s*)");
  const std::regex subject(R"(\s*plan\s+([0-9a-f]{32})\s*)");
  for_each_line(read_text(path), [&](std::string_view text, std::size_t number) {
    const std::string line(text.substr(0, text.find('#')));
    std::smatch parts;
    if (line.size() <= longest && std::regex_match(line, blank)) return;
    if (line.size() <= longest && std::regex_match(line, parts, shape))
      shapes.insert(parts.format("$1 $2 over $3"));
    else if (line.size() <= longest && std::regex_match(line, parts, subject))
      shapes.insert(tuning::shape_of_subject(parts.str(1)));
    else
      throw Error(fmt::format(
          "{}: line {} is not a shape such as 'matmul 8192 over 784', or 'plan' and a subject's digest", path, number));
  });
}

} // namespace

std::set<std::string> held_out_shapes(const std::vector<std::string>& paths, const std::set<std::string>& targets) {
  std::set<std::string> shapes;
  for (const std::string& path : paths) {
    const std::string name = CLI::detail::to_lower(path);
    if (name.ends_with(".txt")) {
      add_listed(path, shapes);
    } else if (name.ends_with(".jsonl") || name.ends_with(".jsonl.gz")) {
      for (const cost::Pool& pool : tuning::load_records({path}, cost::Timings::Optional)) shapes.insert(pool.shape);
    } else {
      const ir::Program program = load_source({}, path, Purpose::Either).made.step.program();
      for (const std::string& target : targets) {
        const backend::Plan plan = backend::make_plan(program, backend::make_target(target));
        for (const backend::Kernel& kernel : plan.kernels) shapes.insert(tuning::shape_of(kernel));
        for (const backend::PlanDecision& decision : plan.decisions)
          shapes.insert(tuning::shape_of_subject(decision.subject.digest));
      }
    }
  }
  return shapes;
}

} // namespace halograd::command
