#include "backends/gpu/space.h"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "backends/target/gpu_model.h"
#include "halograd/error.h"

namespace halograd::backend::gpu {
namespace {

struct Field {
  const char* name;
  int Mapping::*member;
};
using Fields = std::vector<Field>;

/// From `least` up to `most`, and no further than it takes to cover `wanted`.
std::vector<int> powers(int least, int most, std::int64_t wanted = INT64_MAX) {
  std::vector<int> values = {least};
  while (values.back() < std::min<std::int64_t>(most, wanted)) values.push_back(2 * values.back());
  return values;
}

/// Each of `mappings` with each value that `values` gives for it.
void vary(std::vector<Mapping>& mappings, int Mapping::*member,
          const std::function<std::vector<int>(const Mapping&)>& values) {
  std::vector<Mapping> all;
  for (Mapping mapping : mappings) {
    for (const int value : values(mapping)) {
      mapping.*member = value;
      all.push_back(mapping);
    }
  }
  mappings = std::move(all);
}

std::vector<int> lane_counts(bool has_vectors) { return has_vectors ? std::vector{1, vector_lanes} : std::vector{1}; }

using Addresses = std::vector<const Mapping*>;

/// The mappings that agree with the decisions made so far.
struct Remaining {
  Remaining(const std::vector<Mapping>& plausible_ones, const std::vector<Mapping>& legal_ones) {
    for (const Mapping& mapping : plausible_ones) plausible.push_back(&mapping);
    for (const Mapping& mapping : legal_ones) legal.push_back(&mapping);
  }

  /// Asks for each field in turn, and returns the most promising mapping that is left.
  const Mapping& narrow(const Fields& fields, const Chooser& choose) {
    for (const Field& field : fields) {
      const auto values_in = [&](const Addresses& mappings) {
        std::set<std::int64_t> values;
        for (const Mapping* mapping : mappings) values.insert(mapping->*field.member);
        return std::vector(values.begin(), values.end());
      };
      const std::int64_t chosen =
          choose({field.name, values_in(plausible), plausible.front()->*field.member, values_in(legal)});
      for (Addresses* left : {&plausible, &legal})
        std::erase_if(*left, [&](const Mapping* mapping) { return mapping->*field.member != chosen; });
      if (plausible.empty()) plausible = {legal.at(0)};
    }
    return *plausible.front();
  }

