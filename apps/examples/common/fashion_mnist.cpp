#include "apps/examples/common/fashion_mnist.h"

#include <fmt/core.h>

#include "apps/data/data_file.h"
#include "apps/examples/common/command_line.h"
#include "apps/trainer/trainer.h"
#include "support/gzip.h"

namespace fashion_mnist {
namespace {

namespace fs = std::filesystem;
using namespace halograd;

/// Where Debian's dataset-fashion-mnist puts the files.
constexpr const char* debian_folder = "/usr/share/datasets/fashion-mnist";

/// Unpacking tools write the name in either of two ways, and may or may not drop the .gz.
fs::path find_file(const fs::path& folder, const std::string& stem, const std::string& kind) {
  for (const char* separator : {"-", "."}) {
    for (const char* ending : {".gz", ""}) {
      fs::path path = folder / std::string(stem).append(separator).append(kind).append(ending);
      if (fs::is_regular_file(path)) return path;
    }
  }
  throw std::runtime_error((folder / (stem + "-" + kind + ".gz")).string() + ": no such file");
}

/// The part "train" or "t10k", with pixels from 0 to 1.
trainer::Examples load(const fs::path& folder, const std::string& part, const runtime::Instance& instance,
                       std::string_view entry) {
  const auto read = [](const fs::path& path) { return data::parse_idx(data::Bytes::of(read_unzipped(path)), path); };
  const data::FileArray labels = read(find_file(folder, part + "-labels", "idx1-ubyte"));
  const data::FileArray images = read(find_file(folder, part + "-images", "idx3-ubyte"));
  const halograd_entry& inputs = instance.program().entries[trainer::find_entry(instance, entry)];
  return {data::Dataset::of_arrays(inputs, {images, labels}, 255), labels.file};
}

void train(const halograd_program& classifier, const fs::path& folder, std::int64_t epochs) {
  runtime::Instance instance(classifier, {});
  const trainer::Examples training = load(folder, "train", instance, "train");
  const trainer::Examples test = load(folder, "t10k", instance, "evaluate");
  float accuracy = 0;
  trainer::Callbacks callbacks;
  callbacks.after_epoch = [&](const trainer::EpochReport& report) {
    accuracy = 100 * report.validation.value_or(trainer::Metrics()).at("accuracy");
    fmt::print("epoch {:2}: training loss {:.4f}, test accuracy {:.2f}%\n", report.epoch, report.training.at("loss"),
               accuracy);
    std::fflush(stdout);
    if (report.epoch != epochs - 1) return;
    // A smaller rate in the last epoch lets the weights settle.
    float rate = 0;
    instance.get("learning_rate", HALOGRAD_F32, &rate, 1);
    rate /= 4;
    instance.set("learning_rate", HALOGRAD_F32, &rate, 1);
  };
  const trainer::Summary summary = trainer::Trainer(instance, training, &test, {.epochs = epochs}, callbacks).run();
  fmt::print("test accuracy {:.2f}% after {} epochs; {:.1f} us a step\n", accuracy, epochs, 1e6 * summary.step_seconds);
}

} // namespace

int main(const halograd_program& classifier, int default_epochs, int argc, char** argv) {
  const std::string text = fmt::format("[FOLDER [EPOCHS]]\nThe defaults are {} and {}.", debian_folder, default_epochs);
  return example::run(argc, argv, {text, default_epochs, 0, 2, 1'000'000},
                      [&](long epochs) { train(classifier, argc > 1 ? argv[1] : debian_folder, epochs); });
}

} // namespace fashion_mnist
