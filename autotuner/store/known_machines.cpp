#include "autotuner/store/database.h"

namespace halograd::tuning {

void ensure_machine(Database& database, const backend::Target& target) {
  if (!cost::number_in(database.machine().value_or(cost::Fields()), "gflops"))
    database.describe_machine(probe_hardware(target));
}

Hardware as_filed_in(const std::filesystem::path& database, Hardware hardware) {
  backend::Target& target = hardware.target;
  if (target.at_hand) return hardware;
  if (const std::optional<cost::Fields> known = Database(database, target, Database::Mode::Read).machine())
    target.processor = distinct_processor(target.processor, hardware.fields, *known);
  return hardware;
}

std::optional<Hardware> remembered_gpu(const std::filesystem::path& database, const backend::Target& target) {
  if (target.processor != backend::any_gpu) return std::nullopt;
  const auto newest = Database(database, target, Database::Mode::Read).newest_machine();
  if (!newest) return std::nullopt;
  return Hardware{filed_target(target.halide, target.threads, newest->first, newest->second), newest->second};
}

} // namespace halograd::tuning
