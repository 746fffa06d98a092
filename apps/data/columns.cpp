// Assigns a table's columns to inputs.

#include "apps/data/columns.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include <fmt/format.h>

#include "apps/data/binding.h"
#include "apps/data/cells.h"
#include "apps/data/names.h"
#include "halograd/error.h"
#include "support/digest.h"

namespace halograd::data {
namespace {

/// Such as "x", "x3", "x_3" and "x[3]" for the input "x".
bool is_named_for(const std::string& column, const std::string& input) {
  return column.starts_with(input) && column.find_first_not_of("_.[]0123456789", input.size()) == std::string::npos;
}

bool takes_columns(const InputSpec& spec, std::int64_t width) { return width > 0 && coding_for({1, width}, spec); }

/// Whether a flag says something that the earlier table's did not.
bool is_new_flag(const std::vector<std::string>& given, const std::vector<std::string>& earlier) {
  return !given.empty() && given != earlier;
}

class ColumnAssigner {
public:
  ColumnAssigner(const Table& table, const std::vector<InputSpec>& specs, const Sources& sources)
      : table_(table), specs_(specs), sources_(sources), preparation_(*sources.preparation),
        left_(table.columns.size()), assigned_(specs.size()) {
    std::iota(left_.begin(), left_.end(), 0);
  }

  std::vector<Binding> assign() {
    for (const InputSpec& spec : specs_) {
      if (!spec.is_batched) throw refusal(fmt::format("a table cannot hold '{}', which has no batch axis", spec.name));
    }
    // pandas and R write the rows' names under an empty heading.
    if (const std::string& name = table_.columns[0].name;
        table_.has_header && left_.size() > 1 && (name.empty() || name == "Unnamed: 0"))
      leave_out_index();
    const bool skips_others = is_new_flag(sources_.skipped_columns, preparation_.skipped_columns);
    if (skips_others) skip_flagged();
    follow_earlier(skips_others);
    if (std::ranges::any_of(assigned_, &Columns::empty)) {
      if (!skips_others) skip_flagged();
      assign_by_name();
      assign_by_place();
    }
    std::vector<Binding> all;
    for (std::size_t i = 0; i < specs_.size(); ++i) all.push_back(settle(assigned_[i], specs_[i]));
    return all;
  }

private:
  /// The earlier layout of this input. Null if its size has changed, since the weights for it cannot be loaded then.
  const ColumnLayout* earlier_for(const InputSpec& spec) const {
    const auto found = preparation_.inputs.find(spec.name);
    if (found == preparation_.inputs.end()) return nullptr;
    const ColumnLayout& earlier = found->second;
    const bool has_same_classes = earlier.classes.empty() || std::ssize(earlier.classes) == spec.classes;
    return has_same_classes && takes_columns(spec, std::ssize(earlier.places)) ? &earlier : nullptr;
  }

  void skip_flagged() {
    for (const std::string& wanted : sources_.skipped_columns) {
      const bool is_index = wanted == "1" || wanted == table_.columns[0].name; // it may have been dropped
      const Columns found = take(called(wanted));
      skipped_.insert(found.begin(), found.end());
      if (is_index) index_.clear();
      if (!found.empty() || is_index) continue;
      // With several tables, the column may be in another.
      if (sources_.files.size() == 1 && preparation_.inputs.empty())
        throw refusal(fmt::format("--skip-column: no column is '{}'", wanted));
      sources_.note(fmt::format("{}: it has no column '{}' to skip", table_.file, wanted));
    }
  }

  void follow_earlier(bool skips_others) {
    const bool has_other_targets = is_new_flag(sources_.target_columns, preparation_.target_columns);
    Columns flagged;
    for (const std::string& wanted : has_other_targets ? sources_.target_columns : std::vector<std::string>())
      std::ranges::copy(called(wanted), std::back_inserter(flagged));
    // Names in this table's header win over positions from an earlier table that had no header.
    const bool has_telling_headings =
        table_.has_header && (left_.size() < table_.columns.size() || !named_as_targets(table_, left_).empty() ||
                              starts_with_index(table_, true));
    for (std::size_t i = 0; i < specs_.size(); ++i) {
      const ColumnLayout* const earlier = earlier_for(specs_[i]);
      if (earlier == nullptr || (specs_[i].is_target && has_other_targets)) continue;
      const Columns among = without(left_, flagged);
      if (table_.has_header && !earlier->names.empty()) {
        assigned_[i] = take(find_by_name(table_, among, *earlier));
        if (assigned_[i].empty() && earlier->change == ColumnLayout::Change::None && !specs_[i].is_target)
          throw lacking(table_, among, *earlier);
      } else if (!has_telling_headings && (earlier->names.empty() || !starts_with_index(table_, true)) &&
                 !has_other_targets && !skips_others) {
        assigned_[i] = take(find_by_place(table_, among, *earlier, preparation_));
      }
    }
  }

