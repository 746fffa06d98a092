#include "apps/command/held_out.h"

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
  const std::regex shape(R"(\s*([a-z]+)\s+(\d+)\s+over\s+(\d+)\s*)");
  for_each_line(read_text(path), [&](std::string_view text, std::size_t number) {
    const std::string line(text.substr(0, text.find('#')));
    std::smatch parts;
    if (line.size() <= longest && std::regex_match(line, blank)) return;
    if (line.size() > longest || !std::regex_match(line, parts, shape))
      throw Error(fmt::format("{}: line {} is not a shape such as 'matmul 8192 over 784'", path, number));
    shapes.insert(parts.format("$1 $2 over $3"));
  });
}

} // namespace

std::set<std::string> held_out_shapes(const std::vector<std::string>& paths, const std::set<std::string>& targets) {
  std::set<std::string> shapes;
  for (const std::string& path : paths) {
    if (path.ends_with(".txt")) {
      add_listed(path, shapes);
    } else if (path.ends_with(".jsonl") || path.ends_with(".jsonl.gz")) {
      for (const cost::Pool& pool : tuning::load_records({path}, cost::Timings::Optional)) shapes.insert(pool.shape);
    } else {
      const ir::Program program = load_source({}, path, Purpose::Either).made.step.program();
      for (const std::string& target : targets) {
        for (const backend::Kernel& kernel : backend::make_plan(program, backend::make_target(target)).kernels)
          shapes.insert(tuning::shape_of(kernel));
      }
    }
  }
  return shapes;
}

} // namespace halograd::command
