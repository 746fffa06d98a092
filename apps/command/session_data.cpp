// The examples that a session's flags name.

#include <numeric>

#include <fmt/format.h>

#include "apps/command/session.h"
#include "backends/runtime/checkpoint/safetensors.h"

namespace halograd::command {
namespace {

using data::Preparation;

/// Nothing for weights from elsewhere. Whatever is wrong with the file shows when its weights are loaded.
std::optional<Preparation> stored_preparation(const std::string& checkpoint) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(checkpoint, ignored)) return std::nullopt;
  try {
    const runtime::SafetensorsFile file(checkpoint);
    const auto note = file.metadata.find(Preparation::note_name);
    if (note != file.metadata.end()) return Preparation::from_note(note->second, checkpoint);
  } catch (const RuntimeError&) {
  }
  return std::nullopt;
}

std::optional<char> flagged_decimal_mark(const SessionOptions& options) {
  if (options.data.decimal_mark.empty()) return std::nullopt;
  return options.data.decimal_mark == "comma" ? ',' : '.';
}

/// The flags that choose columns are checked later, against the table, since a name and a number may mean one column.
void check_resumed_flags(const Preparation& stored, const SessionOptions& options) {
  const auto check = [&](const char* flag, const auto& before, const auto& now, const auto& text) {
    if (!before || !now || *before == *now) return;
    throw Error(fmt::format("{}: training cannot resume, because {} was {} and is now {}; leave the flag out, or give "
                            "the file to --weights to start anew from it",
                            options.weights.resumed, flag, text(*before), text(*now)));
  };
  check("--divide-by", std::optional(stored.divisor), options.data.divisor, [](float divisor) { return divisor; });
  check("--header", stored.has_header, options.data.has_header,
        [](bool has_header) { return has_header ? "yes" : "no"; });
  check("--decimal", stored.decimal_mark, flagged_decimal_mark(options),
        [](char mark) { return mark == ',' ? "comma" : "point"; });
}

} // namespace

void Session::note_once(const std::string& text) const {
  if (said_.insert(text).second) fmt::print(stderr, "{}\n", text);
}

const std::shared_ptr<Preparation>& Session::preparation() const {
  if (preparation_) return preparation_;
  const bool resumes = !options.weights.resumed.empty();
  std::string checkpoint = resumes ? options.weights.resumed : options.weights.last();
  std::optional<Preparation> stored = stored_preparation(checkpoint);
  if (const auto exported = !stored ? source.note(Preparation::note_name) : std::nullopt)
    stored = Preparation::from_note(*exported, checkpoint = path);
  Preparation own = stored.value_or(Preparation());
  if (stored && resumes) check_resumed_flags(own, options);
  if (stored && options.data.divisor.value_or(1) != own.divisor) {
    note_once(options.data.divisor
                  ? fmt::format("warning: {} was trained with --divide-by {}, and it is now {}", checkpoint,
                                own.divisor, *options.data.divisor)
                  : fmt::format("the inputs are divided by {}, as they were for {}", own.divisor, checkpoint));
  }
  own.divisor = options.data.divisor.value_or(own.divisor);
  // These two describe a file and not the weights, so only a resumed run inherits them.
  if (options.data.has_header || !resumes) own.has_header = options.data.has_header;
  if (!options.data.decimal_mark.empty() || !resumes) own.decimal_mark = flagged_decimal_mark(options);
  for (auto& [input, layout] : own.inputs) {
    if (!resumes && purpose != Purpose::Predicting)
      layout.change = options.weights.partial ? data::ColumnLayout::Change::Part : data::ColumnLayout::Change::Whole;
    if (purpose == Purpose::Predicting && !layout.classes.empty())
      note_once(fmt::format("{}: the classes are, from 0: {}", checkpoint, fmt::join(layout.classes, ", ")));
  }
  return preparation_ = std::make_shared<Preparation>(std::move(own));
}

