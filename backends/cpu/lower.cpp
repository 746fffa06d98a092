// The loops around register tiles: tasks, chunks and tiles.

#include <numeric>
#include <sstream>

#include <fmt/core.h>

#include "backends/codegen/arithmetic.h"
#include "backends/cpu/space.h"
#include "backends/cpu/tile.h"
#include "backends/cpu/unique.h"
#include "halograd/error.h"
#include "support/digest.h"

namespace halograd::backend::cpu {
namespace {

/// The start of part `part` when `total` is cut into `parts` nearly equal ones.
HExpr boundary(const HExpr& total, const HExpr& part, std::int64_t parts) {
  const auto known = hl::as_const_int(hl::simplify(total));
  if (known && *known % parts == 0) return part * int32(*known / parts);
  return as_int(wide(total) * wide(part) / int64(parts));
}

std::int64_t part_count(const Tiling& tiling) {
  return std::accumulate(tiling.parts.begin(), tiling.parts.end(), std::int64_t{1}, std::multiplies());
}

HExpr live_extent(const Kernel& kernel, int axis) {
  return kernel.axes[axis].count >= 0 ? int32_variable(live_name(axis)) : int32(kernel.axes[axis].extent);
}

/// Names the counts and buffers that `body` uses: the kernel's own, and `further` ones. `address` is an integer type of
/// a pointer's size.
Stmt with_arguments(const Kernel& kernel, std::size_t further, DType address, Stmt body) {
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    const Kernel::Axis& a = kernel.axes[axis];
    if (a.count >= 0)
      body = hl::LetStmt::make(live_name(axis), load(i32, buffer_name(a.count), 0) * int32(a.scale), body);
  }
  for (int i = 0; i < static_cast<int>(kernel.buffers.size() + further); ++i)
    body = hl::LetStmt::make(buffer_name(i), Halide::reinterpret(Halide::Handle(), wide(load(address, "buffers", i))),
                             body);
  return hl::LetStmt::make(opaque_zero, Halide::reinterpret<std::uint32_t>(int32_variable("begin") >> 31), body);
}

/// Names the parts of the scratch memory.
Stmt with_scratch(const Kernel& kernel, const Tiling& tiling, Stmt body) {
  const Scratch scratch(kernel, tiling);
  const auto name = [&](const std::string& part, std::int64_t offset) {
    const HExpr start = Halide::reinterpret<std::int64_t>(hl::Variable::make(Halide::Handle(), scratch_name));
    body = hl::LetStmt::make(part, Halide::reinterpret(Halide::Handle(), start + int64(offset)), body);
  };
  if (tiling.pack_rows) name(rows_name, scratch.rows_offset);
  for (std::size_t r = 0; r < scratch.result_offsets.size(); ++r)
    name(buffer_name(static_cast<int>(kernel.buffers.size() + r)), scratch.result_offsets[r]);
  return body;
}

/// The buffers of running results that the arena must provide.
std::size_t results_in_arena(const Kernel& kernel, const Tiling& tiling) {
  return tiling.has_partials() && Scratch(kernel, tiling).result_offsets.empty() ? kernel.reductions.size() : 0;
}

class StageBuilder {
public:
  StageBuilder(const Kernel& kernel, const Tiling& tiling)
      : kernel_(kernel), tiling_(tiling), loops_(names_), tile_(kernel, tiling, names_) {}

  /// The first stage has a task for each split and part. The second, for a split reduction, one for each part.
  Stmt stage(bool second) {
    const Stmt body = loops_.over({int32_variable("begin"), int32_variable("end")}, [&](const HExpr& task) {
      Place place{Position(kernel_.rank()), std::vector<std::int64_t>(kernel_.spatial),
                  std::vector<Interval>(kernel_.rank()), Position(kernel_.spatial)};
      place.split = tiling_.tasks_in_part() > 1 ? task / int32(part_count(tiling_)) : 0;
      return with_part(task, [&] {
        const Stmt reduce = second ? nothing() : chunk_loops(place, kernel_.spatial);
        const bool finishes =
            tiling_.split > 1 ? second : tiling_.has_partials() && !tiling_.ends_in_last_chunk(kernel_);
        const auto finish = [&](const Place& at) { return tile_.finish(at); };
        return sequence({reduce, finishes ? tile_loops(place, tiling_.loop_order(kernel_, false), finish) : nothing()});
      });
    });
    return with_scratch(kernel_, tiling_, tile_.watch.around(body));
  }

private:
  using TileBody = std::function<Stmt(const Place&)>;

  /// The spatial axes in `set`, in the order of their loops.
  std::vector<int> loops_over(AxisSet set) const {
    std::vector<int> order = tiling_.loop_order(kernel_, tiling_.panel_major);
    std::erase_if(order, [&](int axis) { return !has_axis(set, axis); });
    return order;
  }

