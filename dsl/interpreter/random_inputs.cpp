#include "dsl/interpreter/random_inputs.h"

#include <algorithm>
#include <cmath>

#include "halograd/interpreter.h"

namespace halograd {

std::int64_t id_limit(const ir::EntryPoint& entry, const ir::NodePtr& input) {
  const auto is_unique = [](const ir::NodePtr& node) { return node->kind == ir::Node::Kind::Unique; };
  const auto depends = [&](const std::vector<ir::NodePtr>& nodes) { return std::ranges::count(nodes, input) > 0; };
  std::int64_t limit = INT64_MAX;
  for (const ir::Check& check : entry.checks) {
    if (!check.position || check.limit->is_leaf() || !depends(ir::topological_order({check.position}))) continue;
    // A limit from a unique's count or capacity does not bound the ids that went into the unique.
    const bool is_on_unique = std::ranges::any_of(ir::topological_order({check.limit}), is_unique) ||
                              std::ranges::any_of(ir::operands(*check.position), is_unique);
    if (!is_on_unique) limit = std::min(limit, ir::as_integer(check.limit->body).value_or(1));
  }
  return limit != INT64_MAX ? limit : 0;
}

void fill_at_random(const ir::EntryPoint& entry, const ir::NodePtr& input, std::span<std::byte> bytes,
                    std::mt19937_64& random) {
  constexpr std::size_t longest_piece = 1 << 14;
  const bool is_real = input->type == f32;
  const std::int64_t ids = is_real || input->type == boolean ? 0 : id_limit(entry, input);
  const std::int64_t limit = ids > 0 ? ids : input->type == u8 ? 256 : 2;
  std::uniform_real_distribution<double> draw(is_real ? 0.01 : 0, is_real ? 0.99 : static_cast<double>(limit));
  for (auto next = bytes.begin(); next != bytes.end();) {
    std::vector<double> piece(std::min<std::size_t>(longest_piece, (bytes.end() - next) / size_of(input->type)));
    std::ranges::generate(piece, [&] { return is_real ? draw(random) : std::floor(draw(random)); });
    next = std::ranges::copy(Array::of(input->type, piece).bytes(), next).out;
  }
}

} // namespace halograd
