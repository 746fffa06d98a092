#include "backends/gpu/space.h"

#include <algorithm>
#include <bit>

#include <fmt/core.h>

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

/// Asks for each field in turn, and leaves the mappings that agree with the answers.
void narrow(std::vector<const Mapping*>& left, const Fields& fields, const Chooser& choose) {
  for (const Field& field : fields) {
    Choice choice{field.name, {}, left.front()->*field.member};
    for (const Mapping* mapping : left) {
      const auto at = std::ranges::lower_bound(choice.values, mapping->*field.member);
      if (at == choice.values.end() || *at != mapping->*field.member) choice.values.insert(at, mapping->*field.member);
    }
    const std::int64_t chosen = choose(choice);
    std::erase_if(left, [&](const Mapping* mapping) { return mapping->*field.member != chosen; });
  }
}

std::vector<const Mapping*> addresses(const std::vector<Mapping>& mappings) {
  std::vector<const Mapping*> all;
  all.reserve(mappings.size());
  for (const Mapping& mapping : mappings) all.push_back(&mapping);
  return all;
}

} // namespace

Space::Space(const Kernel& kernel, const runtime::DeviceInfo& device, bool may_split)
    : anatomy_(kernel), device_(device), estimator_(anatomy_, device) {
  const int most_split = may_split ? 256 : 1;
  std::vector<Mapping> all = kernel.unique || kernel.scatters ? other_shapes() : direct_shapes(most_split);
  if (anatomy_.product) std::ranges::copy(staged_shapes(*anatomy_.product, most_split), std::back_inserter(all));
  shapes_ = ranked(all);
  if (shapes_.empty())
    throw Error(fmt::format("a computation of {} is too large for a GPU's grid", kernel.shape_text()));
}

std::vector<Mapping> Space::direct_shapes(int most_split) const {
  const Bundle& outputs = anatomy_.outputs;
  const Bundle& reduced = anatomy_.reduced;
  const auto steps = [&](const Mapping& m) { return ir::ceil_div(reduced.points, m.reducers * m.reduced_lanes()); };
  std::vector<Mapping> all(1);
  vary(all, &Mapping::along, [&](auto&) { return reduced.points > 1 ? std::vector{0, 1} : std::vector{0}; });
  vary(all, &Mapping::lanes, [&](auto& m) { return lane_counts((m.along != 0 ? reduced : outputs).has_vectors); });
  vary(all, &Mapping::reducers, [&](auto& m) { return powers(1, device_.block_threads, steps(m)); });
  vary(all, &Mapping::threads, [&](auto& m) {
    std::vector<int> values = powers(1, device_.block_threads / m.reducers, outputs.points / m.output_lanes());
    // Less than a warp is of use only if there is no more work.
    std::erase_if(values, [&, most = values.back()](int n) { return n < most && n * m.reducers < device_.warp; });
    return values;
  });
  vary(all, &Mapping::split, [&](auto& m) { return powers(1, most_split, steps(m) / 2); });
  for (Mapping& m : all) {
    m.unroll = powers(1, 4, steps(m) / m.split).back();
    while (m.unroll > 1 && !estimator_.is_legal(m, estimator_(m))) m.unroll /= 2;
  }
  return all;
}

std::vector<Mapping> Space::staged_shapes(const Product& product, int most_split) const {
  const std::int64_t rows = product.rows().own.points;
  const std::int64_t columns = product.columns().own.points;
  std::vector<Mapping> all = {{.staged = 1, .lanes = vector_lanes, .overlap = 1}};
  if (!product.rows().has_vectors && !product.columns().has_vectors) all[0].lanes = 1;
  vary(all, &Mapping::row_tile, [&](auto&) { return powers(1, 8, rows); });
  vary(all, &Mapping::tile, [&](auto&) { return powers(1, 8, columns); });
  vary(all, &Mapping::threads, [&](auto& m) { return powers(1, 32, ir::ceil_div(columns, m.tile)); });
  vary(all, &Mapping::row_threads, [&](auto& m) {
    std::vector<int> values = powers(1, std::min(256 / m.threads, 64), ir::ceil_div(rows, m.row_tile));
    std::erase_if(values, [&, most = values.back()](int n) { return n < most && n * m.threads < device_.warp; });
    return values;
  });
  for (Mapping& m : all) {
    // Each thread is to copy about four elements of the wider factor at a time.
    const int chunk = std::clamp(4 * m.block_threads() / std::max(m.width(0), m.width(1)), 8, 32);
    m.chunk = powers(2, chunk, anatomy_.reduced.points).back();
    m.unroll = m.chunk;
  }
  vary(all, &Mapping::split,
       [&](auto& m) { return powers(1, most_split, ir::ceil_div(anatomy_.reduced.points, m.chunk) / 2); });
  return all;
}

