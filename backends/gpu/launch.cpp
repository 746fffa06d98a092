#include "backends/gpu/launch.h"

#include <fmt/format.h>

#include "backends/codegen/arithmetic.h"
#include "backends/gpu/forms.h"
#include "backends/gpu/instructions.h"
#include "backends/kernel/parts.h"
#include "halograd/error.h"

namespace halograd::backend::gpu {
namespace {

/// The launch's own values of the variables that each stage has for its blocks and its shared memory.
constexpr const char* grid_block_name = "grid_block";
constexpr const char* chip_start_name = "chip_start";

void for_each_member(const SharedLaunch& launch, const std::function<void(const Member&)>& visit) {
  for (const Chain& chain : launch.chains) std::ranges::for_each(chain, visit);
  std::ranges::for_each(launch.tail, visit);
}

/// Where a stage's buffer is in the launch.
struct Binding {
  std::string name;
  HExpr start; ///< in bytes, if it is in shared memory
  HExpr value; ///< if it is a loop's counter
};

class Binder : public hl::IRMutator {
public:
  explicit Binder(std::map<std::string, Binding> bindings) : bindings_(std::move(bindings)) {}

private:
  using hl::IRMutator::visit;

  HExpr placed(const Binding& to, const HExpr& index, const Halide::Type& type) {
    HExpr own = mutate(index);
    if (!to.start.defined()) return own;
    const HExpr start = to.start >> std::countr_zero<unsigned>(type.bytes());
    const auto* const run = own.as<hl::Ramp>();
    return run != nullptr ? ramp(run->base + start, run->lanes) : own + start;
  }

  HExpr visit(const hl::Load* op) override {
    const auto found = bindings_.find(op->name);
    if (found == bindings_.end()) return hl::IRMutator::visit(op);
    if (found->second.value.defined()) return found->second.value;
    return hl::Load::make(op->type, found->second.name, placed(found->second, op->index, op->type), {}, {},
                          op->predicate, op->alignment);
  }

  Stmt visit(const hl::Store* op) override {
    const auto found = bindings_.find(op->name);
    if (found == bindings_.end()) return hl::IRMutator::visit(op);
    return hl::Store::make(found->second.name, mutate(op->value), placed(found->second, op->index, op->value.type()),
                           {}, op->predicate, op->alignment);
  }

  HExpr visit(const hl::Variable* op) override {
    const auto found = bindings_.find(op->name);
    return found != bindings_.end() ? hl::Variable::make(op->type, found->second.name) : op;
  }

  std::map<std::string, Binding> bindings_;
};

class LaunchBuilder {
public:
  LaunchBuilder(const SharedLaunch& launch, const std::vector<Storage>& storage, const Target& target)
      : launch_(launch), storage_(storage), target_(target),
        parameters_(launch, storage), stage_{.blocks = 0,
                                             .threads = launch.threads,
                                             .shared_bytes = 0,
                                             .buffers = parameters_.buffers} {}

