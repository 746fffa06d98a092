// Generated libraries, used as an app uses them.

#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cfenv>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <map>
#include <random>
#include <set>
#include <thread>

#include <catch2/catch.hpp>

#include "classifier.h"
#include "full_mlp.h"
#include "odd_names.h"

namespace {
std::atomic<long> allocations{0};
}

extern "C" {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
// A sanitizer has its own allocator, which calls this.
void __sanitizer_malloc_hook(const volatile void*, size_t) { ++allocations; }
#else
// These replace the C library's functions for the whole process, operator new included.
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);

void* malloc(size_t size) noexcept { return ++allocations, __libc_malloc(size); }
void* calloc(size_t count, size_t size) noexcept { return ++allocations, __libc_calloc(count, size); }
void* realloc(void* old, size_t size) noexcept { return ++allocations, __libc_realloc(old, size); }
void* memalign(size_t alignment, size_t size) noexcept { return ++allocations, __libc_memalign(alignment, size); }
void* aligned_alloc(size_t alignment, size_t size) noexcept { return memalign(alignment, size); }
int posix_memalign(void** block, size_t alignment, size_t size) noexcept {
  *block = memalign(alignment, size);
  return *block != nullptr ? 0 : ENOMEM;
}
#endif

const char* use_from_c();
}

namespace {

using Catch::Contains;
using halograd::Model;
using Floats = std::vector<float>;

struct Batch {
  Batch(std::size_t examples, std::size_t width, unsigned classes, unsigned seed)
      : x(examples * width), labels(examples) {
    std::mt19937 random(seed);
    for (float& value : x) value = static_cast<float>(random() % 2001) / 1000 - 1;
    for (std::int32_t& label : labels) label = static_cast<std::int32_t>(random() % classes);
  }

  template <class M> float train(M& model) const { return model.step(x, labels).loss; }

  Floats x;
  std::vector<std::int32_t> labels;
};

Batch small_batch(unsigned seed, std::size_t examples = 4) { return {examples, 5, 3, seed}; }
Batch mlp_batch(unsigned seed, std::size_t examples = 64) { return {examples, 784, 10, seed}; }

/// The bytes of every stored tensor, optimizer state and counters included.
std::map<std::string, std::string> contents(Model& model) {
  std::map<std::string, std::string> all;
  for (const halograd_tensor_info& info : model.tensors()) {
    std::size_t count = 1;
    for (const std::int64_t extent : std::span(info.shape, info.rank)) count *= extent;
    std::string& bytes = all[info.name];
    bytes.resize(count * (info.type == HALOGRAD_I64 ? 8 : 4));
    REQUIRE(halograd_get(model.handle(), info.name, info.type, bytes.data(), count) == HALOGRAD_OK);
  }
  return all;
}

/// The names of the tensors that differ.
std::string changes(const std::map<std::string, std::string>& before, Model& model) {
  std::string names;
  for (const auto& [name, bytes] : contents(model)) names += bytes == before.at(name) ? "" : name + " ";
  return names;
}

struct TemporaryFile {
  ~TemporaryFile() { unlink(path.c_str()); }
  std::string path = std::filesystem::temp_directory_path() / ("halograd-library-" + std::to_string(getpid()));
};

struct alignas(64) Line {
  std::array<unsigned char, 64> bytes;
};

/// A block whose every float is NaN, with one line to spare at its end.
std::vector<Line> poisoned(std::size_t bytes) {
  std::vector<Line> block((bytes + 63) / 64 + 1);
  for (Line& line : block) line.bytes.fill(0xFF);
  return block;
}

} // namespace

TEST_CASE("two libraries and two instances of one are independent") {
  Classifier alone({.seed = 1});
  for (unsigned i = 0; i < 5; ++i) small_batch(i).train(alone);

  Classifier first({.seed = 1});
  Classifier second({.seed = 2});
  FullMlp other;
  CHECK(first.get("fc1.weight") != second.get("fc1.weight"));
  for (unsigned i = 0; i < 5; ++i) {
    small_batch(i).train(first);
    small_batch(i + 100).train(second);
    mlp_batch(i).train(other);
  }
  CHECK(changes(contents(alone), first).empty());
}

TEST_CASE("the C API trains, predicts and reports errors") { CHECK_THAT(use_from_c(), Catch::Equals("")); }

