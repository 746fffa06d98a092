#include "backends/gpu/block.h"

#include "backends/codegen/arithmetic.h"
#include "backends/runtime/device/device.h"

namespace halograd::backend::gpu {
namespace {

/// In a fusion group, the number of the block whose work this one is doing.
constexpr const char* turn_name = "turn";

Stmt barrier_for(int memories) {
  return hl::Evaluate::make(
      hl::Call::make(Halide::Int(32), hl::Call::gpu_thread_barrier, {int32(memories)}, hl::Call::Intrinsic));
}

HExpr like(const HExpr& x, std::int64_t value) { return hl::make_const(x.type(), value); }

} // namespace

std::vector<HExpr> get_vector(const Array& array, Emitter& code, const HExpr& at, int lanes) {
  const Halide::Type type = halide_type(array.type);
  // Halide keeps only vectors of 16 bytes in one piece, so a shorter one is loaded as an integer.
  const int bits = type.bits() * lanes;
  const HExpr all =
      code.bind(bits == 128 ? hl::Load::make(type.with_lanes(lanes), array.name, ramp(array.place(at), lanes), {}, {},
                                             hl::const_true(lanes), {lanes, 0})
                            : hl::Load::make(Halide::UInt(bits), array.name, quotient(array.place(at), lanes), {}, {},
                                             hl::const_true(), {}));
  std::vector<HExpr> values(lanes);
  for (int lane = 0; lane < lanes; ++lane) {
    values[lane] = code.bind(
        bits == 128 ? hl::Shuffle::make_extract_element(all, lane)
                    : Halide::reinterpret(type, Halide::cast(Halide::UInt(type.bits()),
                                                             all >> like(all, lane * std::int64_t{type.bits()}))));
  }
  return values;
}

Stmt set_vector(const Array& array, const HExpr& at, const std::vector<HExpr>& values) {
  const Halide::Type type = halide_type(array.type);
  const int lanes = static_cast<int>(values.size());
  if (type.bits() * lanes == 128)
    return hl::Store::make(array.name, hl::Shuffle::make_concat(values), ramp(array.place(at), lanes), {},
                           hl::const_true(lanes), {lanes, 0});
  HExpr all = hl::make_zero(Halide::UInt(type.bits() * lanes));
  for (int lane = 0; lane < lanes; ++lane)
    all = all | Halide::cast(all.type(), Halide::reinterpret(Halide::UInt(type.bits()), values[lane]))
                    << like(all, lane * std::int64_t{type.bits()});
  return hl::Store::make(array.name, all, quotient(array.place(at), lanes), {}, hl::const_true(), {});
}

HExpr quotient(const HExpr& x, std::int64_t divisor) {
  if (const auto known = hl::as_const_int(x)) return like(x, *known / divisor);
  const HExpr bits = Halide::cast(x.type().with_code(Halide::Type::UInt), x);
  return divisor == 1 ? x : Halide::cast(x.type(), bits / like(bits, divisor));
}

HExpr remainder(const HExpr& x, std::int64_t divisor) {
  if (divisor == 1) return like(x, 0);
  if (const auto known = hl::as_const_int(x)) return like(x, *known % divisor);
  return (divisor & (divisor - 1)) == 0 ? x & like(x, divisor - 1) : x - quotient(x, divisor) * like(x, divisor);
}

HExpr both(const HExpr& a, const HExpr& b) { return hl::is_const_one(a) ? b : hl::is_const_one(b) ? a : a && b; }

Stmt when(const HExpr& condition, const Stmt& body) {
  return hl::is_const_one(condition) ? body : hl::IfThenElse::make(condition, body);
}

Stmt barrier() { return barrier_for(hl::CodeGen_GPU_Dev::Shared); }
Stmt full_barrier() { return barrier_for(hl::CodeGen_GPU_Dev::Shared | hl::CodeGen_GPU_Dev::Device); }

Block::Block(const Kernel& kernel, std::int64_t blocks, int threads)
    : kernel_(kernel), blocks_(blocks), threads_(threads) {}

HExpr Block::thread() const { return threads_ == 1 ? int32(0) : int32_variable(thread_name); }
HExpr Block::number() const {
  return blocks_ == 1 ? int32(0) : int32_variable(kernel_.threads > 0 ? turn_name : block_name);
}

HExpr Block::has_live_part() const {
  HExpr live = hl::const_true();
  for (int axis = 0; axis < kernel_.rank(); ++axis) {
    if (kernel_.axes[axis].part > 0 && kernel_.axes[axis].count >= 0)
      live = both(live, int32_variable(origin_name(axis)) < int32_variable(live_name(axis)));
  }
  return live;
}
HExpr Block::running() { return hl::Variable::make(Halide::Bool(), "running"); }

Emitter Block::code(Position position, Emitter::Source source) {
  Emitter emitter(kernel_, std::move(position), names_, std::move(source));
  emitter.narrow_indices = true;
  return emitter;
}

Array Block::shared(DType type, std::int64_t elements) {
  const HExpr start = (int32_variable(shared_start_name) + int32(shared_bytes_ / 16)) * int32(16 / size_of(type));
  shared_bytes_ += ir::ceil_div(elements * size_of(type), 16) * 16;
  return {shared_name, type, start};
}

Array Block::registers(DType type, int elements) {
  return registers_.emplace_back(Array{names_.fresh("own"), type}, elements).first;
}

HExpr Block::counter(const FusedAxes& fused, const HExpr& x) {
  return Halide::cast(Halide::Int(fused.points > (1 << 29) ? 64 : 32), x);
}

HExpr Block::locate(Emitter& code, const FusedAxes& fused, const HExpr& point, std::int64_t bound, int lanes,
                    Position& position) const {
  HExpr rest = code.bind(hl::simplify(counter(fused, point)));
  HExpr live = hl::const_true();
  if (bound > fused.points) {
    live = rest < like(rest, fused.points);
    rest = code.bind(hl::simplify(Halide::min(rest, like(rest, fused.points - lanes))));
  }
  for (auto axis = fused.axes.rbegin(); axis != fused.axes.rend(); ++axis) {
    const Kernel::Axis& a = kernel_.axes[*axis];
    const bool is_outermost = *axis == fused.axes.front();
    position[*axis] = code.bind(as_int(is_outermost ? rest : remainder(rest, a.extent_in_part())));
    if (!is_outermost) rest = code.bind(quotient(rest, a.extent_in_part()));
    if (a.part > 0) position[*axis] = code.bind(position[*axis] + int32_variable(origin_name(*axis)));
    if (a.part > 0 && a.extent % a.part != 0) {
      live = both(live, position[*axis] < int32(a.extent));
      position[*axis] =
          code.bind(Halide::min(position[*axis], int32(a.extent - (*axis == fused.innermost() ? lanes : 1))));
    }
    if (a.count >= 0) live = both(live, position[*axis] < int32_variable(live_name(*axis)));
  }
  return code.bind(live);
}

HExpr Block::live_end(const FusedAxes& fused) const {
  HExpr all = counter(fused, int64(fused.points));
  if (fused.axes.empty() || kernel_.axes[fused.axes.front()].count < 0 || kernel_.axes[fused.axes.front()].part > 0)
    return all;
  return counter(fused, int32_variable(live_name(fused.axes.front()))) *
         like(all, fused.points / kernel_.axes[fused.axes.front()].extent);
}

Stage Block::finish(Stmt body) const {
  for (const auto& [array, size] : registers_)
    body = allocate(array.name, array.type, size, body, 1, Halide::MemoryType::Register);
  if (kernel_.threads > 0 && blocks_ > 1) {
    body = hl::For::make(turn_name, 0, int32(blocks_), hl::ForType::Serial, Halide::Partition::Never,
                         Halide::DeviceAPI::None, sequence({body, shared_bytes_ > 0 ? barrier() : nothing()}));
  }
  for (int axis = 0; axis < kernel_.rank(); ++axis) {
    const Kernel::Axis& a = kernel_.axes[axis];
    if (a.part > 0)
      body = hl::LetStmt::make(
          origin_name(axis), remainder(quotient(int32_variable(block_name), a.step), a.parts()) * int32(a.part), body);
    if (a.count < 0) continue;
    // After a failed check the count was never stored, and may be anything.
    const HExpr count = Halide::clamp(load(i32, buffer_name(a.count), 0), 0, int32(a.extent / a.scale));
    body = hl::LetStmt::make(live_name(axis), count * int32(a.scale), body);
  }
  body = hl::LetStmt::make("running", load(i32, status_name, int32(runtime::stopped_word)) == 0, body);
  return {body,
          kernel_.threads > 0 ? kernel_.parts() : blocks_,
          threads_,
          shared_bytes_,
          kernel_.buffers,
          !kernel_.watched_values().empty()};
}

Evaluator::Evaluator(Block& block, const Position& position, int axis, int lanes, Results results)
    : code(block.code(position, [this](int id, const Point& at) { return supply(id, at); })), kernel_(block.kernel()),
      axis_(axis), lanes_(lanes), results_(std::move(results)) {}

Point Evaluator::point(int lane) const {
  Point at{std::vector<std::int64_t>(kernel_.rank())};
  if (lane > 0) at.offsets[axis_] = lane;
  return at;
}

bool Evaluator::is_vector(const Kernel::Access& access) const {
  return lanes_ == vector_lanes && is_vector_access(kernel_, access, axis_);
}

Array Evaluator::array_of(const Kernel::Access& access) const {
  return {buffer_name(access.buffer), kernel_.buffers[access.buffer].type};
}

HExpr Evaluator::supply(int id, const Point& at) {
  const Kernel::Value& wanted = kernel_.values[id];
  const int lane = lanes_ > 1 ? static_cast<int>(at.offsets[axis_]) : 0;
  if (wanted.reduction >= 0) return results_(wanted.reduction, lane);
  if (wanted.access < 0 || !is_vector(kernel_.accesses[wanted.access])) return {};
  const Kernel::Access& access = kernel_.accesses[wanted.access];
  if (!vectors_.contains(id)) vectors_.emplace(id, get_vector(array_of(access), code, code.index(access, point(0))));
  return vectors_.at(id)[lane];
}

void Evaluator::make_stores(const HExpr& shift) {
  // All loads come before the first store, which may overwrite what they read.
  std::vector<Stmt> stores;
  for (const Kernel::Store& s : kernel_.stores) {
    const Kernel::Access& access = kernel_.accesses[s.access];
    const auto index = [&](int lane) { return code.index(access, point(lane)) + shift; };
    std::vector<HExpr> values(lanes_);
    for (int lane = 0; lane < lanes_; ++lane) values[lane] = value(s.value, lane);
    if (is_vector(access)) stores.push_back(set_vector(array_of(access), index(0), values));
    for (int lane = 0; lane < lanes_ && !is_vector(access); ++lane)
      stores.push_back(array_of(access).set(index(lane), values[lane]));
  }
  HExpr non_finite;
  for (const int id : kernel_.watched_values()) {
    for (int lane = 0; lane < lanes_; ++lane) {
      const HExpr own = !operation(ir::Op::IsFinite, boolean, {value(id, lane)});
      non_finite = non_finite.defined() ? non_finite || own : own;
    }
  }
  if (non_finite.defined()) stores.push_back(when(non_finite, store(status_name, int32(runtime::non_finite_word), 1)));
  code.add(sequence(stores));
}

} // namespace halograd::backend::gpu