  std::unique_ptr<Lowered> build() {
    std::vector<Stmt> parts;
    for (const Chain& chain : launch_.chains) {
      const HExpr own = int32_variable(grid_block_name) - int32(stage_.blocks);
      const HExpr is_own = launch_.chains.size() > 1 ? own >= 0 && own < int32(blocks_of(chain)) : hl::const_true();
      parts.push_back(when(is_own, hl::LetStmt::make(block_name, own, in_order(chain))));
      stage_.blocks += blocks_of(chain);
    }
    if (!launch_.tail.empty()) parts.push_back(tail());
    for (int i = 0; i < std::ssize(stage_.buffers) && stage_.passes_data && target_.is_cuda(); ++i) {
      if (stage_.buffers[i].written && stage_.buffers[i].read) parts.insert(parts.begin(), publish(buffer_name(i)));
    }
    stage_.body = hl::LetStmt::make(grid_block_name, int32_variable(block_name), sequence(parts));
    if (stage_.shared_bytes + chip_bytes_ > 0) {
      stage_.body =
          hl::LetStmt::make(shared_start_name, int32_variable(chip_start_name) + int32(chip_bytes_ / 16), stage_.body);
      stage_.body = hl::LetStmt::make(chip_start_name, int32_variable(shared_start_name), stage_.body);
    }
    stage_.shared_bytes += chip_bytes_;
    return lowered_stages({stage_}, stage_.buffers.size(), exact_, target_);
  }

private:
  /// `kernel` is the one that uses the storage as this buffer. It is changed to match.
  Binding binding(int storage, Kernel& kernel, int buffer) {
    if (counters_.contains(storage)) return {.value = counters_.at(storage)};
    const std::optional<std::int64_t> offset = storage_[storage].chip_offset;
    if (!offset)
      return {
          buffer_name(static_cast<int>(std::ranges::find(parameters_.storage, storage) - parameters_.storage.begin()))};
    if (!put_on_chip(kernel, buffer))
      throw InternalError("a tensor in shared memory is not cut into its group's parts");
    const std::int64_t size = size_of(kernel.buffers[buffer].type);
    chip_bytes_ = std::max(chip_bytes_, ir::ceil_div(*offset + kernel.buffers[buffer].elements * size, 16) * 16);
    HExpr start = int32_variable(chip_start_name) * 16 + int32(*offset);
    const auto access = std::ranges::find(kernel.accesses, buffer, &Kernel::Access::buffer);
    for (int axis = 0; axis < kernel.spatial && access != kernel.accesses.end(); ++axis) {
      if (kernel.axes[axis].part > 0) start -= int32_variable(origin_name(axis)) * int32(access->strides[axis] * size);
    }
    return {shared_name, start};
  }

  Stmt stage_of(const Member& member) {
    Kernel kernel = member.piece->kernel;
    std::map<std::string, Binding> bindings;
    for (int i = 0; i < std::ssize(member.storage); ++i) {
      if (member.storage[i] >= 0) bindings[buffer_name(i)] = binding(member.storage[i], kernel, i);
    }
    const Stage own = stages_of(*member.piece, kernel, target_).front();
    stage_.shared_bytes = std::max(stage_.shared_bytes, own.shared_bytes);
    stage_.writes_status |= own.writes_status;
    stage_.registers = std::max(stage_.registers, own.registers);
    if (kernel.precision != Precision::F32 || own.resident > 1)
      stage_.resident = has_resident_ ? std::min(stage_.resident, own.resident) : own.resident;
    has_resident_ |= kernel.precision != Precision::F32 || own.resident > 1;
    exact_ += kernel.text();
    return Binder(std::move(bindings)).mutate(own.body);
  }

  Stmt loop_of(std::span<const Member> members) {
    const auto& [piece, storage, loop, action] = members.front();
    HExpr turns = int32(loop.turns);
    if (storage.size() > 1) {
      Kernel reader{.buffers = {{i32, 1}}};
      const HExpr count =
          Binder({{buffer_name(0), binding(storage[1], reader, 0)}}).mutate(load(i32, buffer_name(0), 0));
      turns = Halide::clamp(count, 0, int32(loop.turns / loop.scale)) * int32(loop.scale);
    }
    return loops_.with(turns, [&, &storage = storage, &loop = loop](const HExpr& all) {
      return loops_.over({0, all}, [&](const HExpr& turn) {
        counters_[storage[0]] = loop.is_reversed ? all - 1 - turn : turn;
        const Stmt body = in_order(members.subspan(1));
        stage_.passes_data = true;
        // If addresses seemed the same in every turn, those of all the kernels would be kept in registers.
        const HExpr hidden = turn & as_int(hl::Variable::make(Halide::UInt(32), opaque_zero));
        return hl::LetStmt::make(thread_name, int32_variable(thread_name) + hidden, sequence({body, full_barrier()}));
      });
    });
  }

