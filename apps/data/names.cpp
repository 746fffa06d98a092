#include "apps/data/names.h"

#include <algorithm>

#include <fmt/core.h>

#include "apps/data/cells.h"
#include "halograd/error.h"

namespace halograd::data {
namespace {

/// The words and the numbers, in lower case. A capital after a small letter starts a word.
std::vector<std::string> parts_of(const std::string& name) {
  std::vector<std::string> parts(1);
  for (unsigned char before = 0; const unsigned char c : name) {
    const bool is_mark = c < 128 && std::isalnum(c) == 0;
    if (is_mark || (std::isdigit(c) != 0) != (std::isdigit(before) != 0) ||
        (std::isupper(c) != 0 && std::islower(before) != 0))
      parts.emplace_back();
    if (!is_mark) parts.back() += static_cast<char>(std::tolower(c));
    before = c;
  }
  std::erase(parts, "");
  return parts;
}

std::vector<std::string> words_in(const std::string& name) {
  std::vector<std::string> words = parts_of(name);
  std::erase_if(words, [](const std::string& part) { return part[0] >= '0' && part[0] <= '9'; });
  return words;
}

bool is_word_for_data(const std::string& word) {
  static const std::set<std::string> words = {"data", "train", "training", "test", "val", "valid", "validation"};
  return words.contains(word);
}

bool is_word_for_target(const std::string& word) {
  static const std::set<std::string> words = {"y",        "label",  "labels",  "target",  "targets", "class",
                                              "expected", "output", "outputs", "outcome", "category"};
  return words.contains(word);
}

/// In the singular.
std::set<std::string> telling_words(const std::string& name) {
  std::set<std::string> words;
  for (std::string word : words_in(name)) {
    if (word.size() > 2 && word.ends_with('s')) word.pop_back();
    if (word != "input" && !is_word_for_data(word)) words.insert(word);
  }
  return words;
}

/// Whether two names are the same but for decoration, spelling and words such as "train": "train_X1" and "x_1:0".
bool is_same_name(const std::string& name, const std::string& input) {
  const auto core = [](const std::string& whole) {
    std::string text;
    for (const std::string& part : parts_of(undecorated(whole))) text += is_word_for_data(part) ? "" : part;
    return text.empty() ? folded(undecorated(whole)) : text;
  };
  return core(name) == core(input);
}

/// How far two names agree, in the words that tell one input from another.
struct Likeness {
  double shared = 0;         ///< the part of all their words that both have
  bool is_contained = false; ///< one has all the words of the other, as "train_mask" has of "mask"
};

Likeness likeness_of(const Candidate& candidate, const InputSpec& spec) {
  if (names_a_target(candidate.name) && !spec.is_target) return {}; // "label_ids" is not like "token_ids"
  const std::set<std::string> own = telling_words(candidate.name);
  const std::set<std::string> other = telling_words(undecorated(spec.name));
  const auto shared = static_cast<std::size_t>(
      std::ranges::count_if(own, [&](const std::string& word) { return other.contains(word); }));
  if (shared == 0) return {};
  return {static_cast<double>(shared) / static_cast<double>(own.size() + other.size() - shared),
          shared == std::min(own.size(), other.size())};
}

} // namespace

bool names_a_target(const std::string& name) {
  const std::string lower = text_table::lower_case(name);
  return is_word_for_target(lower.substr(0, lower.find_first_of("_-. 0123456789"))) ||
         is_word_for_target(lower.substr(lower.find_last_of("_-. ") + 1));
}

bool surely_names_a_target(const std::string& name) {
  const std::vector<std::string> words = words_in(name);
  const auto is_plain = [](const std::string& word) { return word.starts_with("target") || word.starts_with("label"); };
  return names_a_target(name) &&
         (std::ranges::all_of(words, is_word_for_target) || std::ranges::any_of(words, is_plain));
}

std::string folded(const std::string& name) {
  std::string plain = text_table::lower_case(name);
  std::erase_if(plain, [](char c) { return c == ' ' || c == '_' || c == '.' || c == '-'; });
  return plain;
}

std::string undecorated(const std::string& input) {
  constexpr std::string_view signature = "serving_default_";
  std::string name = input.substr(input.starts_with(signature) ? signature.size() : 0);
  const std::size_t last = name.find_last_not_of("0123456789");
  if (last != std::string::npos && name[last] == ':') name.erase(last);
  return name.empty() ? input : name;
}

std::vector<std::optional<std::size_t>> match_by_name(const std::vector<InputSpec>& specs,
                                                      const std::vector<Candidate>& candidates, const Fits& fits) {
  constexpr double same = 2;
  constexpr double identical = 3;
  struct Pair {
    double score;
    std::size_t spec;
    std::size_t candidate;
  };
  std::vector<Pair> pairs;
  for (std::size_t i = 0; i < specs.size(); ++i) {
    for (std::size_t n = 0; n < candidates.size(); ++n) {
      const std::string& name = candidates[n].name;
      if (name != specs[i].name && !fits(i, n)) continue;
      if (is_same_name(name, specs[i].name))
        pairs.push_back({name == specs[i].name ? identical : same, i, n});
      else if (const Likeness likeness = likeness_of(candidates[n], specs[i]); likeness.is_contained)
        pairs.push_back({likeness.shared, i, n});
    }
  }
  std::ranges::stable_sort(pairs, std::greater(), &Pair::score);

  std::vector<std::optional<std::size_t>> matches(specs.size());
  const auto is_clear = [&](const Pair& pair) {
    return pair.score == identical || std::ranges::none_of(pairs, [&](const Pair& other) {
             return &other != &pair && other.score >= pair.score &&
                    (other.spec == pair.spec || other.candidate == pair.candidate);
           });
  };
  for (auto best = std::ranges::find_if(pairs, is_clear); best != pairs.end();
       best = std::ranges::find_if(pairs, is_clear)) {
    const Pair chosen = *best;
    matches[chosen.spec] = chosen.candidate;
    std::erase_if(pairs,
                  [&](const Pair& pair) { return pair.spec == chosen.spec || pair.candidate == chosen.candidate; });
  }
  return matches;
}

void check_not_named_for(const Candidate& candidate, const InputSpec& spec, const std::vector<InputSpec>& rivals) {
  for (const InputSpec& rival : rivals) {
    if (likeness_of(candidate, rival).shared <= likeness_of(candidate, spec).shared) continue;
    throw Error(fmt::format("{0}: by its place it is for the input '{1}', but its name is more like '{2}'; choose with "
                            "--data {3}={0}",
                            candidate.label, spec.name, rival.name, undecorated(rival.name)));
  }
}

} // namespace halograd::data