TEST_CASE("a step after the first allocates nothing") {
  const int threads = GENERATE(1, 2);
  CAPTURE(threads);
  FullMlp model({.threads = threads});
  const Batch full = mlp_batch(1);
  const Batch brief = mlp_batch(2, 13);
  Floats logits(640);
  full.train(model);

  const long before = allocations;
  for (int i = 0; i < 50; ++i) {
    model.set_learning_rate(0.01F);
    full.train(model);
    brief.train(model);
    model.predict(full.x, logits);
  }
  const long after_steps = allocations;
  const Floats plain(1);
  const std::vector<Line> aligned(1);
  const long after_new = allocations;
  CHECK(after_steps == before);
  CHECK(after_new == after_steps + 2); // the counter does see operator new
}

TEST_CASE("one thread and two give the same bits") {
  FullMlp one({.threads = 1, .seed = 3});
  FullMlp two({.threads = 2, .seed = 3});
  for (unsigned i = 0; i < 10; ++i) {
    const Batch batch = mlp_batch(i, i % 3 == 2 ? 37 : 64);
    CHECK(batch.train(one) == batch.train(two));
  }
  CHECK(changes(contents(one), two).empty());
}

TEST_CASE("the caller's memory may hold NaN, and nothing is written past it") {
  const int threads = GENERATE(1, 2);
  const halograd_memory needed = halograd_memory_needed(&full_mlp_program, threads);
  std::array blocks = {poisoned(needed.weights), poisoned(needed.progress), poisoned(needed.workspace)};
  FullMlp given({threads, 5, blocks[0].data(), blocks[1].data(), blocks[2].data()});
  FullMlp own({.threads = threads, .seed = 5});
  for (const unsigned examples : {64, 1, 33, 64}) {
    std::memset(blocks[2].data(), 0xFF, needed.workspace);
    const Batch batch = mlp_batch(examples, examples);
    CHECK(batch.train(given) == batch.train(own));
  }
  CHECK(changes(contents(own), given).empty());
  for (const std::vector<Line>& block : blocks) {
    CHECK(std::any_of(block.begin(), block.end(), [&](const Line& line) { return line.bytes != block.back().bytes; }));
    CHECK(block.back().bytes == poisoned(0).front().bytes);
  }
  CHECK_THROWS_WITH(FullMlp({.workspace = &blocks[2][0].bytes[4]}), Contains("not aligned to 64 bytes"));
  CHECK_THROWS_WITH(FullMlp({.threads = -1}), Contains("threads is negative"));
}

TEST_CASE("the caller's floating-point mode neither changes nor matters") {
  const int threads = GENERATE(1, 2);
  const Batch batch = mlp_batch(1);
  FullMlp usual({.threads = threads});
  batch.train(usual);

  std::fesetround(FE_UPWARD);
  FullMlp model({.threads = threads});
  batch.train(model);
  const volatile float tiny = 1e-40F;
  const float denormal = tiny * 2;
  const volatile float one = 1;
  const float rounded = one + 1e-20F;
  std::fesetround(FE_TONEAREST);
  CHECK(denormal > 0);
  CHECK(rounded > 1);
  CHECK(changes(contents(usual), model).empty());
}

TEST_CASE("the rate is set between steps") {
  const auto first_move = [](float rate) {
    Classifier model;
    model.set("fc2.bias", Floats(3, 0));
    model.set_learning_rate(rate);
    small_batch(1).train(model);
    return model.get("fc2.bias")[0];
  };
  CHECK(first_move(0) == 0);
  CHECK(first_move(0.25F) != 0);
  CHECK(first_move(0.5F) == 2 * first_move(0.25F));
  CHECK_THROWS_WITH(first_move(-1), Contains("the learning rate is -1"));
  CHECK_THROWS_WITH(first_move(NAN), Contains("the learning rate is nan"));
}

TEST_CASE("tensors are got and set by name, in PyTorch's layout") {
  Classifier model;
  Floats first(35);
  Floats second(21);
  first[6 * 5 + 1] = 0.5F; // input 1 to hidden unit 6
  second[2 * 7 + 6] = 3;   // hidden unit 6 to class 2
  model.set("fc1.weight", first);
  model.set("fc1.bias", Floats(7, 0));
  model.set("fc2.weight", second);
  model.set("fc2.bias", Floats{1, 2, 0});
  CHECK(model.get("fc1.weight") == first);
  Floats logits(3);
  model.predict(Floats{9, 1, 9, 9, 9}, logits);
  CHECK_THAT(logits, Catch::Approx(Floats{1, 2, 3 * std::tanh(0.5F)}).epsilon(1e-5));

  CHECK_THROWS_WITH(model.get("fc3.weight"), Contains("'classifier' has no tensor 'fc3.weight'"));
  CHECK_THROWS_WITH(model.set("fc1.weight", second), Contains("'fc1.weight' is f32 [7, 5], not 21 values"));
  CHECK_THROWS_WITH(model.get<std::int32_t>("fc1.bias"), Contains("not 7 values of i32"));
}