  Addresses plausible; ///< the most promising first
  Addresses legal;
};

} // namespace

Space::Space(const Kernel& kernel, const runtime::DeviceInfo& device, const Limits& limits)
    : analysis_(kernel), device_(device), estimator_(analysis_, device),
      threads_(kernel.threads > 0 ? kernel.threads : limits.threads),
      most_split_(limits.may_split && threads_ == 0 ? 256 : 1) {
  shapes_ = ranked(shapes(true));
  if (shapes_.empty() && !limits.may_be_empty)
    throw Error(fmt::format("a computation of {} is too large for a GPU's grid", kernel.shape_text()));
  legal_shapes_ = shapes(false);
  // A shape is legal if one of its variants is. The shape itself is a variant, and nearly always settles that.
  const auto legal = [&](const Mapping& m) { return is_legal(m); };
  std::erase_if(legal_shapes_, [&](const Mapping& m) {
    return !legal(m) && (kernel.unique || kernel.scatters || std::ranges::none_of(variants(m), legal));
  });
}

double Space::most_shared_bytes(bool usual) const {
  constexpr std::int64_t kept = 1024; // by the driver for each block, and by a fusion group for its own use
  std::int64_t most = usual ? usual_gpu(device_.isa == "cuda").block_shared_bytes : device_.block_shared_bytes;
  if (analysis_.kernel.precision != Precision::F32)
    most = usual ? gpu_model::usual_large_shared_bytes : std::max(most, device_.unit_shared_bytes - kept);
  return static_cast<double>(most -
                             (analysis_.kernel.threads > 0 ? gpu_model::group_tensor_bytes(device_) + kept / 4 : 0));
}

bool Space::is_legal(const Mapping& m) const {
  constexpr double largest_partials = 64 << 20; // bytes
  return m.block_threads() <= device_.block_threads && (threads_ == 0 || m.block_threads() == threads_) &&
         shared_bytes(analysis_, m) <= most_shared_bytes(false) && block_count(analysis_, m) <= INT32_MAX &&
         (analysis_.kernel.unique || ir::ceil_div(trips(analysis_, m), m.owners) <= 1 << 30) &&
         (m.split == 1 ||
          m.split * static_cast<double>(analysis_.outputs.points) * analysis_.result_bytes <= largest_partials);
}

std::vector<Mapping> Space::shapes(bool only_plausible) const {
  if (analysis_.kernel.unique || analysis_.kernel.scatters) return other_shapes();
  // Every schedule of a kernel rounds its factors alike, so one that may use tensor cores always does.
  if (analysis_.product && analysis_.kernel.precision != Precision::F32)
    return warp_tile_shapes(*analysis_.product, only_plausible);
  std::vector<Mapping> all = direct_shapes(only_plausible);
  if (analysis_.product) std::ranges::copy(staged_shapes(*analysis_.product, only_plausible), std::back_inserter(all));
  return all;
}

std::vector<int> Space::thread_counts(std::vector<int> counts, int other_threads, bool only_plausible) const {
  if (threads_ > 0) return {std::max(threads_ / other_threads, 1)};
  // Less than a warp is of use only if there is no more work.
  std::erase_if(counts, [&, most = counts.back()](int n) {
    return only_plausible && n < most && n * other_threads < device_.warp;
  });
  return counts;
}

std::vector<Mapping> Space::direct_shapes(bool only_plausible) const {
  const FusedAxes& outputs = analysis_.outputs;
  const FusedAxes& reduced = analysis_.reduced;
  const auto steps = [&](const Mapping& m) { return ir::ceil_div(reduced.points, m.reducers * m.reduced_lanes()); };
  std::vector<Mapping> all(1);
  vary(all, &Mapping::along, [&](auto&) { return reduced.points > 1 ? std::vector{0, 1} : std::vector{0}; });
  vary(all, &Mapping::lanes, [&](auto& m) { return lane_counts((m.along != 0 ? reduced : outputs).has_vectors); });
  vary(all, &Mapping::reducers, [&](auto& m) { return powers(1, device_.block_threads, steps(m)); });
  vary(all, &Mapping::threads, [&](auto& m) {
    return thread_counts(powers(1, device_.block_threads / m.reducers, outputs.points / m.output_lanes()), m.reducers,
                         only_plausible);
  });
  vary(all, &Mapping::split, [&](auto& m) { return powers(1, most_split_, steps(m) / 2); });
  for (Mapping& m : all) {
    m.unroll = only_plausible ? powers(1, most_unroll() / 2, steps(m) / m.split).back() : 1;
    while (m.unroll > 1 && !(is_legal(m) && estimator_.is_plausible(m, estimator_(m)))) m.unroll /= 2;
  }
  return all;
}

std::vector<Mapping> Space::staged_shapes(const Product& product, bool only_plausible) const {
  const std::int64_t rows = product.rows().own.points;
  const std::int64_t columns = product.columns().own.points;
  std::vector<Mapping> all = {{.staged = 1, .lanes = vector_lanes, .overlap = 1}};
  if (!product.rows().has_vectors && !product.columns().has_vectors) all[0].lanes = 1;
  vary(all, &Mapping::row_tile, [&](auto&) { return powers(1, 8, rows); });
  vary(all, &Mapping::tile, [&](auto&) { return powers(1, 8, columns); });
  vary(all, &Mapping::threads, [&](auto& m) { return powers(1, 32, ir::ceil_div(columns, m.tile)); });
  vary(all, &Mapping::row_threads, [&](auto& m) {
    return thread_counts(powers(1, std::min(256 / m.threads, 64), ir::ceil_div(rows, m.row_tile)), m.threads,
                         only_plausible);
  });
  for (Mapping& m : all) {
    // Each thread should copy about four elements of the wider factor at a time.
    const int chunk = std::clamp(4 * m.block_threads() / std::max(m.width(0), m.width(1)), 8, 32);
    m.unroll = m.chunk = powers(2, only_plausible ? chunk : 4, analysis_.reduced.points).back();
  }
  vary(all, &Mapping::split,
       [&](auto& m) { return powers(1, most_split_, ir::ceil_div(analysis_.reduced.points, m.chunk) / 2); });
  return all;
}

std::vector<Mapping> Space::warp_tile_shapes(const Product& product, bool only_plausible) const {
  const std::int64_t rows = product.rows().own.points;
  const std::int64_t columns = product.columns().own.points;
  std::vector<Mapping> all = {
      {.staged = 2, .lanes = product.rows().has_vectors || product.columns().has_vectors ? vector_lanes : 1}};
  vary(all, &Mapping::row_tile, [&](auto&) { return powers(2, 8, ir::ceil_div(rows, warp_rows)); });
  vary(all, &Mapping::tile, [&](auto&) { return powers(2, 16, ir::ceil_div(columns, warp_columns)); });
  vary(all, &Mapping::threads, [&](auto& m) {
    return powers(warp_columns, 8 * warp_columns, threads_ > 0 ? threads_ / warp_rows : ir::ceil_div(columns, m.tile));
  });
  vary(all, &Mapping::row_threads, [&](auto& m) {
    return threads_ > 0 ? std::vector{std::max(threads_ / m.threads, warp_rows)}
                        : powers(warp_rows, 256 / m.threads, ir::ceil_div(rows, m.row_tile));
  });
  vary(all, &Mapping::split, [&](auto&) { return powers(1, most_split_, analysis_.reduced.points / 64); });
  for (Mapping& m : all) {
    std::tie(m.chunk, m.unroll, m.overlap) = std::tuple(16, 16, 1);
    if (const std::vector<Mapping> best = only_plausible ? ranked(variants(m)) : std::vector<Mapping>(); !best.empty())
      m = best.front();
  }
  return all;
}

std::vector<Mapping> Space::other_shapes() const {
  const std::int64_t positions = analysis_.reduced.points;
  std::vector<Mapping> all(1);
  if (analysis_.kernel.unique) {
    vary(all, &Mapping::threads, [&](auto&) { return powers(32, 1024, positions); });
    vary(all, &Mapping::ways, [&](auto& m) { return powers(2, 16, ir::ceil_div(positions, m.threads)); });
    return all;
  }
  vary(all, &Mapping::threads, [&](auto&) { return powers(32, 256, std::max(analysis_.outputs.points, positions)); });
  vary(all, &Mapping::owners, [&](auto&) { return powers(1, 2048, positions); });
  return all;
}

std::vector<Mapping> Space::variants(const Mapping& shape) const {
  std::vector<Mapping> all = {shape};
  // A multiprocessor has 65,536 registers, and a thread needs 64 of them for anything but the smallest tile.
  const auto residents = [&](const Mapping& m) {
    return iota_vector(1, device_.isa == "cuda" ? std::clamp(1024 / m.block_threads(), 1, 4) + 1 : 2);
  };
  if (shape.has_warp_tiles()) {
    vary(all, &Mapping::chunk, [&](auto&) { return powers(16, 64, analysis_.reduced.points); });
    vary(all, &Mapping::overlap, [](auto&) { return std::vector{1, 2, 3}; });
    vary(all, &Mapping::resident, residents);
    for (Mapping& m : all) m.unroll = m.chunk;
  } else if (shape.staged != 0) {
    vary(all, &Mapping::resident, residents);
    vary(all, &Mapping::chunk, [&](auto&) { return powers(std::min(shape.chunk, 4), 64, analysis_.reduced.points); });
    vary(all, &Mapping::lanes, [&](auto&) { return lane_counts(shape.lanes > 1); });
    vary(all, &Mapping::overlap, [](auto&) { return std::vector{0, 1}; });
    vary(all, &Mapping::unroll, [](auto& m) { return powers(1, m.chunk); });
  } else {
    const std::int64_t blocks = ir::ceil_div(analysis_.outputs.points, shape.threads * shape.output_lanes());
    const std::int64_t steps = ir::ceil_div(analysis_.reduced.points, shape.reducers * shape.reduced_lanes());
    vary(all, &Mapping::tile, [&](auto&) { return powers(1, 4, blocks); });
    vary(all, &Mapping::unroll, [&](auto&) { return powers(1, most_unroll(), steps / shape.split); });
  }
  return all;
}

std::vector<Mapping> Space::ranked(const std::vector<Mapping>& mappings) const {
  // An OpenCL library may run on another device than it was compiled on, so only a measurement picks a larger block.
  const runtime::DeviceInfo usual = usual_gpu(device_.isa == "cuda");
  std::vector<std::tuple<bool, double, const Mapping*>> order;
  for (const Mapping& mapping : mappings) {
    const Estimate estimate = estimator_(mapping);
    const bool is_large =
        mapping.block_threads() > usual.block_threads || estimate.shared_bytes > most_shared_bytes(true);
    if (is_legal(mapping) && estimator_.is_plausible(mapping, estimate))
      order.emplace_back(is_large, estimate.cycles, &mapping);
  }
  std::ranges::sort(order);
  std::vector<Mapping> result;
  result.reserve(order.size());
  for (const auto& [is_large, cycles, mapping] : order) result.push_back(*mapping);
  return result;
}

Mapping Space::decide(const Chooser& choose) const {
  using M = Mapping;
  Remaining left(shapes_, legal_shapes_);
  if (analysis_.kernel.unique) return left.narrow({{"threads", &M::threads}, {"ways", &M::ways}}, choose);
  if (analysis_.kernel.scatters) return left.narrow({{"threads", &M::threads}, {"owners", &M::owners}}, choose);
  const int form = left.narrow({{"staged", &M::staged}}, choose).staged;
  const Fields staged_fields = {{"row_tile", &M::row_tile},
                                {"column_tile", &M::tile},
                                {"column_threads", &M::threads},
                                {"row_threads", &M::row_threads}};
  const Fields direct_fields = {
      {"along", &M::along}, {"lanes", &M::lanes}, {"reducers", &M::reducers}, {"threads", &M::threads}};
  left.narrow(form != 0 ? staged_fields : direct_fields, choose);
  const Mapping& shape = left.narrow({{"split", &M::split}}, choose);

  std::vector<Mapping> legal = variants(shape);
  std::erase_if(legal, [&](const Mapping& m) { return !is_legal(m); });
  std::vector<Mapping> plausible = ranked(legal);
  // The shape was ranked with its own values for the remaining fields, so those stay preferred.
  plausible.insert(plausible.begin(), is_legal(shape) ? shape : legal.at(0));
  const std::array<Fields, 3> variant_fields = {
      Fields{{"tile", &M::tile}, {"unroll", &M::unroll}},
      Fields{{"chunk", &M::chunk},
             {"lanes", &M::lanes},
             {"overlap", &M::overlap},
             {"unroll", &M::unroll},
             {"resident", &M::resident}},
      Fields{{"chunk", &M::chunk}, {"overlap", &M::overlap}, {"resident", &M::resident}}};
  return Remaining(plausible, legal).narrow(variant_fields.at(form), choose);
}

} // namespace halograd::backend::gpu
