#pragma once

#include "backends/link/compile.h"
#include "backends/plan/arena.h"

namespace halograd::backend {

/// Gives everything in a plan its place in memory, as the tables that the runtime reads. The commands use the
/// tables directly, and the library writer prints them as C. The plan must outlive them.
class ProgramTable {
public:
  using FindStage = std::function<halograd_stage(const std::string& symbol)>;

  /// On a GPU, kernels share launches unless each must be seen by itself. Then no code may be pending.
  enum class Launches : std::uint8_t { Shared, Apart };

  /// Without `find_stage`, the stages' addresses are left null.
  ProgramTable(const Plan& plan, const std::vector<Code>& code, const Target& target, const FindStage& find_stage = {},
               Launches launches = Launches::Shared);

  const halograd_program& program() const { return program_; }
  const Target& target() const { return target_; }
  /// All that an instance needs on the target's threads, with the constants in the library.
  std::int64_t memory_bytes() const;
  /// For each of the runtime's actions, the number of the plan's that it comes from. On a GPU they must be apart.
  const std::vector<int>& origins(int entry) const { return origins_.at(entry); }
  const std::vector<ir::VariablePtr>& literals() const { return literals_; }
  /// The variable of each of the program's tensors and parts.
  const std::vector<ir::VariablePtr>& stored() const { return *stored_; }

private:
  void add_variables(const Plan& plan);
  void add_narrow_parameters(const Plan& plan, std::vector<halograd_stored_tensor>& tensors);
  halograd_entry add_entry(const EntryPlan& plan, const std::vector<Kernel>& kernels, const std::vector<Code>& code,
                           const FindStage& find_stage);
  void set_stage(halograd_action& action, const Code& code, const Code::Stage& stage, const FindStage& find_stage);
  halograd_tensor_info describe(const std::string& name, DType type, const Shape& shape);
  /// Keeps a list alive as long as the table.
  template <class T> const T* keep(std::vector<T> items) {
    const auto kept = std::make_shared<const std::vector<T>>(std::move(items));
    kept_.push_back(kept);
    return kept->data();
  }
  const char* keep(const std::string& text) {
    return keep(std::vector<char>(text.c_str(), text.c_str() + text.size() + 1));
  }

  Target target_;
  halograd_program program_{};
  std::int64_t alignment_;
  std::int64_t kernel_scratch_ = 0; ///< what stages use of a thread's scratch; local tensors follow
  std::optional<Code> checks_;      ///< for a GPU
  std::map<const ir::Variable*, halograd_place> places_;
  std::vector<ir::VariablePtr> literals_;
  std::shared_ptr<std::vector<ir::VariablePtr>> stored_ = std::make_shared<std::vector<ir::VariablePtr>>();
  std::vector<std::vector<int>> origins_;
  std::vector<std::shared_ptr<const void>> kept_;
};

enum class Home : std::uint8_t { Arena, Scratch };

/// The blocks that one entry point keeps in `home`: first its storage, then each action's partial results. Blocks that
/// live in the other home are listed with no bytes.
std::vector<Lifetime> lifetimes(const EntryPlan& plan, const std::vector<Kernel>& kernels,
                                const std::vector<Code>& code, Home home = Home::Arena);

/// The runtime's action at which an entry point first runs a kernel.
int first_stage_of(const EntryPlan& plan, const std::vector<int>& origins, int kernel);

} // namespace halograd::backend
