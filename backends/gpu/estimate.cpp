#include "backends/gpu/estimate.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/target/gpu_model.h"

namespace halograd::backend::gpu {
namespace {

using gpu_model::cache_bytes;
using gpu_model::launch_cycles;
using gpu_model::load_latency;

// Cycles and rates of a multiprocessor since sm_80, in round figures.
constexpr double tile_product_cycles = 2; // of one mma.sync
constexpr double shared_latency = 30;
constexpr double barrier_cycles = 40;

constexpr double block_start_cycles = 100; // the whole GPU starts about one a cycle
constexpr double warp_instructions = 2.5;  // a cycle
constexpr double own_instructions = 0.5;   // a cycle, for one warp alone

constexpr double line_elements = 32;
constexpr double sector_elements = 8;
constexpr double decode_instructions = 4; // for each one of the fused axes

constexpr double most_registers = 255;
constexpr double resident_threads = 2048;
constexpr double resident_blocks = 32;
constexpr double longest_code = 4000; // compiling slows down beyond it

double decoding(const FusedAxes& fused) { return decode_instructions * static_cast<double>(fused.axes.size()); }
double points(const FusedAxes& fused) { return static_cast<double>(fused.points); }
double rounds(double items, double each) { return std::ceil(std::log2(items) / std::log2(each) - 1e-9); }

} // namespace

Estimator::Estimator(const KernelAnalysis& analysis, const runtime::DeviceInfo& device)
    : analysis_(analysis), device_(gpu_model::scheduled_as(device)),
      inner_(work(analysis.kernel.inner_values(), analysis.kernel.scatters)),
      outer_(work(analysis.kernel.outer_values(), !analysis.kernel.scatters)), bytes_(bytes_moved(analysis.kernel)) {}

Estimator::Work Estimator::work(const std::vector<int>& values, bool with_stores) const {
  const Kernel& kernel = analysis_.kernel;
  Work result{kernel.cost(values)};
  std::vector<const Kernel::Access*> accesses = reads_among(kernel, values);
  for (const Kernel::Access* read : accesses) result.reads += kernel.axes_of(*read) != 0 ? 1 : 0;
  for (std::size_t i = 0; with_stores && i < kernel.stores.size(); ++i)
    accesses.push_back(&kernel.accesses[kernel.stores[i].access]);
  for (const Kernel::Access* access : accesses) {
    const std::vector<std::int64_t> steps = step_lengths(kernel, *access);
    Walk& walk = result.walks.emplace_back();
    for (const int side : {0, 1}) {
      const int axis = (side == 0 ? analysis_.outputs : analysis_.reduced).innermost();
      walk.steps.at(side) = axis >= 0 ? static_cast<double>(steps[axis]) : 0;
      walk.is_vector.at(side) = axis >= 0 && is_vector_access(kernel, *access, axis);
    }
    result.instructions += 2;
  }
  return result;
}

/// The cache lines that a warp touches, for one run of `lanes` points in each thread.
double Estimator::turns(const Work& work, const Mapping& m, int reducers) const {
  const double fast = std::min<double>(m.along != 0 ? reducers : m.threads, device_.warp);
  const double slow = std::min<double>(m.along != 0 ? m.threads : reducers, device_.warp / fast);
  const int lanes = &work == &outer_ ? m.output_lanes() : m.lanes;
  double total = 0;
  for (const Walk& walk : work.walks) {
    const double step = walk.steps.at(m.along);
    const double run = std::clamp(fast * lanes * step / line_elements, 1.0, fast);
    const double runs = std::clamp(slow * walk.steps.at(1 - m.along) / line_elements / run, 1.0, slow);
    total += run * runs * (step == 0 || walk.is_vector.at(m.along) ? 1 : lanes);
  }
  return total;
}

void Estimator::direct(const Mapping& m, Estimate& e) const {
  const auto reductions = static_cast<double>(analysis_.kernel.reductions.size());
  const double results = m.tile * m.output_lanes();
  const double turn = m.unroll * (decoding(analysis_.reduced) + m.tile * m.lanes * (inner_.instructions + reductions));
  const double ending = m.tile * decoding(analysis_.outputs) + results * outer_.instructions + 20;
  const double tree = rounds(m.reducers, fan_in) * (results * reductions * std::min(m.reducers, fan_in) + 10);
  e.trips = reductions > 0 ? static_cast<double>(trips(analysis_, m)) : 0;
  e.registers = 20 + results * reductions + 3 * m.tile * (1 + inner_.reads) +
                std::max(m.unroll * m.tile * m.lanes * inner_.reads, m.output_lanes() * (2 + 2 * outer_.reads));
  e.code = turn + ending + tree;
  e.instructions = e.trips * turn + ending + tree / 2;
  e.memory_turns = m.tile * (e.trips * m.unroll * turns(inner_, m, m.reducers) + turns(outer_, m, 1));
  e.waits = (e.trips + (outer_.reads > 0 ? m.tile : 0) + 1) * load_latency +
            rounds(m.reducers, fan_in) * (barrier_cycles + shared_latency);
  // Blocks share nothing, and one that takes less than a sector of a row still moves all of it.
  for (const Walk& walk : inner_.walks) {
    const double outputs = walk.steps[0] > 0 ? m.threads * results : 1;
    const double reduced = walk.steps[1] > 0 ? e.trips * m.stride() : 1;
    const auto waste = [](double step, double run) {
      return step > 0 ? std::max(step, sector_elements / run) : INFINITY;
    };
    e.bytes += 4 * outputs * reduced *
               std::min({waste(walk.steps[0], outputs), waste(walk.steps[1], reduced), sector_elements});
  }
  e.bytes = std::max(e.bytes * e.blocks, bytes_);
}

void Estimator::staged(const Product& product, const Mapping& m, Estimate& e) const {
  const double results = m.row_tile * m.tile;
  const double across = std::min(m.threads, device_.warp);
  const auto reads = [](int tile) { return tile >= vector_lanes ? tile / vector_lanes : tile; };
  const auto read_turns = [&](int tile, double threads) {
    return reads(tile) * std::max(threads * tile / reads(tile) / line_elements, tile >= vector_lanes ? 2.0 : 1.0);
  };
  double copying = 0;
  double turns = m.chunk * (read_turns(m.tile, across) + read_turns(m.row_tile, device_.warp / across));
  e.registers = 36 + results + 2 * (m.row_tile + m.tile) + (m.tile >= vector_lanes ? 4 : 1) * outer_.reads;
  for (const int factor : {0, 1}) {
    const Staging s(product, m, factor);
    const double run = s.along_reduction ? m.chunk : s.width;
    copying += s.loads * (decoding(analysis_.reduced) + s.lanes * (inner_.instructions / 2 + 1));
    turns += s.loads * s.lanes * (1 + line_elements / std::min(run, line_elements));
    e.registers += s.loads * (3 + s.lanes);
    e.bytes += 4.0 * m.chunk * s.width * std::max(sector_elements / run, 1.0);
  }
  const double step = results + reads(m.row_tile) + reads(m.tile);
  const double ending =
      results * (outer_.instructions + 1) + (m.row_tile + reads(m.tile)) * decoding(analysis_.outputs);
  const bool stores_run = product.columns().own.innermost() == analysis_.outputs.innermost();
  e.trips = static_cast<double>(trips(analysis_, m));
  e.code = (1 + m.overlap) * copying + m.unroll * step + ending;
  e.instructions = e.trips * (copying + m.chunk * step + 10) + ending + 30;
  e.memory_turns =
      e.trips * turns + results * static_cast<double>(outer_.walks.size()) *
                            (stores_run ? line_elements / std::min<double>(m.width(1), line_elements) : 16);
  const double hidden = m.overlap != 0 ? m.chunk * step / own_instructions : 0;
  e.waits = e.trips * (std::max(load_latency - hidden, 0.0) + 2 * barrier_cycles + shared_latency) +
            (2 + (outer_.reads > 0 && m.split == 1 ? m.row_tile * reads(m.tile) : 0)) * load_latency;
  e.bytes = std::max(e.bytes * e.trips * e.blocks, bytes_);
}

void Estimator::warp_tiles(const Product& product, const Mapping& m, Estimate& e) const {
  const bool is_bf16 = analysis_.kernel.precision == Precision::BF16;
  const double results = m.row_tile * m.tile;
  const double products = results / 4 * m.chunk / (is_bf16 ? 16 : 8);
  const auto axes = static_cast<double>(analysis_.reduced.axes.size());
  double copying = 0;
  double operands = 0;
  double turns = 0;
  bool waits_for_loads = false;
  e.registers = 44 + results + 4 * axes;
  for (const int factor : {0, 1}) {
    const Staging s(product, m, factor);
    const Product::Factor& own = product.factors.at(factor);
    const double lines = factor == 0 ? m.row_tile : m.tile / 2.0; // the thread's rows or columns
    const double run = s.along_reduction ? m.chunk : s.width;
    const double reads =
        own.is_copied
            ? 0
            : static_cast<double>(reads_among(analysis_.kernel, analysis_.kernel.needed_for({own.value})).size());
    copying += s.loads * (decoding(analysis_.reduced) + (own.is_copied ? 3 : s.lanes * (inner_.instructions / 2 + 1)));
    operands += lines * m.chunk / 8 * ((s.is_by_row ? 1 : 2) + (is_bf16 ? 1 : 2));
    turns += lines * m.chunk / 4 +
             s.loads * s.lanes * (1 + (own.is_copied ? 0 : 1) + line_elements / std::min(run, line_elements));
    e.registers += 4 * lines + s.loads * (3 + (s.along_reduction ? 0 : axes - 1) + reads * (1 + s.lanes));
    e.bytes += 4.0 * m.chunk * s.width * std::max(sector_elements / run, 1.0);
    waits_for_loads |= !own.is_copied;
  }
  const double lanes = product.columns().own.has_vectors ? vector_lanes : 1;
  const double ending = decoding(analysis_.outputs) + lanes * (outer_.instructions + 2);
  const double trip = copying + operands + products + 10;
  e.registers = std::max(e.registers, 40 + lanes * (3 + 2 * outer_.reads));
  e.trips = static_cast<double>(trips(analysis_, m));
  e.code = copying + trip + ending;
  e.instructions = e.trips * trip + results / lanes * ending + results + 40;
  e.memory_turns = e.trips * turns + results * (2 + static_cast<double>(outer_.walks.size()));
  e.tensor_cycles = e.trips * products * tile_product_cycles;
  const double hidden = (waits_for_loads ? 1 : m.overlap) * trip / own_instructions;
  e.waits = e.trips * (std::max(2 * load_latency - hidden, 0.0) / (waits_for_loads ? 1 : m.overlap) + barrier_cycles +
                       shared_latency) +
            (2 + (outer_.reads > 0 && m.split == 1 ? results / lanes / 2 : 0)) * load_latency;
  e.bytes = std::max(e.bytes * e.trips * e.blocks, bytes_);
}

void Estimator::scatter(const Mapping& m, Estimate& e) const {
  const double all = points(analysis_.reduced);
  const double look = inner_.instructions + decoding(analysis_.reduced);
  const bool looks_together = analysis_.has_uniform_rows && m.owners > 1;
  const double looks = m.owners == 1 ? 0 : looks_together ? std::ceil(all / m.threads) : all;
  const double words = looks_together ? m.threads * std::ceil(all / m.threads / 32) : 0;
  // There are no more owners with work than the result has rows.
  const Kernel& kernel = analysis_.kernel;
  const auto elements = static_cast<double>(kernel.buffers[kernel.accesses[kernel.stores[0].access].buffer].elements);
  e.trips = std::ceil(all / std::clamp<double>(elements / points(analysis_.outputs), 1, m.owners));
  e.registers = 32 + 2 * inner_.reads;
  e.code = 2 * look;
  e.instructions = (looks + e.trips) * look + 5 * words + 30;
  e.memory_turns = looks + words + 3 * e.trips;
  e.waits = (2 * e.trips + 1) * load_latency + (looks + words) * shared_latency;
  e.bytes = bytes_;
}

void Estimator::unique(const Mapping& m, Estimate& e) const {
  const double merges = rounds(e.blocks, m.ways);
  const double searches = merges * std::log2(points(analysis_.reduced) + 1);
  e.trips = merges;
  e.registers = 24 + 2 * m.ways;
  e.code = inner_.instructions + 12 * m.ways;
  e.instructions = 6 * m.threads + 12 * m.ways * searches + 100;
  e.memory_turns = 2 * m.threads + 8 * m.ways * searches;
  e.waits = searches * load_latency / 2;
  e.bytes = bytes_;
  e.later_cycles = (merges + (e.blocks > 1 ? 2 : 1)) * launch_cycles;
}

Estimate Estimator::operator()(const Mapping& m) const {
  const auto parts = static_cast<double>(analysis_.kernel.parts());
  Estimate e{.blocks = block_count(analysis_, m) * parts, .shared_bytes = shared_bytes(analysis_, m)};
  if (analysis_.kernel.unique)
    unique(m, e);
  else if (analysis_.kernel.scatters)
    scatter(m, e);
  else if (m.staged != 0 && analysis_.product)
    m.has_warp_tiles() ? warp_tiles(*analysis_.product, m, e) : staged(*analysis_.product, m, e);
  else
    direct(m, e);
  if (analysis_.kernel.threads > 0) {
    for (double* count : {&e.instructions, &e.memory_turns, &e.tensor_cycles, &e.waits}) *count *= e.blocks / parts;
    e.blocks = parts;
  }
  // Without a cap, the assembler gives warp tiles about a third more registers than they need.
  const double taken =
      std::min(m.has_warp_tiles() ? 1.3 * e.registers : e.registers, m.resident > 1 ? registers_allowed(m) : INFINITY);
  if (m.split > 1) {
    const double partials = m.split * points(analysis_.outputs) * analysis_.result_bytes;
    e.later_cycles = launch_cycles + 2 * load_latency + 2 * partials / (device_.units * cache_bytes);
    // Under CUDA, the last block to finish adds up a few partial results itself.
    constexpr double bytes_in_flight = 128; // for each thread
    const double by_last_block =
        3 * load_latency + partials * std::max(load_latency / (bytes_in_flight * m.block_threads()), 0.5 / cache_bytes);
    if (device_.isa == "cuda") e.later_cycles = std::min(e.later_cycles, by_last_block);
  }
  const double warps = std::ceil(static_cast<double>(m.block_threads()) / device_.warp);
  const double threads = warps * device_.warp;
  const double room =
      std::min({resident_blocks, resident_threads / threads, device_.block_registers / (taken * threads),
                static_cast<double>(device_.unit_shared_bytes) / (e.shared_bytes + 1024)});
  e.resident = std::max(std::floor(room), 1.0);
  const double each = std::ceil(e.blocks / device_.units); // blocks of the busiest multiprocessor
  const std::array limits = {each * warps * std::max(e.instructions / warp_instructions, e.tensor_cycles),
                             each * warps * e.memory_turns, e.bytes * each / e.blocks / cache_bytes,
                             each * block_start_cycles};
  const double busy = 0.8 * std::ranges::max(limits) + 0.2 * std::accumulate(limits.begin(), limits.end(), 0.0);
  const double alone = std::ceil(each / e.resident) * (e.waits + e.instructions / own_instructions);
  // Other warps hide a warp's waiting, though never all of it.
  e.cycles = launch_cycles + std::max(busy, alone) + 0.3 * std::min(busy, alone) + e.later_cycles;
  return e;
}

double Estimator::registers_allowed(const Mapping& m) const {
  return std::min(most_registers, static_cast<double>(device_.block_registers) / (m.block_threads() * m.resident));
}

bool Estimator::is_plausible(const Mapping& m, const Estimate& e) const {
  // A mapping without any tiling stays plausible even if it spills, so that every kernel has a default.
  const bool is_plain = m.has_warp_tiles()
                            ? m.row_tile * m.tile * m.chunk * m.overlap * m.resident == 2 * 2 * 16
                            : m.staged == 0 && m.tile * m.lanes * m.unroll * m.reducers == 1 && m.ways == 2;
  // The assembler can often do with fewer registers than it takes for a staged product that has no cap.
  // The kernels of a fusion group all get the registers of the one that needs the most, so each should be modest.
  const double needed = (m.staged == 1 && m.resident > 1 ? 0.8 * e.registers : e.registers) *
                        (analysis_.kernel.threads > 0 && m.staged != 0 ? 1.9 : 1);
  return (needed <= registers_allowed(m) && e.code <= longest_code) ||
         (is_plain && m.block_threads() <= std::max(256, analysis_.kernel.threads));
}

Traits Estimator::traits(const Mapping& m) const {
  const Estimate e = (*this)(m);
  const double work = std::max(analysis_.kernel.points(analysis_.kernel.all_axes()), 1.0);
  const double threads = e.blocks * m.block_threads();
  return {{"block.threads", static_cast<double>(m.block_threads())},
          {"block.registers", e.registers},
          {"block.shared", e.shared_bytes},
          {"block.resident", e.resident * m.block_threads()},
          {"block.idle", threads * std::max(e.trips, 1.0) / work},
          {"block.results", static_cast<double>(m.row_tile * m.tile * m.output_lanes())},
          {"block.rows", static_cast<double>(m.width(0))},
          {"block.columns", static_cast<double>(m.width(1))},
          {"block.waves", e.blocks / device_.units / e.resident},
          {"loop.trips", e.trips},
          {"loop.cycles", threads * e.instructions / work},
          {"loop.partials", e.later_cycles / e.cycles},
          {"memory.turns", threads * e.memory_turns / work},
          {"memory.l2_excess", e.bytes / bytes_},
          {"tasks.count", e.blocks},
          {"tasks.split", static_cast<double>(m.split)},
          {"tasks.serial", threads * e.instructions},
          {estimate_trait, e.cycles * device_.units / work}};
}

} // namespace halograd::backend::gpu