  void assign_by_name() {
    for (std::size_t i = 0; i < specs_.size(); ++i) {
      const InputSpec& spec = specs_[i];
      if (!assigned_[i].empty() || (spec.is_target && !sources_.target_columns.empty())) continue;
      const std::string name = undecorated(spec.name);
      Columns named = where([&](const Table::Column& column) {
        return is_named_for(column.name, spec.name) || is_named_for(column.name, name);
      });
      for (const std::string& wanted : sources_.target_columns) named = without(named, called(wanted));
      if (!takes_columns(spec, std::ssize(named))) continue;
      const bool is_among_features = is_coordinate(table_, named[0]) && std::ranges::binary_search(left_, named[0] - 1);
      if (!spec.is_target || !is_among_features) assigned_[i] = take(named);
    }
  }

  void assign_by_place() {
    std::vector<std::size_t> inputs;
    std::vector<std::size_t> targets;
    for (std::size_t i = 0; i < specs_.size(); ++i) {
      if (assigned_[i].empty()) (specs_[i].is_target ? targets : inputs).push_back(i);
    }
    if (inputs.empty() && targets.empty()) return;
    const auto width_of = [&](const std::vector<std::size_t>& group) {
      std::int64_t total = 0;
      for (const std::size_t i : group) total += specs_[i].elements();
      return total;
    };
    const std::int64_t features = width_of(inputs);
    const InputSpec* const target = targets.size() == 1 ? &specs_[targets[0]] : nullptr;
    const auto fits = [&](std::int64_t width) {
      return width - features == width_of(targets) || (target != nullptr && takes_columns(*target, width - features));
    };
    leave_out_spare(fits, !targets.empty(), target);
    const std::int64_t spare = std::ssize(left_) - features;
    Columns of_targets = spare > 0 ? flagged_targets() : Columns();
    if (of_targets.empty() && spare > 0 && (targets.empty() || fits(std::ssize(left_))))
      of_targets = marked_targets(table_, left_, spare, target);
    take(of_targets);
    // A target column is dropped if no input needs it, as when `predict` gets the file for `train`.
    if (targets.empty()) of_targets.clear();
    const bool is_enough = of_targets.empty() ? fits(std::ssize(left_))
                                              : (inputs.empty() || std::ssize(left_) == features) &&
                                                    fits(features + std::ssize(of_targets));
    if (!is_enough) throw wrong_width(features, width_of(targets), target, std::ssize(of_targets));
    if (of_targets.empty() && !targets.empty()) of_targets = take(unmarked_targets(table_, left_, spare, target));
    if (!inputs.empty() && !targets.empty())
      sources_.note(fmt::format("{}: the target is {}", table_.file, described(table_, of_targets)));

    const auto divide_among = [&](const std::vector<std::size_t>& group, const Columns& columns) {
      auto next = columns.begin();
      for (const std::size_t i : group) {
        const auto end = group.size() == 1 ? columns.end() : next + specs_[i].elements();
        assigned_[i].assign(std::exchange(next, end), end);
      }
    };
    divide_among(inputs, left_);
    divide_among(targets, of_targets);
  }

