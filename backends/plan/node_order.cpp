#include "backends/plan/node_order.h"

#include "backends/plan/units.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

class NodeOrder {
public:
  explicit NodeOrder(const PlannedLoops& loops) : loops_(loops), units_(loops), is_late_(units_.size()) {
    for (const Blocks& blocks : loops.blocks) {
      std::vector<int> members;
      for (const auto& [node, member] : blocks.members) members.push_back(units_.number_of(*node));
      units_.unite(members);
    }
    depths_ = units_.depths();
    put_off_maps();
  }

  std::vector<PlacedNode> run() {
    std::vector<int> heads; // the first node of a unit stands for it
    std::map<int, std::vector<int>> members;
    for (int i = 0; i < units_.size(); ++i) {
      const int unit = units_.unit_of(i);
      if (!units_.node(i)->is_leaf() && !members.contains(unit)) heads.push_back(i);
      if (unit >= 0) members[unit].push_back(i);
    }
    std::ranges::stable_sort(heads, {}, [&](int i) { return depths_[i]; });
    for (const int head : heads) {
      if (units_.unit_of(head) >= 0)
        add_unit(members.at(units_.unit_of(head)));
      else
        placed_.push_back({units_.node(head), is_late_[head] ? -depths_[head] : 0});
    }
    return std::move(placed_);
  }

private:
  /// Whether a map is large, and keeps little else alive while it waits.
  bool can_wait(int number) const {
    constexpr std::int64_t fewest_elements = 1 << 15;
    const ir::Node& node = *units_.node(number);
    if (!node.is_map() || units_.unit_of(number) >= 0 || units_.readers(number).empty()) return false;
    std::int64_t held = 0;
    for (const int operand : units_.operands(number))
      held += units_.node(operand)->variable || is_late_[operand] ? 0 : element_count(units_.node(operand)->shape);
    return node.label == recomputed_label || element_count(node.shape) >= std::max(fewest_elements, 4 * held);
  }

  void put_off_maps() {
    const std::vector<int> order = units_.order();
    for (const int number : order) is_late_[number] = can_wait(number);
    for (auto number = order.rbegin(); number != order.rend(); ++number) {
      if (!is_late_[*number]) continue;
      int due = INT32_MAX;
      for (const int reader : units_.readers(*number)) {
        // A map may be the epilogue of a reduction, which this one must then precede.
        const bool may_be_epilogue = units_.node(reader)->is_map() && units_.unit_of(reader) < 0 && !is_late_[reader];
        due = std::min(due, depths_[reader] - (may_be_epilogue ? heavy_step : 1));
      }
      is_late_[*number] = due > depths_[*number] + heavy_step;
      if (is_late_[*number]) depths_[*number] = due;
    }
  }

  /// Each stretch of nodes in one loop, or between two, is ordered by itself.
  void add_unit(const std::vector<int>& members) {
    std::map<int, int> depths;
    for (const int member : members) {
      int deepest = 0;
      for (const int operand : units_.operands(member))
        deepest = std::max(deepest, depths.contains(operand) ? depths.at(operand) : 0);
      depths[member] = deepest + step_of(*units_.node(member));
    }
    const auto loop_of = [&](int member) { return loops_.loop_of(*units_.node(member)); };
    for (auto begin = members.begin(); begin != members.end();) {
      const auto end =
          std::find_if(begin, members.end(), [&](int member) { return loop_of(member) != loop_of(*begin); });
      std::vector<int> stretch(std::exchange(begin, end), end);
      std::ranges::stable_sort(stretch, {}, [&](int member) { return depths.at(member); });
      ++contexts_;
      for (const int member : stretch) placed_.push_back({units_.node(member), contexts_});
    }
  }

  const PlannedLoops& loops_;
  Units units_;
  std::vector<int> depths_;
  std::vector<bool> is_late_;
  std::vector<PlacedNode> placed_;
  int contexts_ = 0;
};

} // namespace

std::vector<PlacedNode> placing_order(const PlannedLoops& loops) { return NodeOrder(loops).run(); }

} // namespace halograd::backend
