#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <unordered_map>

#include <fmt/core.h>

#include "costmodel/evaluation/evaluation.h"
#include "halograd/error.h"

namespace halograd::cost {
namespace {

constexpr int rounds = 500;

/// XGBoost's C API, in which every function returns 0 on success.
class Xgboost {
public:
  using Handle = std::unique_ptr<void, int (*)(void*)>;

  Xgboost() {
    // It is never closed, because its OpenMP threads outlive their work.
    for (const char* name : {"libxgboost.so.0", "libxgboost.so"})
      library_ = library_ != nullptr ? library_ : dlopen(name, RTLD_NOW | RTLD_LOCAL);
  }

  bool is_installed() const { return library_ != nullptr; }

  template <class... Args> void call(const char* name, Args... args) const {
    if (find<int(Args...)>(name)(args...) != 0)
      throw Error(fmt::format("XGBoost failed in {}: {}", name, find<const char*()>("XGBGetLastError")()));
  }

  Handle matrix(const std::vector<float>& cells, std::uint64_t columns) const {
    void* made = nullptr;
    call("XGDMatrixCreateFromMat", cells.data(), std::uint64_t{cells.size() / columns}, columns, NAN, &made);
    return {made, find<int(void*)>("XGDMatrixFree")};
  }

  Handle booster(void* matrix) const {
    void* made = nullptr;
    call("XGBoosterCreate", &matrix, std::uint64_t{1}, &made);
    return {made, find<int(void*)>("XGBoosterFree")};
  }

private:
  template <class Function> Function* find(const char* name) const {
    void* symbol = dlsym(library_, name);
    if (symbol == nullptr) throw Error(fmt::format("the installed XGBoost has no {}", name));
    return reinterpret_cast<Function*>(symbol);
  }

  void* library_ = nullptr;
};

/// A number is a column, and each word is a column of its own.
void for_each_cell(const Pool& pool, const Trial& trial, const std::function<void(const std::string&, double)>& use) {
  const auto visit = [&](char part, const Fields& fields) {
    for (const auto& [name, value] : fields) {
      const double* number = std::get_if<double>(&value);
      use(fmt::format("{}{}={}", part, name, number != nullptr ? "" : std::get<std::string>(value)),
          number != nullptr ? std::clamp(*number, -1e30, 1e30) : 1);
    }
  };
  visit('h', pool.hardware);
  visit('t', pool.task);
  for (std::size_t i = 0; i < pool.structure.size(); ++i) visit(static_cast<char>('A' + i), pool.structure[i]);
  visit('s', trial.schedule);
  visit('d', trial.derived);
  for (std::size_t i = 0; i < trial.defaults.size(); ++i) {
    use(fmt::format("p{}", trial.schedule[i].name),
        std::asinh(std::get<double>(trial.schedule[i].value)) - std::asinh(trial.defaults[i]));
  }
}

using Columns = std::unordered_map<std::string, std::size_t>;

std::vector<float> cells_of(std::span<const Pool> pools, const Columns& columns) {
  std::vector<float> cells;
  for (const Pool& pool : pools) {
    for (const Trial& trial : pool.trials) {
      const std::size_t first = cells.size();
      cells.resize(first + columns.size(), NAN);
      for_each_cell(pool, trial, [&](const std::string& name, double value) {
        if (const auto column = columns.find(name); column != columns.end())
          cells[first + column->second] = static_cast<float>(value);
      });
    }
  }
  return cells;
}

} // namespace

std::optional<std::vector<std::vector<double>>> boosted_tree_costs(std::span<const Pool> training,
                                                                   std::span<const Pool> test, int threads) {
  const Xgboost xgboost;
  if (!xgboost.is_installed()) return std::nullopt;
  Columns columns = {{"", 0}};
  std::vector<float> speeds; // relative to the pool's best, so that errors among the fast schedules count most
  for (const Pool& pool : training) {
    double fastest = INFINITY;
    for (const Trial& trial : pool.trials) fastest = std::min(fastest, trial.seconds.value_or(INFINITY));
    for (const Trial& trial : pool.trials) {
      speeds.push_back(trial.seconds ? static_cast<float>(fastest / *trial.seconds) : 0);
      for_each_cell(pool, trial, [&](const std::string& name, double) { columns.emplace(name, columns.size()); });
    }
  }
  const Xgboost::Handle examples = xgboost.matrix(cells_of(training, columns), columns.size());
  xgboost.call("XGDMatrixSetFloatInfo", examples.get(), "label", speeds.data(), std::uint64_t{speeds.size()});
  const Xgboost::Handle booster = xgboost.booster(examples.get());
  const std::vector<std::pair<const char*, std::string>> settings = {{"objective", "reg:squarederror"},
                                                                     {"tree_method", "hist"},
                                                                     {"max_depth", "8"},
                                                                     {"eta", "0.05"},
                                                                     {"subsample", "0.8"},
                                                                     {"colsample_bytree", "0.6"},
                                                                     {"min_child_weight", "5"},
                                                                     {"verbosity", "0"},
                                                                     {"nthread", std::to_string(threads)}};
  for (const auto& [name, value] : settings) xgboost.call("XGBoosterSetParam", booster.get(), name, value.c_str());
  for (int round = 0; round < rounds; ++round)
    xgboost.call("XGBoosterUpdateOneIter", booster.get(), round, examples.get());

  const Xgboost::Handle questions = xgboost.matrix(cells_of(test, columns), columns.size());
  std::uint64_t count = 0;
  const float* speed = nullptr;
  xgboost.call("XGBoosterPredict", booster.get(), questions.get(), 0, 0U, 0, &count, &speed);
  std::vector<std::vector<double>> costs;
  for (const Pool& pool : test) {
    costs.emplace_back(pool.trials.size());
    for (double& cost : costs.back()) cost = -*speed++;
  }
  return costs;
}

} // namespace halograd::cost
