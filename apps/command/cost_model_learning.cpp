// The commands that train the cost model, ask it and test it.

#include <map>
#include <set>

#include <fmt/format.h>

#include "apps/command/commands.h"
#include "apps/command/held_out.h"
#include "autotuner/corpus/simulation.h"
#include "autotuner/store/description.h"
#include "autotuner/store/record_files.h"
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
  std::string output;
  std::vector<std::string> hold_out;
  std::size_t examples = 1'000'000; ///< of `model pretrain`
  std::string pretrained;           ///< of `model train` and `model eval`
  std::vector<std::string> splits;  ///< of `model eval`
  int seeds = 1;                    ///< the same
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

/// A step's kernels are those for this machine, and for any target that the pools have.
std::set<std::string> shapes_to_hold_out(const LearningOptions& options, const std::vector<Pool>& pools) {
  std::set<std::string> targets = {"host"};
  for (const Pool& pool : pools) {
    if (!pool.origin.empty()) targets.insert(tuning::Origin::from(pool.origin).target);
  }
  return held_out_shapes(options.hold_out, targets);
}

void drop(std::vector<Pool>& pools, const std::set<std::string>& shapes) {
  std::erase_if(pools, [&](const Pool& pool) { return shapes.contains(pool.shape); });
}

/// The model that knows only simulated machines.
cost::CostModel load_pretrained(const LearningOptions& options, int threads) {
  return cost::CostModel::load(options.pretrained.empty() ? installation() / "share/halograd/pretrained.model"
                                                          : std::filesystem::path(options.pretrained),
                               threads);
}

