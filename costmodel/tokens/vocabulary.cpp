#include "costmodel/tokens/vocabulary.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "costmodel/tokens/dimensions.h"
#include "halograd/error.h"
#include "support/strict_json.h"

namespace halograd::cost {

HALOGRAD_JSON_FIELDS(Term::Knot, at, row)
HALOGRAD_JSON_FIELDS(Term, first_row, unit, centre, spread, knots, words)

namespace {

constexpr std::size_t most_words = 256; // for one field
/// The rows that stay free for the field names of later records.
constexpr int spare_rows = 1024;
double logarithm_of(double number) { return std::asinh(std::clamp(number, -1e100, 1e100)); }

int fixed_rows(Part part) { return part == Part::Schedule ? Term::NextDefault + 1 : Term::UnknownWord + 1; }

/// A decision's values often act one by one, while sizes and counts act smoothly.
std::size_t knots_for(Part part) { return part == Part::Schedule ? 20 : part == Part::Derived ? 8 : 5; }

void fit_scale(Term& term, const std::vector<double>& numbers) {
  std::vector<double> sizes;
  for (const double number : numbers) {
    if (number != 0) sizes.push_back(std::abs(number));
  }
  std::sort(sizes.begin(), sizes.end());
  term.unit = sizes.empty() ? 1 : std::max(sizes[sizes.size() / 10], 1e-30);
  double sum = 0;
  double squares = 0;
  for (const double number : numbers) {
    const double logarithm = logarithm_of(number / term.unit);
    sum += logarithm;
    squares += logarithm * logarithm;
  }
  const auto count = static_cast<double>(numbers.size());
  term.centre = sum / count;
  term.spread = std::sqrt(std::max(squares / count - term.centre * term.centre, 0.1));
}

/// Each distinct number if there are few, and otherwise quantiles. `numbers` is sorted.
std::vector<double> knot_numbers(const std::vector<double>& numbers, std::size_t most) {
  std::vector<double> chosen;
  std::unique_copy(numbers.begin(), numbers.end(), std::back_inserter(chosen));
  if (chosen.size() <= most) return chosen;
  chosen.clear();
  for (std::size_t i = 0; i < most; ++i) {
    const double fraction = 0.01 + 0.98 * static_cast<double>(i) / static_cast<double>(most - 1);
    chosen.push_back(numbers[static_cast<std::size_t>(fraction * static_cast<double>(numbers.size()))]);
  }
  return chosen;
}

} // namespace

double Term::scaled(double number) const { return (logarithm_of(number / unit) - centre) / spread; }

std::array<std::pair<int, double>, 2> Term::knots_around(double scaled_number) const {
  const auto above =
      std::partition_point(knots.begin(), knots.end(), [&](const Knot& knot) { return knot.at <= scaled_number; });
  if (above == knots.begin()) return {{{above->row, 1}, {Vocabulary::empty_row, 0}}};
  const Knot& below = *std::prev(above);
  if (above == knots.end()) return {{{below.row, 1}, {Vocabulary::empty_row, 0}}};
  const double fraction = (scaled_number - below.at) / (above->at - below.at);
  return {{{below.row, 1 - fraction}, {above->row, fraction}}};
}

struct Vocabulary::Sample {
  std::vector<double> numbers;
  std::map<std::string, std::size_t> words;
};

const Term* Vocabulary::find(Part part, const std::string& name) const {
  const auto& terms = terms_[static_cast<std::size_t>(part)];
  const auto found = terms.find(name);
  return found == terms.end() ? nullptr : &found->second;
}

std::vector<Vocabulary::NewRow> Vocabulary::grow(std::span<const Pool> pools) {
  std::array<std::unordered_map<std::string, Sample>, all_parts.size()> samples;
  std::vector<std::pair<Part, std::string>> in_order;
  const auto note = [&](Part part, const Fields& fields) {
    for (const auto& [name, value] : fields) {
      const auto [sample, is_new] = samples[static_cast<std::size_t>(part)].try_emplace(name);
      if (is_new) in_order.emplace_back(part, name);
      if (const double* number = std::get_if<double>(&value))
        sample->second.numbers.push_back(*number);
      else
        ++sample->second.words[std::get<std::string>(value)];
    }
  };
  for (const Pool& pool : pools) {
    note(Part::Hardware, pool.hardware);
    note(Part::Task, pool.task);
    for (const Fields& token : pool.structure) note(Part::Structure, token);
    for (const Trial& trial : pool.trials) {
      note(Part::Schedule, trial.schedule);
      note(Part::Derived, trial.derived);
    }
  }
  std::vector<NewRow> added;
  for (const auto& [part, name] : in_order) grow(part, name, samples[static_cast<std::size_t>(part)][name], added);
  return added;
}

void Vocabulary::grow(Part part, const std::string& name, Sample& sample, std::vector<NewRow>& added) {
  if (find(part, name) == nullptr) {
    if (rows_ + fixed_rows(part) > network::table_rows)
      throw Error(fmt::format("the records have more field names than a model holds; '{}' does not fit", name));
    terms_[static_cast<std::size_t>(part)][name].first_row = rows_;
    added.push_back({.row = rows_, .random = true});
    rows_ += fixed_rows(part);
  }
  Term& term = terms_[static_cast<std::size_t>(part)][name];
  const auto has_room = [&] { return rows_ < network::table_rows - spare_rows; };

  std::sort(sample.numbers.begin(), sample.numbers.end());
  if (term.knots.empty() && !sample.numbers.empty()) fit_scale(term, sample.numbers);
  const double nearest = term.knots.empty() ? 0.02 : 0.2;
  for (const double number : knot_numbers(sample.numbers, knots_for(part))) {
    const double at = term.scaled(number);
    const bool crowded = std::any_of(term.knots.begin(), term.knots.end(),
                                     [&](const Term::Knot& knot) { return std::abs(knot.at - at) < nearest; });
    if (crowded || term.knots.size() >= 2 * knots_for(part) || !has_room()) continue;
    NewRow& row = added.emplace_back(NewRow{rows_++});
    if (!term.knots.empty()) std::ranges::copy(term.knots_around(at), std::back_inserter(row.like));
    term.knots.insert(std::ranges::upper_bound(term.knots, at, {}, &Term::Knot::at), {at, row.row});
  }

  std::vector<std::pair<std::string, std::size_t>> words(sample.words.begin(), sample.words.end());
  std::stable_sort(words.begin(), words.end(), [](const auto& a, const auto& b) { return a.second > b.second; });
  for (const auto& [word, count] : words) {
    if (term.words.size() < most_words && has_room() && term.words.emplace(word, rows_).second)
      added.push_back({rows_++, {{term.row(Term::UnknownWord), 1}}});
  }
}

std::string Vocabulary::text() const { return StrictJson{{"rows", rows_}, {"terms", terms_}}.dump(); }

Vocabulary Vocabulary::parse(const std::string& text) {
  Vocabulary parsed;
  bool sound = true;
  try {
    StrictJson json = StrictJson::parse(text);
    // Version 1 has no terms for a kernel's structure.
    if (json.at("terms").size() + 1 == all_parts.size()) json["terms"].push_back(StrictJson::object());
    json.at("rows").get_to(parsed.rows_);
    json.at("terms").get_to(parsed.terms_);
  } catch (const StrictJson::exception&) {
    sound = false;
  }
  const auto exists = [&](std::int64_t row) { return row >= 0 && row < parsed.rows_; };
  sound = sound && exists(end_row) && parsed.rows_ <= network::table_rows;
  for (const Part part : all_parts) {
    for (const auto& [name, term] : parsed.terms_[static_cast<std::size_t>(part)]) {
      sound = sound && exists(term.first_row) && exists(term.first_row + fixed_rows(part) - 1) && term.unit > 0 &&
              term.spread > 0 && std::ranges::is_sorted(term.knots, {}, &Term::Knot::at) &&
              std::ranges::all_of(term.knots, exists, &Term::Knot::row) &&
              std::ranges::all_of(term.words, [&](const auto& word) { return exists(word.second); });
    }
  }
  if (!sound) throw Error("its vocabulary is damaged");
  return parsed;
}

} // namespace halograd::cost
