#pragma once

// llama.cpp's model files, of versions 2 and 3.

#include <nlohmann/json.hpp>

#include "halograd/dsl.h"
#include "support/input_file.h"

namespace finetune {

class Gguf {
public:
  struct Tensor {
    std::vector<std::int64_t> shape; ///< outermost first, which is the reverse of the file's order
    std::uint32_t type;
    std::uint64_t offset; ///< in the data
  };

  /// Reads the header. Failures throw an Error that names the file.
  explicit Gguf(const std::filesystem::path& path);
  static bool recognises(const std::filesystem::path& path) { return path.extension() == ".gguf"; }

  /// The first `size` bytes of a tensor's data.
  std::vector<std::uint8_t> data(const std::string& name, std::int64_t size) const;
  [[noreturn]] void fail(const std::string& cause) const;

  nlohmann::json metadata; ///< an array is there as its length
  std::map<std::string, Tensor> tensors;

private:
  halograd::InputFile file_;
  std::uint64_t data_start_ = 0;
};

struct Config;

/// Gives each of the model's parameters the file's values, in the file's own format.
void take_weights(halograd::Step& step, const Gguf& file, const Config& config);

} // namespace finetune