  Stmt in_order(std::span<const Member> members) {
    std::vector<Stmt> steps;
    for (std::size_t i = 0; i < members.size(); i += 1 + members[i].loop.body) {
      if (i > 0) steps.push_back(full_barrier());
      stage_.passes_data |= i > 0;
      steps.push_back(members[i].piece != nullptr ? stage_of(members[i])
                                                  : loop_of(members.subspan(i, 1 + members[i].loop.body)));
    }
    return sequence(steps);
  }

  Stmt tail() {
    stage_.passes_data = true;
    const Stmt body = in_order(launch_.tail);
    if (stage_.blocks == 1) return sequence({full_barrier(), body});
    const Array is_last{shared_name, i32, int32_variable(chip_start_name) * 4 + int32(chip_bytes_ / 4)};
    chip_bytes_ += 16;
    stage_.writes_status = true;
    const HExpr counter = int32_variable(number_name) + int32(runtime::status_words);
    return sequence(
        {full_barrier(),
         when(int32_variable(thread_name) == 0, is_last.set(0, arrives_last(status_name, counter, stage_.blocks))),
         full_barrier(), when(is_last[0] != 0, body)});
  }

  const SharedLaunch& launch_;
  const std::vector<Storage>& storage_;
  const Target& target_;
  Parameters parameters_;
  Stage stage_;
  Names names_{"launch"};
  Loops loops_{names_};
  std::map<int, HExpr> counters_; ///< of the loops, by their storage
  std::int64_t chip_bytes_ = 0;   ///< the stages' own shared memory comes after these
  bool has_resident_ = false;
  std::string exact_;
};

} // namespace

std::int64_t blocks_of(const Chain& chain) {
  double most = 1;
  for (const Member& member : chain) most = std::max(most, member.piece != nullptr ? member.piece->estimate.blocks : 1);
  return static_cast<std::int64_t>(most);
}

Parameters::Parameters(const SharedLaunch& launch, const std::vector<Storage>& all) {
  std::set<int> counters;
  for_each_member(launch, [&](const Member& member) {
    if (member.piece == nullptr) counters.insert(member.storage[0]);
    for (std::size_t i = 0; i < member.storage.size(); ++i) {
      const int used = member.storage[i];
      if (used < 0 || counters.contains(used) || all[used].chip_offset) continue;
      const Kernel::Buffer own =
          member.piece != nullptr ? member.piece->kernel.buffers[i] : Kernel::Buffer{i32, 1, true};
      const auto number = static_cast<std::size_t>(std::ranges::find(storage, used) - storage.begin());
      if (number == storage.size()) {
        storage.push_back(used);
        buffers.push_back(own);
      }
      buffers[number].read |= own.read;
      buffers[number].written |= own.written;
    }
  });
}

std::string signature_of(const SharedLaunch& launch, const std::vector<Storage>& storage) {
  std::string text = fmt::format("{} {}", launch.threads, launch.tail.size());
  for (const Chain& chain : launch.chains) text += fmt::format(" {}", chain.size());
  std::map<int, std::size_t> numbers;
  for_each_member(launch, [&](const Member& member) {
    text += fmt::format("\n{} {} {} {} {}:", fmt::ptr(member.piece), member.loop.body, member.loop.turns,
                        member.loop.scale, member.loop.is_reversed);
    for (const int used : member.storage) {
      if (used >= 0)
        text += fmt::format(" {}@{}", numbers.emplace(used, numbers.size()).first->second,
                            storage[used].chip_offset.value_or(-1));
    }
  });
  return text;
}

std::unique_ptr<Lowered> lower(const SharedLaunch& launch, const std::vector<Storage>& storage,
                               const Target& target) try {
  return LaunchBuilder(launch, storage, target).build();
} catch (const Halide::Error& error) {
  throw InternalError(fmt::format("joining kernels in one launch failed: {}", error.what()));
}

} // namespace halograd::backend::gpu
