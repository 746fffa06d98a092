#include "autotuner/runner/trial.h"

#include <algorithm>
#include <bit>

#include "autotuner/statistics.h"

namespace halograd::tuning {
namespace {

constexpr std::byte poison{0xFF}; // NaN as a float
constexpr std::int64_t margin = 256;
constexpr std::int64_t most_slack = 16 << 20;

} // namespace

Trial::Trial(const protocol::Case& test, const protocol::Program& program, const runtime::Pages& operands)
    : stages_(program.stages), library_(program.library) {
  std::vector<protocol::Buffer> buffers = test.buffers;
  for (const std::int64_t bytes : program.partial_bytes) buffers.push_back({bytes});
  buffers.push_back({test.threads * runtime::aligned(program.scratch_bytes)});
  const auto slack = [](const protocol::Buffer& b) { return b.is_table ? std::min(b.bytes, most_slack) : 0; };
  const auto room = [&](const protocol::Buffer& b) { return runtime::aligned(b.bytes + slack(b)) + margin; };
  std::int64_t total = margin;
  for (const protocol::Buffer& buffer : buffers) total += room(buffer);
  memory_ = runtime::Pages(total);
  std::byte* next = std::fill_n(memory_.data(), margin, poison);
  const std::byte* source = operands.data();
  for (const protocol::Buffer& buffer : buffers) {
    places_.push_back({{next, static_cast<std::size_t>(buffer.bytes)}, slack(buffer)});
    addresses_.push_back(next);
    const std::int64_t given = buffer.read ? buffer.bytes : 0;
    next = std::fill_n(std::copy_n(source, given, next), room(buffer) - given, poison);
    source += given;
  }
  for (const protocol::Stage& stage : stages_) {
    if (functions_.emplace_back(library_.find(stage.symbol)) == nullptr)
      throw std::runtime_error("no symbol " + stage.symbol);
  }
  const bool parallel = std::ranges::any_of(stages_, &protocol::Stage::parallel);
  team_.emplace(parallel ? runtime::usable_threads(test.threads) : 1, places_.back().bytes.data(),
                runtime::aligned(program.scratch_bytes));
}

/// The same ids then meet lines that are not in cache, as fresh ids do.
void Trial::move_tables() {
  constexpr std::int64_t line_pair = 128;
  ++turn_;
  for (std::size_t i = 0; i < places_.size(); ++i) {
    if (places_[i].slack > 0)
      addresses_[i] = places_[i].bytes.data() + turn_ * 513 % (places_[i].slack / line_pair) * line_pair;
  }
}

double Trial::run(int runs) {
  const bool has_tables = std::ranges::any_of(places_, [](const Place& place) { return place.slack > 0; });
  double seconds = 0;
  team_->gather([&] {
    const runtime::KernelFloatMode mode;
    const double start = now();
    for (int run = 0; run < runs; ++run) {
      for (std::size_t i = 0; i < stages_.size(); ++i)
        team_->run(functions_[i], addresses_.data(), stages_[i].tasks, stages_[i].parallel);
      if (has_tables) move_tables();
    }
    seconds = (now() - start) / runs;
  });
  return seconds;
}

void Trial::nudge(std::size_t i, std::uint32_t salt) {
  const std::span<std::byte> bytes = places_[i].bytes;
  for (float& value : std::span(reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float))) {
    const std::uint32_t hash = (std::bit_cast<std::uint32_t>(value) ^ salt) * 0x9E3779B1U;
    value *= 1 + 0x1p-23F * (static_cast<float>(hash >> 28U) - 8);
  }
}

bool Trial::margins_are_intact() const {
  const auto intact = [](const std::byte* first) {
    return std::all_of(first, first + margin, [](std::byte b) { return b == poison; });
  };
  return std::ranges::all_of(places_, [&](const Place& place) {
    return intact(place.bytes.data() - margin) && intact(place.bytes.data() + place.bytes.size());
  });
}

} // namespace halograd::tuning
