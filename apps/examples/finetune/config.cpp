#include "apps/examples/finetune/gguf.h"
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

/// What a config.json would say about the file's model.
json fields_of(const Gguf& file) {
  const std::string family = file.metadata.at("general.architecture");
  const auto given = [&](const std::string& key) { return file.metadata.value(key, json()); };
  const auto own = [&](const char* key) { return given(family + "." + key); };
  json rope = json::object();
  if (const json kind = own("rope.scaling.type"); !kind.is_null() && kind != "none")
    rope = {{"type", kind}, {"factor", own("rope.scaling.factor")}};
  json ends = {-1};
  for (const char* key : {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id"}) {
    if (!given(key).is_null()) ends.push_back(given(key));
  }
  const auto table = file.tensors.find("token_embd.weight");
  return {{"model_type", family},
          {"vocab_size", table != file.tensors.end() && !table->second.shape.empty() ? table->second.shape[0] : 0},
          {"hidden_size", own("embedding_length")},
          {"intermediate_size", own("feed_forward_length")},
          {"num_hidden_layers", own("block_count")},
          {"num_attention_heads", own("attention.head_count")},
          {"num_key_value_heads", own("attention.head_count_kv")},
          {"head_dim", own("attention.key_length")},
          {"rms_norm_eps", own("attention.layer_norm_rms_epsilon")},
          {"tie_word_embeddings", !file.tensors.contains("output.weight")},
          {"attention_bias", file.tensors.contains("blk.0.attn_output.bias")},
          {"rope_theta", own("rope.freq_base")},
          {"rope_scaling", rope},
          {"eos_token_id", ends}};
}

/// A GGUF file has Llama 3's scaling as a divisor for each frequency.
void divide_frequencies(std::vector<float>& frequencies, const Gguf& file) {
  const auto tensor = file.tensors.find("rope_freqs.weight");
  if (tensor == file.tensors.end()) return;
  if (tensor->second.type != 0 || tensor->second.shape != std::vector{std::ssize(frequencies)})
    file.fail("'rope_freqs.weight' must have one f32 for each frequency");
  const std::vector<std::uint8_t> bytes = file.data(tensor->first, 4 * std::ssize(frequencies));
  const std::vector<double> divisors =
      halograd::Array::from_bytes(halograd::f32, std::as_bytes(std::span(bytes))).values();
  for (std::size_t i = 0; i < divisors.size(); ++i) frequencies[i] /= static_cast<float>(divisors[i]);
}

} // namespace

Config::Config(const std::filesystem::path& path) try {
  const std::unique_ptr<Gguf> file = Gguf::recognises(path) ? std::make_unique<Gguf>(path) : nullptr;
  json fields = file ? fields_of(*file) : json::parse(halograd::read_text(path));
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
  if (file) divide_frequencies(frequencies, *file);
  const json ends = fields.value("eos_token_id", json(-1));
  end_tokens = ends.is_array() ? ends.get<std::vector<float>>() : std::vector{ends.get<float>()};
} catch (const std::exception& error) {
  const std::string cause = error.what();
  throw halograd::Error(cause.starts_with(path.string()) ? cause : path.string() + ": " + cause);
}

} // namespace finetune
