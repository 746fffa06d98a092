#pragma once

#include <memory>

#include "costmodel/batch.h"

class CostNetwork;

namespace halograd::cost {

/// A vocabulary and the network's weights. It is for one thread at a time.
class Model {
public:
  using Logits = std::array<float, network::classes>;

  /// One that knows nothing. 0 threads means one for each core.
  explicit Model(std::uint64_t seed = 0, int threads = 0);
  Model(Model&&) noexcept;
  Model& operator=(Model&&) noexcept;
  ~Model();

  /// An Error names the file, and says if it is no model, damaged, or of another version.
  static Model load(const std::filesystem::path& path, int threads = 0);
  void save(const std::filesystem::path& path) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  /// Adds the pools' field names, words and ranges of numbers.
  void grow(std::span<const Pool> pools, std::mt19937_64& random);

  /// The seconds of each trial of each pool.
  std::vector<std::vector<double>> predict(std::span<const Pool> pools);
  std::vector<double> predict(const Pool& pool) { return predict(std::span(&pool, 1)).front(); }
  /// For each trial, how much the model likes each `class_of` its last decision, whatever value that has now.
  std::vector<Logits> last_decision(const Pool& pool);

  /// What the cost head's answer is relative to: the roofline, or else the typical time of records without one.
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
