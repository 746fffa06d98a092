// The examples that a session's flags name.

#include <numeric>

#include <fmt/format.h>

#include "apps/command/session.h"
#include "backends/runtime/safetensors.h"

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

std::optional<char> flagged_decimal_mark(const Options& options) {
  if (options.decimal_mark.empty()) return std::nullopt;
  return options.decimal_mark == "comma" ? ',' : '.';
}

/// The flags that choose columns are checked as the columns are dealt out, since two of them may mean the same.
void check_resumed_flags(const Preparation& stored, const Options& options) {
  const auto check = [&](const char* flag, const auto& before, const auto& now, const auto& text) {
    if (!before || !now || *before == *now) return;
    throw Error(fmt::format("{}: training cannot resume, because {} was {} and is now {}; leave the flag out, or give "
                            "the file to --weights to start anew from it",
                            options.output, flag, text(*before), text(*now)));
  };
  check("--divide-by", std::optional(stored.divisor), options.divisor, [](float divisor) { return divisor; });
  check("--header", stored.has_header, options.has_header, [](bool has_header) { return has_header ? "yes" : "no"; });
  check("--decimal", stored.decimal_mark, flagged_decimal_mark(options),
        [](char mark) { return mark == ',' ? "comma" : "point"; });
}

/// A pipe can be read once in a process, however many sessions and data sets need it.
const std::shared_ptr<data::FileOpener>& process_opener() {
  static const auto opener = std::make_shared<data::FileOpener>();
  return opener;
}

} // namespace

void Session::note(const std::string& text) const {
  if (said_.insert(text).second) fmt::print(stderr, "{}\n", text);
}

const std::shared_ptr<Preparation>& Session::preparation() const {
  if (preparation_) return preparation_;
  const bool resumes = options.resume && std::filesystem::exists(options.output);
  std::string checkpoint = resumes ? options.output : options.weights;
  std::optional<Preparation> stored = stored_preparation(checkpoint);
  if (const auto exported = source.model && !stored ? source.model->note(Preparation::note_name) : std::nullopt)
    stored = Preparation::from_note(*exported, checkpoint = path);
  Preparation own = stored.value_or(Preparation());
  if (stored && resumes) check_resumed_flags(own, options);
  if (stored && options.divisor.value_or(1) != own.divisor) {
    note(options.divisor ? fmt::format("warning: {} was trained with --divide-by {}, and it is now {}", checkpoint,
                                       own.divisor, *options.divisor)
                         : fmt::format("the inputs are divided by {}, as they were for {}", own.divisor, checkpoint));
  }
  own.divisor = options.divisor.value_or(own.divisor);
  // These two describe a file and not the weights, so they hold only for the run that goes on with that file.
  if (options.has_header || !resumes) own.has_header = options.has_header;
  if (!options.decimal_mark.empty() || !resumes) own.decimal_mark = flagged_decimal_mark(options);
  for (auto& [input, headings] : own.inputs) {
    if (!resumes && purpose != Purpose::Predicting)
      headings.change = options.partial ? data::Headings::Change::Part : data::Headings::Change::Whole;
    if (purpose == Purpose::Predicting && !headings.classes.empty())
      note(fmt::format("{}: the classes are, from 0: {}", checkpoint, fmt::join(headings.classes, ", ")));
  }
  return preparation_ = std::make_shared<Preparation>(std::move(own));
}

std::map<std::string, std::string> Session::export_notes() const {
  const bool is_plain = preparation()->divisor == 1 && preparation()->inputs.empty();
  if (is_plain && !source.model->note(Preparation::note_name)) return {};
  return {{Preparation::note_name, data_note()}};
}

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
                        .has_header = preparation()->has_header,
                        .decimal_mark = preparation()->decimal_mark,
                        .preparation = preparation(),
                        .opener = process_opener(),
                        .trusts_names = !source.model,
                        .note = [&](const std::string& text) { note(text); }};
  for (const ir::EntryPoint& other : program.entries) {
    for (const ir::NodePtr& input : other.inputs) sources.other_inputs.insert(input->name);
  }
  if (source.model) sources.other_inputs.insert("expected");
  const std::vector<data::Need> needs = needs_of(program.entry(entry));
  const std::vector<data::Binding> bindings = data::bind(needs, sources);
  const float divisor = preparation()->divisor;
  for (std::size_t i = 0; i < needs.size() && divisor == 1; ++i) {
    if (needs[i].type == f32 && !needs[i].is_target && bindings[i].array.dtype == "U8")
      sources.note(bindings[i].array.subject() + " has bytes, which stay 0 to 255; --divide-by 255 makes them 0 to 1");
  }
  tuning::Dataset examples(program.entry(entry), needs, bindings, divisor);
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