  /// Works out this task's range of tiles on each spatial axis. A counted axis stops at its last live tile.
  Stmt with_part(const HExpr& task, const std::function<Stmt()>& body) {
    tiles_.assign(kernel_.spatial, {});
    Emitter emitter(kernel_, {}, names_);
    HExpr rest = task;
    const std::vector<int> order = tiling_.loop_order(kernel_, tiling_.tasks_panel_major);
    for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
      const std::int64_t parts = tiling_.parts[*axis];
      const HExpr size = int32(tiling_.tile_extent(*axis));
      const HExpr total = emitter.bind(hl::simplify((live_extent(kernel_, *axis) - 1) / size + 1));
      const HExpr part = emitter.bind(hl::simplify(rest % int32(parts)));
      const auto edge = [&](const HExpr& p) { return emitter.bind(hl::simplify(boundary(total, p, parts))); };
      tiles_[*axis] = {edge(part), edge(part + 1)};
      rest = rest / int32(parts);
    }
    emitter.add(body());
    return emitter.finish();
  }

  /// Fixes the range of each reduced axis from `axis` on, with a loop for those that are cut into chunks.
  Stmt chunk_loops(Place place, int axis) {
    if (axis == kernel_.rank()) return chunk(place);
    const auto next = [&](const Interval& range) {
      return loops_.with(range.begin, [&](const HExpr& begin) {
        return loops_.with(range.end - range.begin, [&](const HExpr& length) {
          place.ranges[axis] = {begin, begin + length};
          return chunk_loops(place, axis + 1);
        });
      });
    };
    const HExpr extent = live_extent(kernel_, axis);
    const bool is_split = axis == kernel_.spatial && tiling_.split > 1;
    const Interval whole = is_split ? Interval{boundary(extent, place.split, tiling_.split),
                                               boundary(extent, place.split + 1, tiling_.split)}
                                    : Interval{0, extent};
    if (axis > tiling_.chunk_axis) return next(whole);
    const std::int64_t size = tiling_.chunk_extent(kernel_, axis);
    const HExpr length = hl::simplify(whole.end - whole.begin);
    const bool even = hl::can_prove(length > 0 && length % int32(size) == 0);
    // An empty range still has one chunk, which writes the partial results.
    const HExpr last = Halide::max((length - 1) / int32(size), 0);
    return loops_.over({0, last + 1}, [&](const HExpr& number) {
      place.is_first_chunk = place.is_first_chunk && number == 0;
      place.is_last_chunk = place.is_last_chunk && number == last;
      const HExpr begin = whole.begin + number * int32(size);
      return next({begin, begin + (even ? int32(size) : Halide::min(int32(size), whole.end - begin))});
    });
  }

  /// Takes one chunk of the reduction through the task's tiles.
  Stmt chunk(const Place& place) {
    const AxisSet rows = tiling_.pack_rows ? kernel_.values[broadcast_factor(kernel_, tiling_)].axes : 0;
    const auto each_row_tile = [&](const Place& at, const TileBody& body) {
      return tile_loops(at, loops_over(rows), body);
    };
    const AxisSet panel = tiling_.pack ? kernel_.values[tiling_.panel].axes : 0;
    const auto compute = [&](const Place& at) { return tile_.compute(at); };
    return sequence(
        {tiling_.pack_rows ? tile_.pack_rows(place, each_row_tile) : nothing(),
         tile_loops(place, loops_over(panel), [&](const Place& at) {
           return sequence({tiling_.pack ? tile_.pack(at) : nothing(), tile_loops(at, loops_over(~panel), compute)});
         })});
  }

  /// Loops over full tiles, then has separate code for the ragged one, so that nothing is written twice.
  Stmt tile_loops(const Place& place, const std::vector<int>& order, const TileBody& body, std::size_t depth = 0) {
    if (depth == order.size()) return body(place);
    const int axis = order[depth];
    const std::int64_t size = tiling_.tile_extent(axis);
    const std::int64_t ragged = kernel_.axes[axis].extent % size;
    const HExpr full = int32(kernel_.axes[axis].extent / size);
    const auto one_tile = [&](const HExpr& tile, std::int64_t elements) {
      return loops_.with(tile * int32(size), [&](const HExpr& at) {
        Place inner = place;
        inner.position[axis] = at;
        inner.tile_size[axis] = elements;
        inner.tile_in_task[axis] = tile - tiles_[axis].begin;
        return tile_loops(inner, order, body, depth + 1);
      });
    };
    const Interval& own = tiles_[axis];
    Stmt whole = hl::is_const_zero(full) ? nothing()
                                         : loops_.over({own.begin, ragged == 0 ? own.end : Halide::min(own.end, full)},
                                                       [&](const HExpr& tile) { return one_tile(tile, size); });
    if (ragged == 0) return whole;
    return sequence({whole, Loops::when(own.begin <= full && full < own.end, [&] { return one_tile(full, ragged); })});
  }

  const Kernel& kernel_;
  const Tiling& tiling_;
  Names names_;
  Loops loops_;
  TileCode tile_;
  std::vector<Interval> tiles_;
};

