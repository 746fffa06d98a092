#pragma once

#include <cstdint>
#include <fstream>
#include <string>

namespace halograd::trainer {

/// A run's figures as CSV rows and as TensorBoard scalars. An empty path turns that log off. The folder must exist.
class Logs {
public:
  /// A run that resumes after `steps_done` keeps the earlier rows up to there, and drops those that it repeats.
  Logs(const std::string& csv_path, const std::string& tensorboard_folder, std::int64_t steps_done);

  void add(std::int64_t step, std::int64_t epoch, const std::string& name, float value);
  /// Of the CSV file, with its line ending. Empty until one is added.
  const std::string& last_row() const { return last_row_; }
  /// Throws if anything could not be written.
  void flush();

private:
  void write_event(std::int64_t step, const std::string& fields);

  std::string csv_path_;
  std::string events_path_;
  std::string last_row_;
  std::ofstream csv_;
  std::ofstream events_;
};

} // namespace halograd::trainer