  /// Leaves out an index, or text that is not the target, if the table is too wide by just those.
  void leave_out_spare(const std::function<bool(std::int64_t)>& fits, bool needs_target, const InputSpec* target) {
    Columns marked;
    for (const std::string& wanted : sources_.target_columns)
      std::ranges::copy(called(wanted), std::back_inserter(marked));
    if (marked.empty()) marked = named_as_targets(table_, left_);
    if (marked.empty() && target != nullptr) {
      marked = where([&](const Table::Column& column) {
        return column.has_text() && std::ssize(column.words) == target->classes;
      });
      if (starts_with_index(table_, true)) std::erase(marked, 0U);
    }
    const auto fits_without = [&](std::size_t count) {
      const auto width = static_cast<std::int64_t>(left_.size() - count);
      return fits(width) || (!needs_target && fits(width - std::ssize(marked)));
    };
    if (left_.empty() || fits_without(0)) return;
    // Where no target is needed, the extra column may be an unnamed target.
    const bool has_index = left_[0] == 0 && std::ranges::count(marked, 0U) == 0 &&
                           starts_with_index(table_, !needs_target && marked.empty());
    if (has_index && fits_without(1)) return leave_out_index();
    if (needs_target && marked.empty()) return;
    const Columns text = without(where(&Table::Column::has_text), marked);
    if (!fits_without(text.size())) {
      if (!has_index || std::ranges::count(text, 0U) > 0 || !fits_without(text.size() + 1)) return;
      leave_out_index();
    }
    for (const std::size_t i : take(text))
      sources_.note(fmt::format("{}: {} holds text, and is left out", table_.file, described(table_, {i})));
  }

  void leave_out_index() {
    sources_.note(fmt::format("{}: column 1 is an index, and is left out", table_.file));
    const Table::Column& column = table_.columns[take({0})[0]];
    for (const double value : column.values)
      index_ += (column.words.empty() ? fmt::to_string(value) : column.words[static_cast<std::size_t>(value)]) + "\n";
  }

  Columns flagged_targets() const {
    Columns chosen;
    for (const std::string& wanted : sources_.target_columns) {
      const Columns found = called(wanted);
      if (found.size() != 1 || std::ranges::count(chosen, found[0]) > 0)
        throw refusal(
            fmt::format("--target-column: {} column is '{}'", found.empty() ? "no" : "more than one", wanted));
      chosen.push_back(found[0]);
    }
    return chosen;
  }

  /// Compares an input's columns with the earlier table's, and keeps them for later ones.
  Binding settle(const Columns& assigned, const InputSpec& spec) {
    const ColumnLayout* const earlier = earlier_for(spec);
    const bool is_comparable = earlier != nullptr && earlier->places.size() == assigned.size();
    const Columns columns = is_comparable ? aligned(table_, assigned, *earlier, sources_) : assigned;
    const Coding coding = coding_for({1, std::ssize(columns)}, spec).value_or(Coding::Plain);
    const bool is_integer = !is_float(spec.type) || coding == Coding::LabelsToOneHot;
    const bool takes_words = is_integer && spec.is_target && coding != Coding::OneHotToLabels;
    for (const std::size_t i : columns) check_column(i, is_integer, takes_words);

    ColumnLayout own{{}, columns, table_.columns.size(), {}, spec.is_target, table_.file};
    if (takes_words) own.classes = classes_of(table_, columns, spec, earlier);
    if (table_.has_header) {
      for (const std::size_t i : columns) own.names.push_back(table_.columns[i].name);
    } else if (is_comparable) {
      own.names = earlier->names;
    }
    if (!own.classes.empty() && (earlier == nullptr || own.classes != earlier->classes))
      sources_.note(fmt::format("{}: the classes are, from 0: {}", table_.file, fmt::join(own.classes, ", ")));
    Binding binding{gathered(columns, own.classes, spec), coding, index_.empty() ? 0 : digest64(index_)};
    if (earlier == nullptr || earlier->change != ColumnLayout::Change::None)
      preparation_.inputs[spec.name] = std::move(own);
    return binding;
  }

  void check_column(std::size_t i, bool is_integer, bool takes_words) {
    const Table::Column& column = table_.columns[i];
    if (!column.fault.empty()) throw Error(column.fault);
    const auto settles = [&](const Table::Column& other) {
      return other.settles_mark && !skipped_.contains(&other - table_.columns.data());
    };
    if (!column.doubt.empty() && !(is_settled_ = is_settled_ || std::ranges::any_of(table_.columns, settles)))
      throw Error(column.doubt);
    if (is_integer && !column.is_exact)
      throw refusal(fmt::format("{} has integers beyond 2^53; save them as .npy", described(table_, {i})));
    if (column.has_text() && !takes_words) {
      throw refusal(fmt::format("{} holds text, such as '{:.40}', and not numbers. Only a target of classes may, which "
                                "--target-column chooses",
                                described(table_, {i}), column.words[0]));
    }
  }

