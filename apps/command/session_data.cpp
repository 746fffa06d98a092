// The examples that a session's flags name.

#include <numeric>

#include <fmt/format.h>

#include "apps/command/session.h"

namespace halograd::command {

std::vector<data::Need> Session::needs_of(const ir::EntryPoint& entry) const {
  std::vector<data::Need> needs = tuning::Dataset::needs_of(entry);
  const auto predicting = std::ranges::find(program.entries, ir::predict_entry, &ir::EntryPoint::name);
  for (data::Need& need : needs) {
    const auto has_name = [&](const ir::NodePtr& input) { return input->name == need.name; };
    need.is_target = predicting != program.entries.end() ? std::ranges::none_of(predicting->inputs, has_name)
                                                         : needs.size() > 1 && &need == &needs.back();
    const auto target = std::ranges::find(source.made.targets, need.name, &ModelStep::Target::input);
    if (target == source.made.targets.end()) continue;
    need.classes = target->classes;
    need.recodes = target->classes > 1;
  }
  return needs;
}

tuning::Dataset Session::load_data(std::string_view entry, const std::vector<std::string>& files) const {
  data::Sources sources{.files = files,
                        .raw_inputs = files.empty() ? options.raw_inputs : "",
                        .raw_targets = options.raw_targets,
                        .target_columns = options.target_columns,
                        .skipped_columns = options.skipped_columns,
                        .has_header = options.has_header,
                        .headings = headings_,
                        .trusts_names = !source.model,
                        .note = [&](const std::string& text) {
                          if (said_.insert(text).second) fmt::print(stderr, "{}\n", text);
                        }};
  for (const ir::EntryPoint& other : program.entries) {
    for (const ir::NodePtr& input : other.inputs) sources.other_inputs.insert(input->name);
  }
  if (source.model) sources.other_inputs.insert("expected");
  const std::vector<data::Need> needs = needs_of(program.entry(entry));
  const std::vector<data::Binding> bindings = data::bind(needs, sources);
  for (std::size_t i = 0; i < needs.size() && options.divisor == 1; ++i) {
    if (needs[i].type == f32 && !needs[i].is_target && bindings[i].array.dtype == "U8")
      sources.note(bindings[i].array.subject() + " has bytes, which stay 0 to 255; --divide-by 255 makes them 0 to 1");
  }
  tuning::Dataset examples(program.entry(entry), needs, bindings, options.divisor);
  for (std::size_t i = 0; i < needs.size(); ++i) {
    if (!needs[i].recodes || source.settings.values.loss != TrainingSettings::Loss::CategoricalCrossEntropy) continue;
    const auto* const row = static_cast<const float*>(examples.slice(0).inputs[i]);
    if (const float total = std::reduce(row, row + needs[i].classes); !(std::abs(total - 1) < 0.01))
      sources.note(
          fmt::format("warning: {}: the first target adds up to {}, and not to 1", bindings[i].array.file, total));
  }
  return examples;
}

tuning::Dataset Session::dataset(std::string_view entry) const {
  constexpr std::int64_t invented_batches = 16;
  if (!options.has_data()) return tuning::Dataset::invent(program.entry(entry), invented_batches, options.seed);
  tuning::Dataset data = load_data(entry, options.data);
  if (options.data_length && program.entry(entry).batch > 0) {
    if (*options.data_length > data.examples()) {
      throw Error(fmt::format("{}: --data_length is {}, but there are {} examples", data_name(), *options.data_length,
                              data.examples()));
    }
    data.keep(0, *options.data_length);
  }
  return data;
}

std::string Session::data_name() const {
  if (!options.data.empty()) return fmt::format("{}", fmt::join(options.data, ", "));
  return options.raw_inputs.empty() ? path : options.raw_inputs;
}

} // namespace halograd::command
