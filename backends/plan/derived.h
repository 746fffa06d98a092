#pragma once

#include "halograd/ir/program.h"

#include <map>

namespace halograd::backend {

/// The entry point that `make_plan` adds for derived tensors. No step can have this name.
inline constexpr std::string_view derive_entry = "\tderive";

/// Takes work on frozen weights alone, such as Winograd's transform of a filter or a batch norm's scale, out of a
/// program's calls. Its results become variables, which the runtime computes again only when a frozen weight changes.
class DerivedTensors {
public:
  /// Tensors of more than `largest` elements are not kept.
  DerivedTensors(const ir::Program& program, std::int64_t largest)
      : frozen_(program.frozen_variables()), largest_(largest) {}

  const std::set<const ir::Variable*>& frozen() const { return frozen_; }

  /// Only tensors that the entry point would store anyway are kept, so its maps must have been inlined.
  ir::EntryPoint hoist(const ir::EntryPoint& entry);
  /// The entry point that computes those which `readers` use. It has no updates if there are none.
  ir::EntryPoint entry_for(const std::vector<const ir::EntryPoint*>& readers) const;

private:
  /// The one node that stands for this computation in all entry points.
  ir::NodePtr shared(ir::Node node);
  bool is_worth_keeping(const ir::NodePtr& node) const;
  ir::NodePtr read_of(const ir::NodePtr& node);

  std::set<const ir::Variable*> frozen_;
  std::int64_t largest_;
  std::map<const ir::Variable*, ir::NodePtr> leaves_;
  ir::ExprMap<std::vector<ir::NodePtr>> by_body_;
  ir::NodeMap<ir::VariablePtr> variables_;
  std::vector<ir::EntryPoint::Update> updates_;
};

} // namespace halograd::backend