std::vector<Mapping> Space::other_shapes() const {
  const std::int64_t positions = anatomy_.reduced.points;
  std::vector<Mapping> all(1);
  if (anatomy_.kernel.unique) {
    vary(all, &Mapping::threads, [&](auto&) { return powers(32, 1024, positions); });
    vary(all, &Mapping::ways, [&](auto& m) { return powers(2, 16, ir::ceil_div(positions, m.threads)); });
    return all;
  }
  vary(all, &Mapping::threads, [&](auto&) { return powers(32, 256, std::max(anatomy_.outputs.points, positions)); });
  vary(all, &Mapping::owners, [&](auto&) { return powers(1, 2048, positions); });
  return all;
}

std::vector<Mapping> Space::variants(const Mapping& shape) const {
  std::vector<Mapping> all = {shape};
  if (shape.staged != 0) {
    vary(all, &Mapping::chunk, [&](auto&) { return powers(std::min(shape.chunk, 4), 64, anatomy_.reduced.points); });
    vary(all, &Mapping::lanes, [&](auto&) { return lane_counts(shape.lanes > 1); });
    vary(all, &Mapping::overlap, [](auto&) { return std::vector{0, 1}; });
    vary(all, &Mapping::unroll, [](auto& m) { return powers(1, m.chunk); });
  } else {
    const std::int64_t blocks = ir::ceil_div(anatomy_.outputs.points, shape.threads * shape.output_lanes());
    const std::int64_t steps = ir::ceil_div(anatomy_.reduced.points, shape.reducers * shape.reduced_lanes());
    vary(all, &Mapping::tile, [&](auto&) { return powers(1, 4, blocks); });
    vary(all, &Mapping::unroll, [&](auto&) { return powers(1, 8, steps / shape.split); });
  }
  all = ranked(all);
  all.insert(all.begin(), shape); // it was ranked with these values, so they stay preferred
  return all;
}

std::vector<Mapping> Space::ranked(const std::vector<Mapping>& mappings) const {
  // An OpenCL library may run on another device than it was compiled on, so only a measurement picks a larger block.
  const runtime::DeviceInfo usual = usual_gpu(device_.isa == "cuda");
  std::vector<std::tuple<bool, double, const Mapping*>> order;
  for (const Mapping& mapping : mappings) {
    const Estimate estimate = estimator_(mapping);
    const bool is_large = mapping.block_threads() > usual.block_threads ||
                          estimate.shared_bytes > static_cast<double>(usual.block_shared_bytes);
    if (estimator_.is_legal(mapping, estimate)) order.emplace_back(is_large, estimate.cycles, &mapping);
  }
  std::ranges::sort(order);
  std::vector<Mapping> result;
  result.reserve(order.size());
  for (const auto& [is_large, cycles, mapping] : order) result.push_back(*mapping);
  return result;
}

Mapping Space::decide(const Chooser& choose) const {
  using M = Mapping;
  std::vector<const Mapping*> left = addresses(shapes_);
  if (anatomy_.kernel.unique || anatomy_.kernel.scatters) {
    const Field second = anatomy_.kernel.unique ? Field{"ways", &M::ways} : Field{"owners", &M::owners};
    narrow(left, {{"threads", &M::threads}, second}, choose);
    return *left.front();
  }
  narrow(left, {{"staged", &M::staged}}, choose);
  const bool staged = left.front()->staged != 0;
  narrow(left,
         staged ? Fields{{"row_tile", &M::row_tile},
                         {"column_tile", &M::tile},
                         {"column_threads", &M::threads},
                         {"row_threads", &M::row_threads},
                         {"split", &M::split}}
                : Fields{{"along", &M::along},
                         {"lanes", &M::lanes},
                         {"reducers", &M::reducers},
                         {"threads", &M::threads},
                         {"split", &M::split}},
         choose);
  const std::vector<Mapping> finer = variants(*left.front());
  left = addresses(finer);
  narrow(left,
         staged ? Fields{{"chunk", &M::chunk}, {"lanes", &M::lanes}, {"overlap", &M::overlap}, {"unroll", &M::unroll}}
                : Fields{{"tile", &M::tile}, {"unroll", &M::unroll}},
         choose);
  return *left.front();
}

} // namespace halograd::backend::gpu
