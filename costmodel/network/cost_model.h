#pragma once

#include <memory>

#include "costmodel/tokens/sentence.h"

class CostNetwork;

namespace halograd::cost {

/// The arrays of one call of the network.
struct Batch {
  static constexpr std::size_t places = std::size_t{network::groups} * network::members;

  /// Empties it, and keeps its memory.
  void clear();
  void set_prefix(int group, const std::array<Token, network::prefix_tokens>& tokens);
  /// `place` is `group * members + member`. The heads answer at the last token. `imitation` is how much the
  /// next-decision head should learn from this schedule.
  void set_suffix(std::size_t place, std::span<const Token> tokens, double imitation = 0);

  std::vector<std::int32_t> prefix_rows = std::vector<std::int32_t>(prefix_size);
  std::vector<float> prefix_weights = std::vector<float>(prefix_size);
  // These grow with the longest suffix.
  std::vector<std::int32_t> rows;
  std::vector<float> weights;
  std::vector<float> is_last;
  std::vector<std::int32_t> next_class;
  std::vector<float> next_weight;
  // For training: the logarithm of each time over the model's baseline, and its weight in the rank loss.
  std::array<float, places> target{};
  std::array<float, places> importance{};

private:
  static constexpr std::size_t prefix_size = std::size_t{network::groups} * network::prefix_tokens * network::bag;

  void resize(std::size_t tokens);
};

/// A vocabulary and the network's weights. It is for one thread at a time.
class CostModel {
public:
  using Logits = std::array<float, network::classes>;

  /// An untrained cost model. 0 threads means one for each core.
  explicit CostModel(std::uint64_t seed = 0, int threads = 0);
  CostModel(CostModel&&) noexcept;
  CostModel& operator=(CostModel&&) noexcept;
  ~CostModel();

  /// An Error names the file, and says if it is no model, damaged, or of another version.
  static CostModel load(const std::filesystem::path& path, int threads = 0);
  void save(const std::filesystem::path& path) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  /// Adds the pools' field names, words and ranges of numbers.
  void grow(std::span<const Pool> pools, std::mt19937_64& random);

  /// The seconds of each trial of each pool.
  std::vector<std::vector<double>> predict(std::span<const Pool> pools);
  std::vector<double> predict(const Pool& pool) { return predict(std::span(&pool, 1)).front(); }
  /// For each trial, the logit of each `class_of` for its last decision, whatever value that decision has now.
  std::vector<Logits> last_decision(const Pool& pool);

  /// The seconds that the cost head's output is relative to: the roofline, or for records without one their typical
  /// time.
  double baseline(const Pool& pool) const;
  /// One step of training. Returns the loss.
  double step(const Batch& batch, double learning_rate);

private:
  using Answer = std::function<void(std::size_t pool, std::size_t trial, float cost, const Logits& next)>;

  void run(std::span<const Pool> pools, bool before_last, const Answer& answer);

  std::unique_ptr<CostNetwork> network_;
  Vocabulary vocabulary_;
  double typical_seconds_ = 0;
};

} // namespace halograd::cost
