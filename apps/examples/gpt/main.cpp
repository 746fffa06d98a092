// Trains a small GPT on any text file, reports its loss on the last tenth, and samples some text.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <numbers>
#include <random>

#include "apps/examples/common/command_line.h"
#include "gpt.h"

namespace {

using Bytes = std::vector<std::uint8_t>;
using Text = std::span<const std::uint8_t>;

constexpr std::size_t context = 64;
constexpr std::size_t batch = 12;

Bytes read_text(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file || (file.peek() == EOF && file.bad())) throw std::runtime_error(path + ": cannot read it");
  Bytes text(std::istreambuf_iterator<char>{file}, {});
  if (text.size() / 10 <= context)
    throw std::runtime_error(path + ": it needs at least " + std::to_string(10 * (context + 1)) + " bytes");
  return text;
}

struct Batch {
  Bytes tokens;
  Bytes targets;

  void add(Text text) {
    tokens.insert(tokens.end(), text.begin(), text.begin() + context);
    targets.insert(targets.end(), text.begin() + 1, text.begin() + 1 + context);
  }
};

/// 100 steps of warm-up, then a cosine down to a tenth.
double rate_factor(long step, long steps) {
  constexpr double warmup = 100;
  if (step < warmup) return (step + 1) / warmup;
  return 0.55 + 0.45 * std::cos(std::numbers::pi * (step - warmup) / (steps - warmup));
}

float validation_loss(Gpt& model, Text text) {
  for (std::size_t start = 0; start + context < text.size();) {
    Batch next;
    for (std::size_t i = 0; i < batch && start + context < text.size(); ++i, start += context)
      next.add(text.subspan(start));
    model.evaluate(next.tokens, next.targets);
  }
  return model.evaluate_metrics().loss;
}

Bytes sample(Gpt& model, Text prompt, std::size_t length, std::mt19937_64& random) {
  Bytes text(prompt.begin(), prompt.end());
  std::vector<float> probabilities(256);
  while (text.size() < length) {
    model.next(Text(text).last(context), context - 1, probabilities);
    text.push_back(
        static_cast<std::uint8_t>(std::discrete_distribution<int>(probabilities.begin(), probabilities.end())(random)));
  }
  return text;
}

void train(const std::string& path, long steps) {
  const Bytes text = read_text(path);
  const Text training = Text(text).first(text.size() - text.size() / 10);
  const Text held_out = Text(text).last(text.size() / 10);
  Gpt model;
  const float rate = model.get("learning_rate")[0];
  std::mt19937_64 random(0);
  const auto start = std::chrono::steady_clock::now();
  for (long step = 0; step < steps; ++step) {
    Batch next;
    for (std::size_t i = 0; i < batch; ++i) next.add(training.subspan(random() % (training.size() - context)));
    model.set_learning_rate(static_cast<float>(rate * rate_factor(step, steps)));
    model.step(next.tokens, next.targets);
    if ((step + 1) % 200 != 0) continue;
    std::printf("step %ld: training loss %.4f\n", step + 1, model.train_metrics().loss);
    std::fflush(stdout);
  }
  const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
  std::printf("validation loss %.4f after %ld steps; %.1f ms a step\n\n", validation_loss(model, held_out), steps,
              elapsed.count() / steps);
  // Control bytes from an untrained model could upset a terminal.
  for (const std::uint8_t byte : sample(model, held_out.first(context), 500, random))
    std::putchar(byte >= ' ' || byte == '\n' ? byte : ' ');
  std::putchar('\n');
}

} // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv, {"TEXT_FILE [STEPS]", 2000}, [&](long steps) { train(argv[1], steps); });
}
