#include "costmodel/tokens/sentence.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include <fmt/core.h>

#include "halograd/error.h"
#include "support/digest.h"

namespace halograd::cost {
namespace {

constexpr std::size_t hardware_tokens = 6;
constexpr std::size_t task_tokens = network::prefix_tokens - hardware_tokens - most_structure_tokens;
constexpr std::size_t derived_tokens = network::most_suffix_tokens - most_decisions - 1;
constexpr double field_dropout = 0.1;
constexpr double word_dropout = 0.15;
constexpr double hardware_jitter = 0.1;
constexpr double probes_dropout = 0.3; // a machine that has not been measured has no speeds

/// The fields of one token.
using Group = std::vector<const Field*>;

std::size_t tokens_for(Part part) {
  return part == Part::Hardware ? hardware_tokens : part == Part::Task ? task_tokens : derived_tokens;
}

/// Groups fields into tokens. Names with the same part before a dot share a token, and so do neighbours if the sentence
/// has too little room. Unknown fields are left out. A machine may be described only in part, so the token of a
/// hardware field depends on its name alone.
std::vector<Group> groups_of(const Vocabulary& vocabulary, Part part, const Fields& fields) {
  Group in_order;
  for (const Field& field : fields) {
    if (vocabulary.find(part, field.name) != nullptr) in_order.push_back(&field);
  }
  if (part != Part::Derived) std::ranges::sort(in_order, {}, &Field::name);
  const auto stem = [](const Field* field) { return std::string_view(field->name).substr(0, field->name.find('.')); };
  std::vector<Group> groups;
  for (const Field* field : in_order) {
    if (groups.empty() || stem(groups.back().back()) != stem(field)) groups.emplace_back();
    groups.back().push_back(field);
  }
  const std::size_t room = network::bag / (part == Part::Derived ? 4 : 5);
  const std::size_t needed = std::max(groups.size(), (in_order.size() + room - 1) / room);
  const std::size_t count = part == Part::Hardware ? hardware_tokens : std::min(needed, tokens_for(part));
  if (in_order.size() > count * room) throw InternalError("more fields than a sentence holds");
  std::vector<Group> merged(count);
  for (std::size_t i = 0; i < groups.size(); ++i) {
    std::size_t slot = part == Part::Hardware ? digest64(stem(groups[i][0])) % count : i * count / groups.size();
    for (const Field* field : groups[i]) {
      while (merged[slot].size() == room) slot = (slot + 1) % count;
      merged[slot].push_back(field);
    }
  }
  return merged;
}

/// A number far outside what training saw must not drown the rest of its token.
double bounded(double scaled) { return std::clamp(scaled, -3.0, 3.0); }

void add_field(Token& token, Part part, const Term& term, const Value& value) {
  token.add(term.row(Term::Name), part == Part::Derived ? 0.25 : 1);
  if (const std::string* word = std::get_if<std::string>(&value)) {
    const auto known = term.words.find(*word);
    return token.add(known != term.words.end() ? known->second : term.row(Term::UnknownWord));
  }
  const double number = std::get<double>(value);
  const double scaled = term.scaled(number);
  token.add(term.row(Term::Logarithm), bounded(scaled));
  if (part != Part::Hardware && part != Part::Derived && number >= 1 && number < 0x1p53 && number == std::floor(number))
    token.add(term.row(Term::Twos), std::min(std::countr_zero(static_cast<std::uint64_t>(number)), 8) / 4.0);
  if (term.knots.empty()) return;
  for (const auto& [row, weight] : term.knots_around(scaled)) token.add(row, weight);
}

void add_context_field(Token& token, Part part, const Term& term, const Value& value, std::mt19937_64* noise) {
  if (noise == nullptr) return add_field(token, part, term, value);
  const double* number = std::get_if<double>(&value);
  if (std::bernoulli_distribution(number != nullptr ? field_dropout : word_dropout)(*noise)) {
    if (number != nullptr) return;
    token.add(term.row(Term::Name));
    return token.add(term.row(Term::UnknownWord));
  }
  if (number == nullptr || part != Part::Hardware) return add_field(token, part, term, value);
  add_field(token, part, term, *number * std::lognormal_distribution(0.0, hardware_jitter)(*noise));
}

} // namespace

void Token::add(int row, double weight) {
  if (weight == 0) return;
  rows.at(size) = row;
  weights[size++] = static_cast<float>(weight);
}

std::vector<Token> prefix_of(const Vocabulary& vocabulary, const Context& context, std::mt19937_64* noise) {
  const bool lacks_probes = noise != nullptr && std::bernoulli_distribution(probes_dropout)(*noise);
  const Fields hardware = lacks_probes ? lasting_part(context.hardware) : context.hardware;
  std::vector<Token> tokens(hardware_tokens + task_tokens);
  for (const Part part : {Part::Hardware, Part::Task}) {
    std::size_t position = part == Part::Hardware ? 0 : hardware_tokens;
    for (const Group& group : groups_of(vocabulary, part, part == Part::Hardware ? hardware : context.task)) {
      for (const Field* field : group)
        add_context_field(tokens[position], part, *vocabulary.find(part, field->name), field->value, noise);
      ++position;
    }
  }
  for (const Fields& fields : context.structure) {
    Token token;
    for (const auto& [name, value] : fields) {
      if (const Term* term = vocabulary.find(Part::Structure, name))
        add_context_field(token, Part::Structure, *term, value, noise);
    }
    if (token.size > 0) tokens.push_back(token);
  }
  return tokens;
}

std::vector<Token> suffix_of(const Vocabulary& vocabulary, const Trial& trial) {
  std::vector<std::pair<const Term*, std::size_t>> decisions;
  for (std::size_t i = 0; i < trial.schedule.size(); ++i)
    decisions.emplace_back(vocabulary.find(Part::Schedule, trial.schedule[i].name), i);
  // The order of keys in a file means nothing, so other tuners' decisions are ordered as the vocabulary first met them.
  const bool from_a_space = !trial.defaults.empty();
  if (!from_a_space) {
    std::erase_if(decisions, [](const auto& decision) { return decision.first == nullptr; });
    std::ranges::sort(decisions, {}, [](const auto& decision) { return decision.first->first_row; });
  }
  if (decisions.size() > most_decisions) decisions.erase(decisions.begin(), decisions.end() - most_decisions);

  std::vector<Token> tokens(1);
  tokens.reserve(decisions.size() + 1 + derived_tokens);
  tokens.back().add(Vocabulary::start_row);
  for (const auto& [term, i] : decisions) {
    Token& before = tokens.back();
    Token& token = tokens.emplace_back();
    if (term == nullptr) continue;
    const Value& value = trial.schedule[i].value;
    before.add(term->row(Term::Next));
    before.next_class = class_of(value, from_a_space ? std::optional(trial.defaults[i]) : std::nullopt);
    add_field(token, Part::Schedule, *term, value);
    if (!from_a_space) continue;
    before.add(term->row(Term::NextDefault), bounded(term->scaled(trial.defaults[i])));
    token.add(term->row(Term::Default), before.next_class == 0 ? 1 : 0);
    token.add(term->row(Term::Departure),
              bounded(term->scaled(std::get<double>(value)) - term->scaled(trial.defaults[i])));
  }
  tokens.back().add(Vocabulary::end_row);
  for (const Group& group : groups_of(vocabulary, Part::Derived, trial.derived)) {
    Token& token = tokens.emplace_back();
    for (const Field* field : group)
      add_field(token, Part::Derived, *vocabulary.find(Part::Derived, field->name), field->value);
  }
  return tokens;
}

int class_of(const Value& value, std::optional<double> preferred) {
  constexpr double largest_exact = 12;
  const double* number = std::get_if<double>(&value);
  if (number == nullptr) return 1 + static_cast<int>(digest64(std::get<std::string>(value)) % (network::classes - 1));
  if (*number == preferred) return 0;
  const double place = *number <= largest_exact ? *number : largest_exact + 2 * std::log2(*number / largest_exact);
  return static_cast<int>(std::lround(std::clamp(place + 2, 1.0, network::classes - 1.0)));
}

std::string tokens_text(const Vocabulary& vocabulary, Part part, const Fields& fields) {
  std::vector<Group> groups;
  if (part == Part::Schedule) {
    for (const Field& field : fields) groups.push_back({&field});
  } else if (part == Part::Structure) {
    Group& group = groups.emplace_back();
    for (const Field& field : fields) group.push_back(&field);
  } else {
    groups = groups_of(vocabulary, part, fields);
    std::erase(groups, Group());
  }
  std::string text;
  for (const Group& group : groups) {
    Fields shown;
    for (const Field* field : group) {
      const Term* term = vocabulary.find(part, field->name);
      const std::string* word = std::get_if<std::string>(&field->value);
      const bool known = term != nullptr && (word == nullptr || term->words.contains(*word));
      shown.push_back({field->name, known ? field->value : "[UNKNOWN]"});
    }
    text += fmt::format("{}[{}]", text.empty() ? "" : " ", to_string(shown));
  }
  return text;
}

} // namespace halograd::cost
