// halograd-runner checks and times one kernel at a time. It is a process of its own, without Halide, so that
// a candidate which crashes or hangs costs only itself.

#include <sys/prctl.h>
#include <sys/resource.h>

#include <bit>
#include <cmath>
#include <csignal>
#include <cstring>
#include <iostream>
#include <optional>

#include "autotuner/runner/protocol.h"
#include "autotuner/statistics.h"
#include "backends/runtime/memory.h"
#include "backends/runtime/team.h"
#include "backends/shared_library.h"

namespace halograd::tuning {
namespace {

using Bytes = std::vector<std::byte>;

constexpr std::byte poison{0xFF}; // NaN as a float
constexpr std::int64_t margin = 256;

/// A kernel with buffers of its own, each between poisoned margins.
class Trial {
public:
  Trial(const protocol::Case& test, const protocol::Program& program, const runtime::Pages& operands)
      : program_(program), library_(program.library) {
    for (const protocol::Buffer& buffer : test.buffers) sizes_.push_back(buffer.bytes);
    sizes_.insert(sizes_.end(), program.partial_bytes.begin(), program.partial_bytes.end());
    sizes_.push_back(test.threads * runtime::aligned(program.scratch_bytes));
    std::int64_t total = margin;
    for (const std::int64_t size : sizes_) total += runtime::aligned(size) + margin;
    memory_ = runtime::Pages(total);
    std::fill_n(memory_.data(), total, poison);
    std::byte* next = memory_.data() + margin;
    const std::byte* source = operands.data();
    for (std::size_t i = 0; i < sizes_.size(); next += runtime::aligned(sizes_[i++]) + margin) {
      buffers_.push_back(next);
      if (i >= test.buffers.size() || !test.buffers[i].read) continue;
      std::copy_n(source, sizes_[i], next);
      source += sizes_[i];
    }
    for (const protocol::Stage& stage : program.stages) {
      if (stages_.emplace_back(library_.find(stage.symbol)) == nullptr)
        throw std::runtime_error("no symbol " + stage.symbol);
    }
    const bool parallel =
        std::any_of(program.stages.begin(), program.stages.end(), [](const auto& stage) { return stage.parallel; });
    team_.emplace(parallel ? runtime::usable_threads(test.threads) : 1, static_cast<std::byte*>(buffers_.back()),
                  runtime::aligned(program.scratch_bytes));
  }

  /// Seconds for each of `runs` runs in a row.
  double run(int runs) {
    double seconds = 0;
    team_->gather([&] {
      const runtime::KernelFloatMode mode;
      const double start = now();
      for (int run = 0; run < runs; ++run) {
        for (std::size_t i = 0; i < stages_.size(); ++i)
          team_->run(stages_[i], buffers_.data(), program_.stages[i].tasks, program_.stages[i].parallel);
      }
      seconds = (now() - start) / runs;
    });
    return seconds;
  }

  /// Moves every float of a buffer by a few units in the last place. Equal values stay equal, and zeros stay.
  void nudge(std::size_t i, std::uint32_t salt) {
    for (float& value : std::span(static_cast<float*>(buffers_[i]), sizes_[i] / sizeof(float))) {
      const std::uint32_t hash = (std::bit_cast<std::uint32_t>(value) ^ salt) * 0x9E3779B1U;
      value *= 1 + 0x1p-23F * (static_cast<float>(hash >> 28U) - 8);
    }
  }

  std::span<const std::byte> buffer(std::size_t i) const {
    return {static_cast<const std::byte*>(buffers_[i]), static_cast<std::size_t>(sizes_[i])};
  }

  bool margins_are_intact() const {
    const auto intact = [](const std::byte* first) {
      return std::all_of(first, first + margin, [](std::byte b) { return b == poison; });
    };
    for (std::size_t i = 0; i < sizes_.size(); ++i) {
      if (!intact(buffer(i).data() - margin) || !intact(buffer(i).data() + sizes_[i])) return false;
    }
    return true;
  }

private:
  const protocol::Program& program_;
  backend::SharedLibrary library_;
  std::vector<halograd_stage> stages_;
  std::vector<std::int64_t> sizes_;
  runtime::Pages memory_;
  std::vector<void*> buffers_;
  std::optional<runtime::Team> team_;
};

std::span<const float> floats(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const float*>(bytes.data()), bytes.size() / sizeof(float)};
}

/// The largest finite difference between two buffers. With `from` empty or not finite, it is taken from zero.
float largest_change(std::span<const float> to, std::span<const float> from = {}) {
  float largest = 0;
  for (std::size_t i = 0; i < to.size(); ++i) {
    const float change = std::abs(to[i] - (i < from.size() && std::isfinite(from[i]) ? from[i] : 0));
    if (std::isfinite(change)) largest = std::max(largest, change);
  }
  return largest;
}

bool agrees(std::span<const float> got, std::span<const float> expected, float allowance) {
  return std::equal(got.begin(), got.end(), expected.begin(), [&](float a, float b) {
    return a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= allowance + 1e-6F * std::abs(b);
  });
}

/// What the reference makes of a case.
class Expectation {
public:
  explicit Expectation(const protocol::Case& test) : file(test.file), operands(test.file) {
    Trial reference(test, test.reference, operands);
    const auto keep = [&](std::vector<Bytes>& copies) {
      for (std::size_t i = 0; i < test.buffers.size(); ++i) {
        const auto bytes = reference.buffer(i).first(test.buffers[i].written ? test.buffers[i].bytes : 0);
        copies.emplace_back(bytes.begin(), bytes.end());
      }
    };
    keep(before_);
    reference.run(1);
    keep(after_);
  }

