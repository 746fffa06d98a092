// The commands that train the cost model, ask it and test it.

#include <map>
#include <set>

#include <fmt/format.h>

#include "apps/command/commands.h"
#include "autotuner/store/description.h"
#include "backends/runtime/host/team.h"
#include "costmodel/evaluation/evaluation.h"
#include "support/files.h"
#include "support/process.h"
#include "support/statistics.h"

namespace halograd::command {
namespace {

struct LearningOptions {
  std::vector<std::string> records;
  std::string cost_model;
  int threads = 0;
  std::uint64_t seed = 0;
  int training_steps = 0;
  std::string output;                ///< of `model train`
  std::vector<std::string> hold_out; ///< the same
  std::vector<std::string> splits;   ///< of `model eval`
};

using cost::Pool;

std::vector<Pool> load_pools(const LearningOptions& options, cost::Timings timings) {
  std::vector<Pool> pools = tuning::load_records(options.records, timings);
  std::ptrdiff_t stale = 0;
  for (const Pool& pool : pools) {
    if (!pool.origin.empty())
      stale += std::ranges::count_if(pool.trials, [](const auto& t) { return t.derived.empty(); });
  }
  if (stale > 0)
    warn("{} of halograd's records have no legal schedule of this version, so only their decisions are read", stale);
  return pools;
}

/// Drops the pools with the shape of any kernel of these steps, on any target that the pools have.
void hold_out(std::vector<Pool>& pools, const std::vector<std::string>& steps) {
  if (pools.empty()) return;
  std::set<std::string> targets;
  for (const Pool& pool : pools) {
    if (!pool.origin.empty()) targets.insert(tuning::Origin::from(pool.origin).target);
  }
  std::set<std::string> shapes;
  for (const std::string& path : steps) {
    const ir::Program program = load_source({}, path, Purpose::Either).made.step.program();
    for (const std::string& target : targets) {
      for (const backend::Kernel& kernel : backend::make_plan(program, backend::make_target(target)).kernels)
        shapes.insert(tuning::shape_of(kernel));
    }
  }
  std::erase_if(pools, [&](const Pool& pool) { return shapes.contains(pool.shape); });
}

std::set<std::string> decisions_of(const std::vector<Pool>& pools) {
  std::set<std::string> names;
  for (const Pool& pool : pools) {
    for (const cost::Trial& trial : pool.trials) {
      for (const cost::Field& field : trial.schedule) names.insert(field.name);
    }
  }
  return names;
}

/// The part of the shipped corpus that the cost model can have learned, and that `records` do not hold already.
std::vector<Pool> corpus_to_rehearse(const cost::CostModel& cost_model, const std::vector<std::string>& records) {
  std::vector<std::string> files;
  for (const auto& file : std::filesystem::directory_iterator(installation() / "share/halograd/corpus")) {
    const auto is_same = [&](const std::string& given) {
      std::error_code no_file;
      return std::filesystem::file_size(given, no_file) == file.file_size() && read_file(given) == read_file(file);
    };
    if (std::ranges::none_of(records, is_same)) files.push_back(file.path());
  }
  std::ranges::sort(files); // so that a seed gives one model
  std::vector<Pool> pools = tuning::load_records(files, cost::Timings::Required);
  std::erase_if(pools, [&](const Pool& pool) {
    const cost::Term* names = cost_model.vocabulary().find(cost::Part::Hardware, "name");
    return names == nullptr || !names->words.contains(cost::word_in(pool.hardware, "name"));
  });
  return pools;
}

cost::TrainOptions shown_training(const LearningOptions& options, ProgressLine& line, const std::string& title) {
  return {options.training_steps, options.seed, [&line, title, start = now()](double done, double loss) {
            line.show("{}: {:.0f} s left, loss {:.4f}", title, (now() - start) * (1 / done - 1), loss);
          }};
}

void report(const std::vector<cost::Standing>& standings, nlohmann::json& figures, Result& result) {
  result.line("  {:<24} {:>6} {:>6} {:>6}", "", "top-1", "top-5", "tau");
  for (const auto& [ranker, ranking, missing] : standings) {
    figures["rankers"][ranker] = nullptr;
    if (!ranking) {
      result.line("  {:<24} not tried: {}", ranker, missing);
      continue;
    }
    figures["rankers"][ranker] = {{"top1", ranking->top1}, {"top5", ranking->top5}, {"tau", ranking->tau}};
    result.line("  {:<24} {:>6.3f} {:>6.3f} {:>6.3f}", ranker, ranking->top1, ranking->top5, ranking->tau);
  }
}

/// Nothing is trained, so it is for the caller to bring records that the cost model has not seen.
void test_by_type(const LearningOptions& options, const std::vector<Pool>& pools, Result& result) {
  cost::CostModel cost_model = load_cost_model(options.cost_model, options.threads);
  warn_of_unknown_decisions(cost_model, decisions_of(pools));
  std::map<std::string, std::vector<Pool>> by_type;
  for (const Pool& pool : pools) {
    Pool test = cost::as_test(pool);
    if (std::ranges::count_if(test.trials, [](const cost::Trial& t) { return t.seconds.has_value(); }) < 2) continue;
    by_type[cost::word_in(pool.task, "type")].push_back(std::move(test));
  }
  if (by_type.empty()) throw Error("no kernel of these records has two timed schedules that a model did not propose");
  for (const auto& [type, own] : by_type) {
    nlohmann::json& figures = result.json[type] = {{"test_pools", own.size()}, {"test_records", count_trials(own)}};
    result.line("{}\n{} test pools, {} records", type, own.size(), count_trials(own));
    report(cost::evaluate(cost_model, own), figures, result);
  }
}

void model_train(const LearningOptions& options, Result& result) {
  const double start = now();
  check_writable(options.output);
  cost::CostModel cost_model = options.cost_model.empty() ? cost::CostModel(options.seed, options.threads)
                                                          : cost::CostModel::load(options.cost_model, options.threads);
  std::vector<Pool> pools = load_pools(options, cost::Timings::Required);
  const std::size_t read = count_trials(pools);
  hold_out(pools, options.hold_out);
  const std::size_t used = count_trials(pools);
  if (used == 0) throw Error(fmt::format("--hold-out leaves none of the {} records", read));
  ProgressLine line;
  std::vector<Pool> corpus =
      options.cost_model.empty() ? std::vector<Pool>() : corpus_to_rehearse(cost_model, options.records);
  hold_out(corpus, options.hold_out);
  cost::TrainOptions training = shown_training(options, line, "training");
  training.rehearsed = corpus;
  const double loss = cost::train(cost_model, pools, training);
  cost_model.save(options.output);
  const std::size_t rehearsed = count_trials(corpus);
  result.json = {{"loss", loss},
                 {"records", used},
                 {"rehearsed", rehearsed},
                 {"held_out", read - used},
                 {"seconds", now() - start}};
  result.line("{}: trained on {} records{}{} in {}; loss {:.4f}", options.output, used,
              rehearsed == 0 ? "" : fmt::format(" beside {} of the corpus", rehearsed),
              options.hold_out.empty() ? "" : fmt::format(", with {} more held out,", read - used),
              duration_text(now() - start), loss);
}

void model_score(const LearningOptions& options, Result& result) {
  cost::CostModel cost_model = load_cost_model(options.cost_model, options.threads);
  const double start = now();
  const std::vector<Pool> pools = load_pools(options, cost::Timings::Optional);
  warn_of_unknown_decisions(cost_model, decisions_of(pools));
  const std::vector<std::vector<double>> predicted = cost_model.predict(pools);
  std::vector<double> costs(count_trials(pools));
  for (std::size_t p = 0; p < pools.size(); ++p) {
    for (std::size_t t = 0; t < pools[p].trials.size(); ++t) costs[pools[p].trials[t].position] = predicted[p][t];
  }
  result.json = {{"costs", costs}, {"records_per_second", static_cast<double>(costs.size()) / (now() - start)}};
  for (const double cost : costs) result.line("{:.8g}", cost);
}

void model_eval(const LearningOptions& options, Result& result) {
  const std::vector<Pool> pools = load_pools(options, cost::Timings::Required);
  if (!options.cost_model.empty()) return test_by_type(options, pools, result);
  std::vector<cost::Split> splits = cost::make_splits(pools);
  std::erase_if(splits, [&](const cost::Split& split) {
    return !options.splits.empty() && std::ranges::find(options.splits, split.name) == options.splits.end();
  });
  if (splits.empty()) {
    throw Error(fmt::format("these records allow no such split: it needs a kernel with at least {} schedules on one "
                            "machine to test on, and other kernels to train on",
                            cost::least_test_pool));
  }
  ProgressLine line;
  for (const cost::Split& split : splits) {
    std::size_t records = 0;
    for (const std::size_t i : split.training) records += pools[i].trials.size();
    nlohmann::json& figures = result.json[split.name];
    figures = {{"held_out", split.held_out}, {"test_pools", split.test.size()}, {"training_records", records}};
    result.line("{}\n{} test pools, {} training records", split.held_out, split.test.size(), records);
    report(cost::evaluate(pools, split, shown_training(options, line, split.name),
                          runtime::usable_threads(options.threads)),
           figures, result);
  }
}

void add_records(Flags& flags, LearningOptions& options) {
  flags.input("--records", options.records, "JSON Lines, plain or gzipped", "the records")->required();
  add_threads(flags, options.threads);
}

void add_learning_flags(Flags& flags, LearningOptions& options) {
  add_records(flags, options);
  flags.option("--seed", options.seed, "For first weights and the order of records")->capture_default_str();
  flags.option("--steps", options.training_steps, "How long to train [by the number of records]")->check(at_least(1));
}

} // namespace

void declare_model_train(Flags& flags) {
  LearningOptions& options = flags.runs(model_train);
  add_learning_flags(flags, options);
  flags.output("-o,--output,--out", options.output, "The model file to write")->required();
  flags.input("--from", options.cost_model, "A model to go on from", "the cost model");
  flags.allow_update(options.output, &options.cost_model);
  flags.input("--hold-out", options.hold_out, "Step files whose kernels' shapes are not trained on");
}

void declare_model_score(Flags& flags) {
  LearningOptions& options = flags.runs(model_score);
  add_records(flags, options);
  add_cost_model(flags, options.cost_model);
}

void declare_model_eval(Flags& flags) {
  LearningOptions& options = flags.runs(model_eval);
  add_learning_flags(flags, options);
  flags.input("--model", options.cost_model, "Test this model on all the records, by kernel type, and train none",
              "the cost model");
  flags.text("--split", options.splits, "Only these splits [all that the records allow]")
      ->excludes("--model")
      ->check(CLI::IsMember({"shapes", "convolution", "attention", "configuration"}));
}

} // namespace halograd::command