  /// Without `classes`, the only words allowed are those such as "yes" and "no".
  FileArray gathered(const Columns& columns, const std::vector<std::string>& classes, const InputSpec& spec) const {
    std::map<std::string, double> numbers;
    for (const std::string& name : classes) numbers.emplace(name, numbers.size());
    std::vector<std::vector<double>> meanings(columns.size());
    for (std::size_t n = 0; n < columns.size(); ++n) {
      for (const std::string& word : table_.columns[columns[n]].words)
        meanings[n].push_back(!classes.empty() ? numbers.at(word) : text_table::answer_in(word) == true ? 1 : 0);
    }
    const std::size_t rows = table_.columns[columns[0]].values.size();
    std::string bytes(rows * columns.size() * sizeof(double), '\0');
    char* next = bytes.data();
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t n = 0; n < columns.size(); ++n) {
        double value = table_.columns[columns[n]].values[row];
        if (!meanings[n].empty()) value = meanings[n][static_cast<std::size_t>(value)];
        std::memcpy(std::exchange(next, next + sizeof value), &value, sizeof value);
      }
    }
    const Extents shape = {static_cast<std::int64_t>(rows), std::ssize(columns)};
    return {table_.file, spec.name, "F64", shape, Bytes::of(std::move(bytes))};
  }

  /// By name, or else by number from 1, or else by a name that is spelled a little differently.
  Columns called(const std::string& wanted) const {
    Columns found = where([&](const Table::Column& column) { return column.name == wanted; });
    for (const std::size_t i : left_) {
      if (found.empty() && std::to_string(i + 1) == wanted) found.push_back(i);
    }
    if (!found.empty() || folded(wanted).empty()) return found;
    return where([&](const Table::Column& column) { return folded(column.name) == folded(wanted); });
  }

  Columns where(const std::function<bool(const Table::Column&)>& holds) const {
    return those_of(left_, [&](std::size_t i) { return holds(table_.columns[i]); });
  }

  static Columns without(Columns columns, const Columns& others) {
    const std::set<std::size_t> gone(others.begin(), others.end());
    return those_of(std::move(columns), [&](std::size_t i) { return !gone.contains(i); });
  }

  Columns take(Columns columns) {
    left_ = without(std::move(left_), columns);
    return columns;
  }

  Error wrong_width(std::int64_t features, std::int64_t targets, const InputSpec* target, std::int64_t marked) const {
    const std::int64_t width = std::ssize(left_) + marked;
    std::string text =
        fmt::format("it has {} columns, but the step needs {} for its inputs", table_.columns.size(), features);
    if (targets > 0) text += fmt::format(" and {} for the target", targets);
    if (target != nullptr && targets > 1 && takes_columns(*target, 1)) text += ", or 1 for a label";
    if (width < std::ssize(table_.columns))
      text += fmt::format(", besides the {} that their headings settle", std::ssize(table_.columns) - width);
    if (table_.columns.size() == 1) text += ". Separate the values with commas, semicolons, tabs or spaces";
    if (width > features + targets)
      text += ". --skip-column leaves one out. If it has decimal commas, separate the values with semicolons";
    if (sources_.files.size() > 1) text += ". Each input takes one file, and files are not joined";
    return refusal(text);
  }

  Error refusal(const std::string& cause) const { return Error(fmt::format("{}: {}", table_.file, cause)); }

  const Table& table_;
  const std::vector<InputSpec>& specs_;
  const Sources& sources_;
  Preparation& preparation_;
  Columns left_;                  ///< not yet assigned, in order
  std::vector<Columns> assigned_; ///< for each input
  std::set<std::size_t> skipped_;
  std::string index_;       ///< the cells of an index column that was dropped without a flag
  bool is_settled_ = false; ///< whether the decimal mark is certain
};

} // namespace

std::vector<Binding> split_table(const Table& table, const std::vector<InputSpec>& specs, const Sources& sources) {
  for (const std::string& note : table.notes) sources.note(note);
  return ColumnAssigner(table, specs, sources).assign();
}

} // namespace halograd::data