TEST_CASE("a saved model goes on as if it had not stopped") {
  const TemporaryFile file;
  Classifier saved({.seed = 1});
  saved.set_learning_rate(0.3F);
  saved.set_note("epoch", "3 \"é\"");
  small_batch(1).train(saved);
  saved.save(file.path);

  Classifier loaded({.seed = 2});
  loaded.load(file.path);
  CHECK(loaded.note("epoch") == "3 \"é\"");
  CHECK(small_batch(2).train(loaded) == small_batch(2).train(saved));
  CHECK(changes(contents(saved), loaded).empty());

  saved.set("fc1.bias", Floats(7, INFINITY));
  CHECK_THROWS_WITH(saved.save(file.path), Contains(file.path) && Contains("'fc1.bias' is not finite"));
  CHECK_NOTHROW(loaded.load(file.path));
}

TEST_CASE("a load that fails changes nothing, and a partial one reports the names") {
  const TemporaryFile file;
  Classifier model;
  const auto before = contents(model);
  CHECK_THROWS_WITH(model.load(file.path), Contains(file.path) && Contains("No such file"));
  FullMlp().save(file.path);
  CHECK_THROWS_WITH(model.load_partial(file.path),
                    Contains("'fc1.weight' has shape [256, 784], but the step needs [7, 5]"));

  OddNames other;
  other.set("fc2.bias", Floats{1, 2, 3});
  other.save(file.path);
  CHECK_THROWS_WITH(model.load(file.path), Contains(file.path) && Contains("missing 'fc1.weight'"));
  CHECK(changes(before, model).empty());
  CHECK_THAT(model.load_partial(file.path),
             Contains("missing 'fc1.weight', 'fc1.bias', 'fc2.weight';") && Contains("unexpected 'w */"));
  CHECK(changes(before, model) == "fc2.bias ");
  CHECK(model.get("fc2.bias") == Floats{1, 2, 3});
}

TEST_CASE("a bad label or a NaN is reported, and changes nothing") {
  Classifier model;
  small_batch(1).train(model);
  const auto before = contents(model);
  Batch batch = small_batch(2, GENERATE(3, 4));
  SECTION("a label") {
    batch.labels[2] = GENERATE(-1, 3, INT32_MAX, INT32_MIN);
    CHECK_THROWS_WITH(batch.train(model), Contains("'label'") && Contains("is " + std::to_string(batch.labels[2]) +
                                                                          " at position [2], outside 0 to 2"));
  }
  SECTION("a NaN") {
    batch.x[11] = NAN;
    CHECK_THROWS_WITH(batch.train(model), Contains("'loss' is not finite (NaN)"));
  }
  CHECK(changes(before, model).empty());
  CHECK(std::isfinite(small_batch(3).train(model)));
}

TEST_CASE("a short batch is averaged over its own examples") {
  const Batch half = small_batch(1, 2);
  Batch twice = half;
  twice.x.insert(twice.x.end(), half.x.begin(), half.x.end());
  twice.labels.insert(twice.labels.end(), half.labels.begin(), half.labels.end());
  Classifier brief;
  Classifier full;
  CHECK(half.train(brief) == Approx(twice.train(full)));
  for (const char* name : {"fc1.weight", "fc1.bias", "fc2.weight", "fc2.bias"})
    CHECK_THAT(brief.get(name), Catch::Approx(full.get(name)).margin(1e-6));

  Floats logits(12, 77);
  brief.predict(half.x, std::span(logits).first(6));
  CHECK(std::count(logits.begin(), logits.end(), 77) == 6);

  CHECK_THROWS_WITH(small_batch(1, 0).train(brief), Contains("takes 1 to 4 examples, not 0"));
  CHECK_THROWS_WITH(small_batch(1, 5).train(brief), Contains("takes 1 to 4 examples, not 5"));
  CHECK_THROWS_WITH(brief.step(half.x, twice.labels), Contains("'label' has 4 values, but this call needs 2"));
  CHECK_THROWS_WITH(brief.predict(Floats(7)), Contains("'x' has 7 values, which is not a whole number"));
}

TEST_CASE("weights copied during training are those between two steps") {
  const Batch batch = mlp_batch(1);
  const auto fingerprint = [](Model& model) { return std::pair(model.get("fc1.bias"), model.get("fc3.bias")); };
  FullMlp trainer({.threads = 1});
  FullMlp player({.threads = 1, .seed = 9});
  std::set between_steps{fingerprint(trainer)};
  decltype(between_steps) copied;
  std::atomic<int> copies{0};
  {
    const std::jthread copier([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++copies) {
        player.copy_weights_from(trainer);
        copied.insert(fingerprint(player));
      }
    });
    for (int steps = 0; steps < 50 || copies < 50; ++steps) {
      batch.train(trainer);
      between_steps.insert(fingerprint(trainer));
    }
  }
  CHECK(std::includes(between_steps.begin(), between_steps.end(), copied.begin(), copied.end()));
  player.copy_weights_from(trainer);
  CHECK((player.get("fc1.weight") == trainer.get("fc1.weight")));
  CHECK_THROWS_WITH(Classifier().copy_weights_from(trainer), Contains("different programs"));
}

