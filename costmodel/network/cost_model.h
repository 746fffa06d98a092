#pragma once

#include <memory>

#include "costmodel/network/batch.h"

class CostNetwork;

namespace halograd::cost {

/// What the model expects of a schedule.
struct Forecast {
  double seconds;
  /// The mean error to expect in the logarithm of its time over the default schedule's, or where there is no default,
  /// over that of its task's other schedules.
  double spread;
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

  /// For each trial of the pool.
  std::vector<Forecast> forecast(const Pool& pool);
  /// Only their seconds.
  std::vector<double> predict(const Pool& pool);
  std::vector<std::vector<double>> predict(std::span<const Pool> pools);

  /// For each of the pool's trials, the logit of each `class_of` for its last decision, whatever value that has now.
  /// The network takes only the newest token of each, and has the others in its cache. So the first call is with one
  /// decision, each further call has one more, and trials keep their places. There are at most `network::readers`. One
  /// that is finished is left without decisions.
  std::vector<Logits> last_decision(const Pool& pool);

  /// The seconds that the cost head's output is relative to: the roofline, or for records without one their typical
  /// time.
  double baseline(const Pool& pool) const;
  /// One step of training. Returns the loss.
  double step(const Batch& batch, double learning_rate);

private:
  /// Puts the context's keys and values into the cache, unless they are there.
  void read(const Context& context);

  std::unique_ptr<CostNetwork> network_;
  Vocabulary vocabulary_;
  double typical_seconds_ = 0;
  std::optional<Context> cached_;
};

} // namespace halograd::cost