/// Also gives `code` the sizes of its further buffers.
std::vector<Stmt> stages_of(const Kernel& kernel, const Tiling& tiling, DType address, Code& code) {
  if (kernel.unique) {
    Names names;
    const UniqueCode unique = lower_unique(kernel, tiling, live_extent(kernel, 0), names);
    code.partial_bytes = unique.work_bytes;
    return {with_arguments(kernel, unique.work_bytes.size(), address, unique.body)};
  }
  for (std::size_t r = 0; r < results_in_arena(kernel, tiling); ++r) {
    code.partial_bytes.push_back(static_cast<std::int64_t>(kernel.points(kernel.spatial_axes())) * tiling.split *
                                 size_of(kernel.values[kernel.reductions[r].value].type));
  }
  StageBuilder builder(kernel, tiling);
  std::vector<Stmt> stages{builder.stage(false)};
  if (tiling.split > 1) stages.push_back(builder.stage(true));
  for (Stmt& stage : stages) stage = with_arguments(kernel, code.partial_bytes.size(), address, stage);
  return stages;
}

std::vector<Halide::Argument> stage_arguments() {
  const auto scalar = [](const char* name, Halide::Type type) {
    return Halide::Argument(name, Halide::Argument::InputScalar, type, 0, {});
  };
  return {scalar("buffers", Halide::Handle()), scalar(scratch_name, Halide::Handle()), scalar("begin", Halide::Int(32)),
          scalar("end", Halide::Int(32))};
}

/// Android keeps its shadow call stack in x18, and Halide spares that register only for Apple. This variable is its one
/// way to pass LLVM an option. It is read once, so it is set before any thread starts, and holds for all Arm targets.
[[gnu::constructor]] void reserve_platform_register() {
  const char* const given = std::getenv("HL_LLVM_ARGS");
  const std::string others = given != nullptr ? std::string(given) + " " : "";
  setenv("HL_LLVM_ARGS", (others + "-reserve-regs-for-regalloc=X18").c_str(), 1);
}

/// The code calls nothing of Halide's runtime, so none is linked and libraries cannot clash over it.
Halide::Target bare(const Target& target) {
  Halide::Target halide(target.halide);
  halide.set_features({Halide::Target::NoRuntime, Halide::Target::NoBoundsQuery});
  halide.set_feature(Halide::Target::LargeBuffers, halide.bits == 64);
  return halide;
}

class Functions : public Lowered {
public:
  Functions(const Kernel& kernel, const Tiling& tiling, const Target& target, double cycles)
      : module_("kernel", bare(target)) {
    const std::vector<Stmt> stages = stages_of(kernel, tiling, module_.target().bits == 64 ? i64 : u32, code_);
    std::ostringstream printed;
    for (const Stmt& stage : stages) printed << stage;
    text_ = printed.str();
    // Halide prints floats rounded, so the kernel's own text is part of the digest.
    code_.digest = digest(fmt::format("{}.{}.{} {}\n{}{}", HALIDE_VERSION_MAJOR, HALIDE_VERSION_MINOR,
                                      HALIDE_VERSION_PATCH, target.halide, kernel.text(), text_));
    module_.set_any_strict_float(true);
    const double outputs = kernel.points(kernel.spatial_axes());
    for (std::size_t i = 0; i < stages.size(); ++i) {
      const auto tasks = static_cast<std::int32_t>(part_count(tiling) * (i == 0 ? tiling.tasks_in_part() : 1));
      const bool parallel = tiling.parallel && tasks > 1 && (i == 0 || outputs * tiling.split > machine::worth_threads);
      code_.stages.push_back({fmt::format("halograd_kernel_{}_{}", code_.digest, i), tasks, parallel});
      module_.append(hl::LoweredFunc(code_.stages.back().symbol, stage_arguments(), stages[i],
                                     Halide::LinkageType::External, Halide::NameMangling::C));
    }
    if (stages.size() == 1 && !code_.stages[0].parallel && target.threads > 1) code_.serial_cycles = cycles;
    code_.scratch_bytes = Scratch(kernel, tiling).bytes;
  }

  void write_object(const std::filesystem::path& path) const override { write(Halide::OutputFileType::object, path); }
  void write_assembly(const std::filesystem::path& path) const override {
    write(Halide::OutputFileType::assembly, path);
  }

private:
  void write(Halide::OutputFileType type, const std::filesystem::path& path) const {
    try {
      module_.compile({{type, path.string()}});
    } catch (const Halide::Error& error) {
      throw Error(fmt::format("Halide could not write {}: {}", path.string(), error.what()));
    }
  }

  Halide::Module module_;
};

} // namespace

std::unique_ptr<Lowered> lower(const Kernel& kernel, const Schedule& schedule, const Target& target) try {
  Space space(kernel, target);
  return std::make_unique<Functions>(kernel, space.tiling_of(schedule), target, space.cycles());
} catch (const Halide::Error& error) {
  throw InternalError(fmt::format("lowering '{}' failed: {}\n{}", to_string(schedule), error.what(), kernel.text()));
}

} // namespace halograd::backend::cpu