TEST_CASE("two instances may copy from each other at once") {
  Classifier first({.seed = 1});
  Classifier second({.seed = 2});
  const auto copy = [](Model& to, Model& from) {
    for (int i = 0; i < 200'000; ++i) to.copy_weights_from(from);
  };
  std::jthread other([&] { copy(first, second); });
  copy(second, first);
  other.join();
  CHECK(first.get("fc1.weight") == second.get("fc1.weight"));
}

TEST_CASE("names that are not C identifiers still give a usable header") {
  OddNames model;
  model.set("w */ \"é\" ?\?/ %s {}", Floats{10, 20});
  const Floats in{1, 2};
  Floats out(2);
  const auto result = model.predict(in, in, in, in, in, in, in, in, out);
  CHECK(out == Floats{18, 36});
  CHECK(result.examples_2 == 54);
  CHECK(result.errno_2 == 36);
  model.delete_2(3, out);
  CHECK(out == Floats{30, 60});
  model.save_2(out);
  CHECK(out == Floats{11, 21});
}

TEST_CASE("a call gives the lengths of named axes, and its arrays have no gaps") {
  OddNames model;
  const std::vector<float> a = {1, 2, 3, 4};
  const std::vector<float> b = {1, 10, 100};
  std::vector<float> y(12);
  const long before = allocations;
  model.outer(a, b, 2, 3, y);
  const long made = allocations - before;
  CHECK(made == 0);
  CHECK(y == std::vector<float>{1, 10, 100, 2, 20, 200, 3, 30, 300, 4, 40, 400});
  CHECK_THROWS_WITH(model.outer(a, b, 0, 3, y), Catch::Contains("the axis 'for' takes a length of 1 to 4, not 0"));
  CHECK_THROWS_WITH(model.outer(a, b, 2, 2), Catch::Contains("'b' has 3 values"));
  CHECK(odd_names_outer(model.handle(), a.data(), b.data(), 2, 2, 6, y.data()) == HALOGRAD_INVALID_ARGUMENT);
}

TEST_CASE("entry points are found, described and called by their own names") {
  OddNames model;
  std::set<std::string> names;
  for (int i = 0; halograd_entry_at(model.handle(), i) != nullptr; ++i)
    names.insert(halograd_entry_at(model.handle(), i)->name);
  CHECK(names == std::set<std::string>{"predict", "delete", "save", "outer"});
  CHECK(halograd_entry_at(model.handle(), -1) == nullptr);
  CHECK(halograd_find_entry(model.handle(), "step") == nullptr);

  const halograd_entry_info& outer = *halograd_find_entry(model.handle(), "outer");
  REQUIRE(std::tuple(outer.batch, outer.input_count, outer.output_count, outer.axis_count) == std::tuple(2, 2, 1, 2));
  CHECK(std::pair<std::string, std::int64_t>(outer.axes[1].name, outer.axes[1].capacity) ==
        std::pair<std::string, std::int64_t>("two words", 5));
  const auto& [y, named] = outer.outputs[0];
  CHECK(std::tuple(std::string(y.name), y.type, y.batched) == std::tuple("y", HALOGRAD_F32, 1));
  CHECK(std::vector(y.shape, y.shape + y.rank) == std::vector<std::int64_t>{2, 4, 5});
  CHECK(std::vector(named, named + y.rank) == std::vector<std::int64_t>{-1, 0, 1});

  const Floats a = {1, 2}, b = {3, 4, 5};
  Floats product(6);
  const std::array<const void*, 2> inputs = {a.data(), b.data()};
  const std::array<std::int64_t, 2> lengths = {2, 3};
  void* const output = product.data();
  REQUIRE(halograd_call(model.handle(), "outer", inputs.data(), 1, lengths.data(), &output) == HALOGRAD_OK);
  CHECK(product == Floats{3, 4, 5, 6, 8, 10});
  CHECK(halograd_call(model.handle(), "%s", nullptr, 0, nullptr, nullptr) == HALOGRAD_INVALID_ARGUMENT);
  CHECK_THAT(halograd_error(model.handle()), Contains("no entry point '%s'") && Contains("'outer'"));
}
