#include "autotuner/measure/runner/harness.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "backends/link/shared_library.h"
#include "backends/runtime/host/team.h"
#include "support/statistics.h"

namespace halograd::tuning {
namespace {

constexpr std::byte poison{0xFF}; // NaN as a float
constexpr std::int64_t margin = 256;
constexpr std::int64_t most_slack = 16 << 20;

class OnProcessor : public Harness::Launcher {
public:
  OnProcessor(const protocol::Program& program, int threads, const std::vector<Harness::Place>& places)
      : stages_(program.stages), library_(program.library), places_(places),
        team_(std::ranges::any_of(stages_, &protocol::Stage::parallel) ? runtime::usable_threads(threads) : 1,
              places.back().bytes.data(), runtime::aligned(program.scratch_bytes)) {
    for (const Harness::Place& place : places) addresses_.push_back(place.bytes.data());
    for (const protocol::Stage& stage : stages_) {
      if (functions_.emplace_back(library_.find(stage.symbol)) == nullptr)
        throw std::runtime_error("no symbol " + stage.symbol);
    }
  }

  double run(int runs) override {
    const bool has_tables = std::ranges::any_of(places_, [](const Harness::Place& place) { return place.slack > 0; });
    double seconds = 0;
    team_.with_workers([&] {
      const runtime::KernelFloatMode mode;
      const double start = now();
      for (int run = 0; run < runs; ++run) {
        for (std::size_t i = 0; i < stages_.size(); ++i)
          team_.run(functions_[i], addresses_.data(), stages_[i].tasks, stages_[i].parallel);
        if (has_tables) move_tables();
      }
      seconds = (now() - start) / runs;
    });
    return seconds;
  }

private:
  /// Shifts each table, so that the same ids miss the cache as the fresh ids of real training do.
  void move_tables() {
    constexpr std::int64_t line_pair = 128;
    ++turn_;
    for (std::size_t i = 0; i < places_.size(); ++i) {
      if (places_[i].slack > 0)
        addresses_[i] = places_[i].bytes.data() + turn_ * 513 % (places_[i].slack / line_pair) * line_pair;
    }
  }

  std::vector<protocol::Stage> stages_;
  SharedLibrary library_;
  std::vector<Harness::Place> places_;
  std::vector<halograd_stage> functions_;
  std::vector<void*> addresses_;
  std::int64_t turn_ = 0;
  runtime::Team team_;
};

/// The first run takes the harness's memory to the device and back, margins and all.
class OnDevice : public Harness::Launcher {
public:
  OnDevice(protocol::Program program, runtime::Device& device, const runtime::Pages& memory,
           const std::vector<Harness::Place>& places)
      : program_(std::move(program)), device_(device), host_(memory.data()),
        memory_(device.allocate(std::ssize(memory))), whole_{memory_.get(), 0, std::ssize(memory)} {
    std::vector<runtime::Region> buffers;
    buffers.reserve(places.size());
    for (const Harness::Place& place : places)
      buffers.push_back(whole_.part(place.bytes.data() - host_, std::ssize(place.bytes)));
    std::ranges::fill(places.back().bytes, std::byte{0}); // in place of scratch, the status record
    for (const protocol::Stage& stage : program_.stages) {
      launches_.push_back(
          {program_.source.c_str(), stage.symbol.c_str(), stage.tasks, stage.threads, stage.shared_bytes, buffers, 0});
    }
    device_.load(launches_);
  }

  /// The runs are one graph, as the kernels of a step are, so that launching them does not count.
  double run(int runs) override {
    const bool is_first = !sequence_;
    if (is_first) device_.write(whole_, host_);
    if (runs != std::exchange(runs_, runs)) {
      std::vector<runtime::Launch> all;
      for (int run = 0; run < runs; ++run) all.insert(all.end(), launches_.begin(), launches_.end());
      sequence_ = device_.prepare(all);
      if (!is_first) sequence_->queue_all(); // a graph's first launch also uploads it
    }
    const double seconds = device_.time([&] { sequence_->queue_all(); });
    if (is_first) device_.read(whole_, host_);
    device_.wait();
    return seconds / runs;
  }

private:
  protocol::Program program_;
  runtime::Device& device_;
  std::byte* host_;
  runtime::Device::Memory memory_;
  runtime::Region whole_;
  std::vector<runtime::Launch> launches_;
  std::unique_ptr<runtime::Sequence> sequence_;
  int runs_ = 0;
};

} // namespace

Harness::Harness(const protocol::Case& test, const protocol::Program& program, const runtime::Pages& operands,
                 runtime::Device* device) {
  const bool on_device = device != nullptr;
  const std::int64_t alignment = on_device ? runtime::device_alignment : runtime::alignment;
  std::vector<protocol::Buffer> buffers = test.buffers;
  for (const std::int64_t bytes : program.partial_bytes) buffers.push_back({bytes});
  buffers.push_back({on_device ? alignment : test.threads * runtime::aligned(program.scratch_bytes)});
  const auto slack = [&](const protocol::Buffer& b) {
    return b.is_table && !on_device ? std::min(b.bytes, most_slack) : 0;
  };
  const auto room = [&](const protocol::Buffer& b) { return runtime::aligned(b.bytes + slack(b) + margin, alignment); };
  std::int64_t total = room({});
  for (const protocol::Buffer& buffer : buffers) total += room(buffer);
  memory_ = runtime::Pages(total);
  std::byte* next = std::fill_n(memory_.data(), room({}), poison);
  const std::byte* source = operands.data();
  for (const protocol::Buffer& buffer : buffers) {
    places_.push_back({{next, static_cast<std::size_t>(buffer.bytes)}, slack(buffer)});
    const std::int64_t given = buffer.read ? buffer.bytes : 0;
    next = std::fill_n(std::copy_n(source, given, next), room(buffer) - given, poison);
    source += given;
  }
  if (on_device)
    launcher_ = std::make_unique<OnDevice>(program, *device, memory_, places_);
  else
    launcher_ = std::make_unique<OnProcessor>(program, test.threads, places_);
}

void Harness::nudge(std::size_t i, std::uint32_t salt) {
  const std::span<std::byte> bytes = places_[i].bytes;
  for (float& value : std::span(reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float))) {
    const std::uint32_t hash = (std::bit_cast<std::uint32_t>(value) ^ salt) * 0x9E3779B1U;
    value *= 1 + 0x1p-23F * (static_cast<float>(hash >> 28U) - 8);
  }
}

bool Harness::margins_are_intact() const {
  const auto intact = [](const std::byte* first) {
    return std::all_of(first, first + margin, [](std::byte b) { return b == poison; });
  };
  return std::ranges::all_of(places_, [&](const Place& place) {
    return intact(place.bytes.data() - margin) && intact(place.bytes.data() + place.bytes.size());
  });
}

} // namespace halograd::tuning