  std::string fault_in(const Trial& trial, const protocol::Case& test) {
    if (!trial.margins_are_intact()) return "wrote outside its buffers";
    for (std::size_t i = 0; i < test.buffers.size(); ++i) {
      if (!test.buffers[i].written) continue;
      const bool right =
          test.buffers[i].is_float ? is_close(trial, test, i) : std::ranges::equal(trial.buffer(i), after_[i]);
      if (!right) return "computed a wrong value";
    }
    return "";
  }

  std::string file;
  runtime::Pages operands;

private:
  /// Sums in another order differ by rounding. The allowance is relative to how much the kernel changes the
  /// buffer, because an update in place is small beside the weights.
  bool is_close(const Trial& trial, const protocol::Case& test, std::size_t i) {
    const auto got = floats(trial.buffer(i));
    const auto expected = floats(after_[i]);
    if (agrees(got, expected, 2e-3F * largest_change(expected, floats(before_[i])))) return true;
    if (residue_.empty()) find_residues(test);
    return agrees(got, expected, 4 * residue_[i]);
  }

  /// Where terms cancel, as in the gradient of a bias before a normalisation, a result is all rounding error. It
  /// shows as how far the reference's own result moves when the last bits of the operands do.
  void find_residues(const protocol::Case& test) {
    residue_.assign(test.buffers.size(), 0);
    for (std::uint32_t salt = 0; salt < 4; ++salt) {
      Trial nudged(test, test.reference, operands);
      float scale = 0;
      for (std::size_t i = 0; i < test.buffers.size(); ++i) {
        if (!test.buffers[i].read || !test.buffers[i].is_float) continue;
        scale = std::max(scale, largest_change(floats(nudged.buffer(i))));
        nudged.nudge(i, salt);
      }
      nudged.run(1);
      for (std::size_t i = 0; i < test.buffers.size(); ++i) {
        if (!test.buffers[i].written || !test.buffers[i].is_float) continue;
        const float moved = largest_change(floats(nudged.buffer(i)), floats(after_[i]));
        // A larger move is a comparison that fell the other way, and must not excuse a fault.
        if (moved <= 1e-3F * scale) residue_[i] = std::max(residue_[i], moved);
      }
    }
  }

  std::vector<float> residue_; ///< for each buffer, once a candidate has needed it
  std::vector<Bytes> before_;
  std::vector<Bytes> after_;
};

/// Other work on the machine only ever adds time, so a low quantile is the steadiest figure.
double time_of(Trial& trial, double first, const protocol::Request& request) {
  constexpr double shortest_sample = 200e-6;
  const double warm = std::min(first, trial.run(1));
  const int runs = static_cast<int>(std::clamp(shortest_sample / std::max(warm, 1e-8), 1.0, 1e4));
  std::vector<double> samples;
  for (const double end = now() + request.budget_seconds; samples.size() < 3 || now() < end;) {
    samples.push_back(trial.run(runs));
    if (std::min(warm, quantile(samples, 0)) > request.hopeless_seconds) break;
  }
  return quantile(samples, 0.2);
}

protocol::Reply answer(const protocol::Request& request, std::optional<Expectation>& expectation) {
  if (!expectation || expectation->file != request.test.file) expectation.emplace(request.test);
  Trial trial(request.test, request.candidate, expectation->operands);
  const double first = trial.run(1);
  const std::string fault = expectation->fault_in(trial, request.test);
  return {fault.empty() ? time_of(trial, first, request) : 0, fault};
}

} // namespace
} // namespace halograd::tuning

int main() try {
  prctl(PR_SET_PDEATHSIG, SIGKILL); // a hung candidate must not outlive a killed tuner
  const rlimit no_core_files{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_files);
  std::optional<halograd::tuning::Expectation> expectation;
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << nlohmann::json(answer(nlohmann::json::parse(line), expectation)).dump() << std::endl;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "halograd-runner: " << error.what() << '\n';
  return 1;
}
