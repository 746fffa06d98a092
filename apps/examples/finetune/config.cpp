#include "apps/examples/finetune/model.h"
#include "support/text_file.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <numbers>

namespace finetune {
namespace {

using nlohmann::json;

/// Llama 3 slows down the waves that are longer than the context it was first trained on.
double scaled_frequency(double frequency, const json& rope) {
  const std::string kind = rope.value("rope_type", rope.value("type", "default"));
  if (kind == "default") return frequency;
  const double factor = rope.at("factor");
  if (kind == "linear") return frequency / factor;
  if (kind != "llama3")
    throw halograd::Error("its rotary embedding is of the kind '" + kind + "', which this example lacks");
  const double waves = rope.at("original_max_position_embeddings").get<double>() * frequency / (2 * std::numbers::pi);
  const double low = rope.at("low_freq_factor");
  return std::lerp(frequency / factor, frequency,
                   std::clamp((waves - low) / (rope.at("high_freq_factor").get<double>() - low), 0.0, 1.0));
}

} // namespace

Config::Config(const std::filesystem::path& path) try {
  json fields = json::parse(halograd::read_text(path));
  for (auto item = fields.begin(); item != fields.end();) item = item->is_null() ? fields.erase(item) : std::next(item);
  const std::string family = fields.at("model_type");
  if ((family != "llama" && family != "mistral" && family != "qwen2") || fields.value("hidden_act", "silu") != "silu" ||
      fields.value("mlp_bias", false))
    throw halograd::Error(
        "this example computes llama, mistral and qwen2 with SiLU and no mlp_bias, and the model is another " + family);
  const auto size = [&](const char* key, std::int64_t otherwise = 0) {
    const std::int64_t value = fields.value(key, otherwise);
    if (value < 1 || value > 1 << 24) throw halograd::Error(std::string("its ") + key + " is missing or out of range");
    return value;
  };
  vocabulary = size("vocab_size");
  width = size("hidden_size");
  inner_width = size("intermediate_size");
  layers = size("num_hidden_layers");
  heads = size("num_attention_heads");
  key_heads = size("num_key_value_heads", heads);
  head_width = size("head_dim", width / heads);
  longest = fields.value("use_sliding_window", family == "mistral") ? size("sliding_window", 1 << 24) : 1 << 24;
  epsilon = fields.value("rms_norm_eps", 1e-6);
  is_tied = fields.value("tie_word_embeddings", false);
  has_output_bias = fields.value("attention_bias", false);
  has_attention_bias = has_output_bias || family == "qwen2";
  const json rope = fields.value("rope_parameters", fields.value("rope_scaling", json::object()));
  const double base = rope.value("rope_theta", fields.value("rope_theta", 10000.0));
  for (std::int64_t i = 0; i < head_width; i += 2)
    frequencies.push_back(static_cast<float>(
        scaled_frequency(std::pow(base, -static_cast<double>(i) / static_cast<double>(head_width)), rope)));
  const json ends = fields.value("eos_token_id", json(-1));
  end_tokens = ends.is_array() ? ends.get<std::vector<float>>() : std::vector{ends.get<float>()};
} catch (const std::exception& error) {
  const std::string cause = error.what();
  throw halograd::Error(cause.starts_with(path.string()) ? cause : path.string() + ": " + cause);
}

} // namespace finetune