std::map<std::string, std::string> Session::export_notes() const {
  const bool is_plain = preparation()->divisor == 1 && preparation()->inputs.empty();
  if (is_plain && !source.note(Preparation::note_name)) return {};
  return {{Preparation::note_name, data_note()}};
}

std::vector<data::InputSpec> Session::input_specs(const ir::EntryPoint& entry) const {
  std::vector<data::InputSpec> specs = data::Dataset::input_specs(entry, options.data.lengths);
  const auto predicting = std::ranges::find(program.entries, ir::predict_entry, &ir::EntryPoint::name);
  for (data::InputSpec& spec : specs) {
    const auto has_name = [&](const ir::NodePtr& input) { return input->name == spec.name; };
    spec.is_target = predicting != program.entries.end() ? std::ranges::none_of(predicting->inputs, has_name)
                                                         : specs.size() > 1 && &spec == &specs.back();
    const auto target = std::ranges::find(source.made.targets, spec.name, &ModelStep::Target::input);
    if (target == source.made.targets.end()) continue;
    spec.classes = target->classes;
    spec.recodes = target->classes > 1;
  }
  return specs;
}

data::Dataset Session::load_data(std::string_view entry, const std::vector<std::string>& files) const {
  data::Sources sources{.files = files,
                        .raw_inputs = files.empty() ? options.data.raw.inputs : "",
                        .raw_targets = options.data.raw.targets,
                        .target_columns = options.data.target_columns,
                        .skipped_columns = options.data.skipped_columns,
                        .has_header = preparation()->has_header,
                        .decimal_mark = preparation()->decimal_mark,
                        .preparation = preparation(),
                        .trusts_names = !source.is_model(),
                        .note = [&](const std::string& text) { note_once(text); }};
  for (const ir::EntryPoint& other : program.entries) {
    for (const ir::NodePtr& input : other.inputs) sources.other_inputs.insert(input->name);
  }
  if (source.is_model()) sources.other_inputs.insert("expected");
  const std::vector<data::InputSpec> specs = input_specs(program.entry(entry));
  const std::vector<data::Binding> bindings = data::bind(specs, sources);
  const float divisor = preparation()->divisor;
  for (std::size_t i = 0; i < specs.size() && divisor == 1; ++i) {
    if (is_float(specs[i].type) && !specs[i].is_target && bindings[i].array.dtype == "U8")
      sources.note(bindings[i].array.subject() + " has bytes, which stay 0 to 255; --divide-by 255 makes them 0 to 1");
  }
  data::Dataset examples(program.entry(entry).batch, specs, bindings, divisor,
                         data::Dataset::lengths_for(program.entry(entry), options.data.lengths));
  for (std::size_t i = 0; i < specs.size(); ++i) {
    if (!specs[i].recodes || source.settings.values.loss != TrainingSettings::Loss::CategoricalCrossEntropy) continue;
    const auto* const row = static_cast<const float*>(examples.slice(0).inputs[i]);
    if (const float total = std::reduce(row, row + specs[i].classes); !(std::abs(total - 1) < 0.01))
      sources.note(
          fmt::format("warning: {}: the first target adds up to {}, and not to 1", bindings[i].array.file, total));
  }
  return examples;
}

data::Dataset Session::dataset(std::string_view entry) const {
  constexpr std::int64_t invented_batches = 16;
  if (!options.data.is_given())
    return data::Dataset::invent(program.entry(entry), invented_batches, options.seed, options.data.lengths);
  data::Dataset data = load_data(entry, options.data.files);
  if (options.data.raw.length && program.entry(entry).batch > 0) {
    if (*options.data.raw.length > data.examples()) {
      throw Error(fmt::format("{}: --data_length is {}, but there are {} examples", data_name(),
                              *options.data.raw.length, data.examples()));
    }
    data.keep(0, *options.data.raw.length);
  }
  return data;
}

std::string Session::data_name() const {
  if (!options.data.files.empty()) return fmt::format("{}", fmt::join(options.data.files, ", "));
  return options.data.raw.inputs.empty() ? path : options.data.raw.inputs;
}

} // namespace halograd::command