/// Enough for each to come up about once in a training on these pools.
std::vector<Pool> simulated_pools(const LearningOptions& options, const std::vector<Pool>& pools,
                                  const std::set<std::string>& held_out) {
  const int steps = options.training_steps > 0 ? options.training_steps : cost::default_steps(count_trials(pools));
  return tuning::Simulation(~options.seed, held_out).next(std::min(steps / 4, 4000));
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
  result.line("  {:<26} {:>6} {:>6} {:>6} {:>6}", "", "top-1", "top-5", "top-10", "tau");
  const auto add = [&](const std::string& title, const cost::Ranking& ranking) {
    result.line("  {:<26} {:>6.3f} {:>6.3f} {:>6.3f} {:>6.3f}", title, ranking.top1, ranking.top5, ranking.top10,
                ranking.tau);
    return nlohmann::json{
        {"top1", ranking.top1}, {"top5", ranking.top5}, {"top10", ranking.top10}, {"tau", ranking.tau}};
  };
  for (const auto& [ranker, ranking, missing, range] : standings) {
    figures["rankers"][ranker] = ranking ? add(ranker, *ranking) : nlohmann::json();
    if (!ranking) result.line("  {:<26} not tried: {}", ranker, missing);
    if (range) figures["rankers"][ranker]["range"] = add("  range over the seeds", *range);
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

void model_pretrain(const LearningOptions& options, Result& result) {
  constexpr std::size_t pools_in_a_lot = 3000;
  const double start = now();
  check_writable(options.output);
  cost::CostModel cost_model(options.seed, options.threads);
  tuning::Simulation simulation(options.seed, shapes_to_hold_out(options, {}));
  const std::size_t lot = std::min(pools_in_a_lot, options.examples / cost::network::members + cost::network::groups);
  ProgressLine line;
  const double loss = cost::pretrain(
      cost_model, [&] { return simulation.next(lot); }, options.examples, options.seed,
      shown_training(options, line, "pretraining").progress);
  cost_model.save(options.output);
  result.json = {{"loss", loss}, {"examples", options.examples}, {"seconds", now() - start}};
  result.line("{}: trained on {} simulated examples in {}; loss {:.4f}", options.output, options.examples,
              duration_text(now() - start), loss);
}

void model_train(const LearningOptions& options, Result& result) {
  const double start = now();
  check_writable(options.output);
  cost::CostModel cost_model = options.cost_model.empty() ? load_pretrained(options, options.threads)
                                                          : cost::CostModel::load(options.cost_model, options.threads);
  std::vector<Pool> pools = load_pools(options, cost::Timings::Required);
  const std::size_t read = count_trials(pools);
  std::vector<Pool> corpus =
      options.cost_model.empty() ? std::vector<Pool>() : corpus_to_rehearse(cost_model, options.records);
  std::set<std::string> held_out = shapes_to_hold_out(options, pools);
  if (!corpus.empty()) held_out.merge(shapes_to_hold_out(options, corpus));
  drop(pools, held_out);
  drop(corpus, held_out);
  const std::size_t used = count_trials(pools);
  if (used == 0) throw Error(fmt::format("--hold-out leaves none of the {} records", read));
  const std::vector<Pool> simulated = simulated_pools(options, pools, held_out);
  ProgressLine line;
  cost::TrainOptions training = shown_training(options, line, "training");
  training.rehearsed = corpus;
  training.simulated = simulated;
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
  std::vector<double> costs(count_trials(pools));
  std::vector<double> spreads(costs.size());
  for (const Pool& pool : pools) {
    auto trial = pool.trials.begin();
    for (const auto& [seconds, spread] : cost_model.forecast(pool)) {
      costs[trial->position] = seconds;
      spreads[trial++->position] = spread;
    }
  }
  result.json = {{"costs", costs},
                 {"spreads", spreads},
                 {"records_per_second", static_cast<double>(costs.size()) / (now() - start)}};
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
  std::set<std::string> tested;
  for (const cost::Split& split : splits) {
    for (const std::size_t i : split.test) tested.insert(pools[i].shape);
  }
  const std::vector<Pool> simulated = simulated_pools(options, pools, tested);
  ProgressLine line;
  for (const cost::Split& split : splits) {
    std::size_t records = 0;
    for (const std::size_t i : split.training) records += pools[i].trials.size();
    nlohmann::json& figures = result.json[split.name];
    figures = {{"held_out", split.held_out}, {"test_pools", split.test.size()}, {"training_records", records}};
    result.line("{}\n{} test pools, {} training records", split.held_out, split.test.size(), records);
    cost::EvaluationOptions evaluation = {[&](std::uint64_t, int threads) { return load_pretrained(options, threads); },
                                          shown_training(options, line, split.name), options.seeds,
                                          runtime::usable_threads(options.threads)};
    evaluation.training.simulated = simulated;
    report(cost::evaluate(pools, split, evaluation), figures, result);
  }
}

void add_records(Flags& flags, LearningOptions& options) {
  flags.input("--records", options.records, "JSON Lines, plain or gzipped", "the records")->required();
  add_threads(flags, options.threads);
}

void add_seed(Flags& flags, LearningOptions& options) {
  flags.option("--seed", options.seed, "For new weights and the order of records")->capture_default_str();
}

void add_learning_flags(Flags& flags, LearningOptions& options) {
  add_records(flags, options);
  add_seed(flags, options);
  flags.option("--steps", options.training_steps, "How long to train [by the number of records]")->check(at_least(1));
  flags.input("--pretrained", options.pretrained, "A model from 'model pretrain' to start from [the one that ships]",
              "the pretrained model");
}

void add_model_output(Flags& flags, LearningOptions& options) {
  flags.output("-o,--output,--out", options.output, "The model file to write")->required();
  flags.input("--hold-out", options.hold_out,
              "Step files, record files or .txt lists, whose shapes are not trained on");
}

} // namespace

void declare_model_pretrain(Flags& flags) {
  LearningOptions& options = flags.runs(model_pretrain);
  add_model_output(flags, options);
  flags.option("--examples", options.examples, "How many simulated schedules to train on")
      ->capture_default_str()
      ->check(at_least(1));
  add_seed(flags, options);
  add_threads(flags, options.threads);
}

void declare_model_train(Flags& flags) {
  LearningOptions& options = flags.runs(model_train);
  add_learning_flags(flags, options);
  add_model_output(flags, options);
  flags.input("--from", options.cost_model, "A model to go on from, which keeps what it knows", "the cost model")
      ->excludes("--pretrained");
  flags.allow_update(options.output, &options.cost_model);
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
      ->check(CLI::IsMember({"shapes", "convolution", "attention", "configuration", "processor"}));
  flags.option("--seeds", options.seeds, "Train so many models, and give their mean and range")
      ->capture_default_str()
      ->check(CLI::Range(1, 100))
      ->excludes("--model");
}

} // namespace halograd::command
