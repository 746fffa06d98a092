// Trains a language model's adapters on token ids, and generates with them. tokens.py turns text into ids and back.

#include "llama.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <random>
#include <sstream>

namespace {

using Ids = std::vector<std::int32_t>;
using Clock = std::chrono::steady_clock;

struct Example {
  Ids ids;
  Ids labels;
};

Ids ids_in(const std::string& text, const std::string& place) {
  std::istringstream words(text);
  Ids ids;
  for (std::int32_t id = 0; words >> std::ws && !words.eof(); ids.push_back(id)) {
    if (!(words >> id) || id < 0)
      throw std::runtime_error(place + ": it must hold token ids, as tokens.py writes them");
  }
  return ids;
}

/// Each line has a prompt's ids, a bar and an answer's ids. Only the answer is learned.
std::vector<Example> read_examples(const std::string& path, std::int64_t most_tokens) {
  std::ifstream file(path);
  std::vector<Example> examples;
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    const std::string place = path + ":" + std::to_string(++number);
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    const std::size_t bar = std::min(line.find('|'), line.size());
    Example example{ids_in(line.substr(0, bar), place)};
    const Ids answer = ids_in(line.substr(std::min(bar + 1, line.size())), place);
    if (example.ids.empty() || answer.empty())
      throw std::runtime_error(place + ": it needs a prompt's ids, a | and an answer's ids");
    example.labels.assign(example.ids.size() - 1, -1);
    example.labels.insert(example.labels.end(), answer.begin(), answer.end());
    example.ids.insert(example.ids.end(), answer.begin(), answer.end() - 1);
    if (std::ssize(example.ids) > most_tokens)
      throw std::runtime_error(place + ": it has " + std::to_string(example.ids.size()) +
                               " tokens, and this build takes " + std::to_string(most_tokens) +
                               "; raise FINETUNE_TOKENS");
    examples.push_back(std::move(example));
  }
  if (examples.empty()) throw std::runtime_error(path + ": it cannot be read, or has no examples");
  return examples;
}

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

void train(Llama& model, const std::string& data, const std::string& folder, long epochs) {
  std::vector<Example> examples = read_examples(data, model.limits().tokens);
  std::mt19937 random(0); // NOLINT(*-random-generator-seed, cert-*): a run should repeat
  for (long epoch = 1; epoch <= epochs; ++epoch) {
    std::ranges::shuffle(examples, random);
    const Clock::time_point start = Clock::now();
    for (const Example& example : examples) model.step(example.ids, example.labels, std::ssize(example.ids));
    std::printf("epoch %ld: loss %.4f, %.2f s a step\n", epoch, model.train_metrics().loss,
                seconds_since(start) / static_cast<double>(examples.size()));
    std::fflush(stdout);
    model.save_adapter(folder);
  }
}

void evaluate(Llama& model, const std::string& data) {
  for (const Example& example : read_examples(data, model.limits().tokens))
    model.evaluate(example.ids, example.labels, std::ssize(example.ids));
  std::printf("loss %.4f\n", model.evaluate_metrics().loss);
}

void generate(Llama& model) {
  constexpr std::int64_t most_new_tokens = 100;
  const Ids prompt = ids_in({std::istreambuf_iterator<char>(std::cin), {}}, "the standard input");
  const auto limits = model.limits();
  if (prompt.empty() || std::ssize(prompt) > limits.context)
    throw std::runtime_error("the prompt needs 1 to " + std::to_string(limits.context) + " tokens");
  std::int32_t position = 0;
  std::int32_t next = 0;
  while (position < std::ssize(prompt)) {
    const auto part =
        std::span(prompt).subspan(position).first(std::min<std::size_t>(limits.tokens, prompt.size() - position));
    next = model.prefill(part, position, std::ssize(part)).next;
    position += static_cast<std::int32_t>(part.size());
  }
  for (std::int64_t made = 1; model.ends(next).is_end == 0; ++made) {
    std::printf("%d ", next);
    if (made == most_new_tokens || position == limits.context) break;
    next = model.decode(std::span(&next, 1), position++).next;
  }
  std::printf("\n");
}

} // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  char* end = nullptr;
  const long epochs = words.size() == 4 ? std::strtol(words[3].c_str(), &end, 10) : 3;
  const bool trains =
      (words.size() == 3 || words.size() == 4) && words[0] == "train" && epochs > 0 && (end == nullptr || *end == '\0');
  const bool evaluates = (words.size() == 2 || words.size() == 3) && words[0] == "evaluate";
  if (!trains && !evaluates && (words.empty() || words.size() > 2 || words[0] != "generate")) {
    std::fprintf(stderr,
                 "usage: %s train EXAMPLES ADAPTER_FOLDER [EPOCHS]\n       %s evaluate EXAMPLES [ADAPTER_FOLDER]\n"
                 "       %s generate [ADAPTER_FOLDER] < PROMPT\n",
                 argv[0], argv[0], argv[0]);
    return 2;
  }
  Llama model;
  if (!trains && words.size() == (evaluates ? 3 : 2)) model.load(words.back());
  trains ? train(model, words[1], words[2], epochs) : evaluates ? evaluate(model, words[1]) : generate(model);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
