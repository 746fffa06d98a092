#pragma once

#include <array>
#include <map>
#include <span>
#include <unordered_map>

#include "costmodel/records/records.h"

namespace halograd::cost {

/// The parts of a sentence. Each has names of its own.
enum class Part : std::uint8_t { Hardware, Task, Schedule, Derived, Structure };
inline constexpr std::array all_parts = {Part::Hardware, Part::Task, Part::Schedule, Part::Derived, Part::Structure};

/// How one field is embedded. A number has no row of its own. It weights one row by its logarithm, one by how often two
/// divides it, and those of the two knots around it, so that unseen numbers have a meaning too.
struct Term {
  /// The rows from `first_row` on. Only decisions have those from `Default` on.
  enum Row : std::uint8_t { Name, Logarithm, Twos, UnknownWord, Default, Departure, Next, NextDefault };

  struct Knot {
    double at;
    int row;
  };

  int row(Row which) const { return first_row + which; }
  /// A logarithm that takes any sign, centred and scaled by the numbers that were first seen.
  double scaled(double number) const;
  /// The knots on either side, with their weights. There must be at least one.
  std::array<std::pair<int, double>, 2> knots_around(double scaled_number) const;

  int first_row = 0;
  double unit = 1; ///< numbers far below this count as 0
  double centre = 0;
  double spread = 1;
  std::vector<Knot> knots; ///< ascending; none until a number is seen
  std::map<std::string, int> words;
};

/// The field names and words that a model knows. It only grows, and growing does not change a prediction.
class Vocabulary {
public:
  static constexpr int empty_row = 0;
  static constexpr int start_row = 1;
  static constexpr int end_row = 2; ///< says that no decision follows

  /// A row that growing added. It starts as this sum of older rows, or at random.
  struct NewRow {
    int row;
    std::vector<std::pair<int, double>> like;
    bool random = false;
  };

  /// Null if the name is unknown.
  const Term* find(Part part, const std::string& name) const;
  int rows() const { return rows_; }

  std::vector<NewRow> grow(std::span<const Pool> pools);

  std::string text() const;
  /// Throws an Error unless `text` is one that `text()` gave.
  static Vocabulary parse(const std::string& text);

private:
  struct Sample;

  void grow(Part part, const std::string& name, Sample& sample, std::vector<NewRow>& added);

  std::array<std::unordered_map<std::string, Term>, all_parts.size()> terms_;
  int rows_ = 3;
};

} // namespace halograd::cost
