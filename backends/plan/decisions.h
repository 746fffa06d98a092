#pragma once

// The planner's decisions. Each is about a subgraph and is filed by that subgraph's digest, so equal layers share it,
// in one step and between steps.

#include <map>
#include <set>

#include "backends/schedule/schedule.h"
#include "halograd/ir/node.h"

namespace halograd::backend {

/// What a decision is about.
struct Subject {
  std::string digest;
  std::string description; ///< for people, such as "blocks of 9x256x256"
  double work = 0;         ///< in rough cycles. In a plan's decisions, that of all the equal subgraphs
  std::string kind;        ///< such as "blocks of"
  Traits traits;           ///< its sizes, for the cost model
};

/// Names these nodes by their formulas and shapes, and by the shapes of what they read. `kind` starts the description,
/// and the first node's shape ends it.
Subject subject_of(std::string_view kind, const std::vector<ir::NodePtr>& nodes);

struct PlanDecision {
  Subject subject;
  Choice choice;
  std::int64_t value;
  std::set<std::string> entries; ///< those that have the subject; an empty name stands for all

  bool concerns(const std::string& entry) const { return entries.contains(entry) || entries.contains(""); }
};

/// Answers with a legal value of the choice. An empty one takes the preferred values.
using PlanChooser = std::function<std::int64_t(const Subject&, const Choice&)>;

/// Values of decisions, by their subjects' digests.
using PlanSchedules = std::map<std::string, Schedule>;
/// Replaces the decision of that name, or adds it.
void set_decision(Schedule& schedule, const Decision& decision);
/// Takes the values in `stored` where they are legal, and the preferred ones elsewhere.
PlanChooser replay_plan(PlanSchedules stored);

/// Puts each question to a chooser once, and keeps the answers.
class PlanDecider {
public:
  explicit PlanDecider(PlanChooser choose) : choose_(std::move(choose)) {}

  /// `choice.values` need not be sorted, or hold the preferred one.
  std::int64_t ask(const Subject& subject, Choice choice);
  /// The other answer is always legal, and the search tries it if it is `plausible`.
  bool ask_flag(const Subject& subject, const std::string& name, bool preferred, bool plausible = true);

  /// The entry point that the next questions are about, or an empty name for all.
  void enter(const std::string& entry) { entry_ = entry; }
  /// In the order in which they were first asked.
  const std::vector<PlanDecision>& decisions() const { return decisions_; }

private:
  PlanChooser choose_;
  std::string entry_;
  std::vector<PlanDecision> decisions_;
  std::map<std::pair<std::string, std::string>, std::size_t> numbers_; ///< of the decisions, by subject and name
};

} // namespace halograd::backend
