#include "dsl/import/common.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace halograd::detail {
namespace {

bool looks_like_mask(const std::vector<float>& values, const Contents& contents) {
  // BERT's masks hold -10,000, and Swin's hold -100 beside zeros.
  const bool has_zero = std::ranges::count(values, 0.0F) > 0;
  if (contents.least <= (has_zero ? -100.0F : -1e4F)) return true;
  return !contents.is_uniform() && std::ranges::all_of(values, [](float value) { return value == 0 || value == 1; });
}

/// The squares of a sine and its cosine add up to 1. An odd width leaves one of them without its partner.
bool looks_like_sinusoid(std::span<const float> values, std::int64_t width) {
  if (width < 2 || std::ssize(values) <= width || std::ssize(values) % width != 0) return false;
  const double half = static_cast<double>(width) / 2;
  for (; !values.empty(); values = values.subspan(width)) {
    const double squares = std::inner_product(values.begin(), values.begin() + width, values.begin(), 0.0);
    if (std::abs(squares - half) > 2e-3 * half + (width % 2 == 1 ? 0.5 : 0)) return false;
  }
  return true;
}

std::string listed(const std::vector<std::string>& items, std::size_t most) {
  const std::string text = fmt::format("{}", fmt::join(std::span(items).first(std::min(items.size(), most)), ", "));
  return items.size() > most ? fmt::format("{} and {} more", text, items.size() - most) : text;
}

} // namespace

std::string printable(std::string_view text) {
  constexpr std::size_t longest = 300;
  std::string own(text.substr(0, longest));
  if (std::ranges::all_of(own, [](char c) { return c >= ' ' && c < 127; })) return own;
  std::ranges::replace_if(
      own, [](unsigned char c) { return c < ' ' || c == 127; }, '_');
  return nlohmann::json::parse(nlohmann::json(own).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

void refuse_lfs_pointer(std::string_view bytes) {
  if (bytes.starts_with("version https://git-lfs"))
    fail("this is a Git LFS pointer, and not the model; run 'git lfs pull'");
}

void Unsupported::require_none() const {
  std::vector<std::string> names;
  for (const auto& [name, count] : operators)
    names.push_back(count > 1 ? fmt::format("{} ({} times)", name, count) : name);
  std::vector<std::string> lines;
  if (!names.empty()) lines.push_back("operators: " + listed(names, 200));
  for (const auto& [kind, items] : kinds)
    lines.push_back(items.empty() ? kind : fmt::format("{}: {}", kind, listed(items, 12)));
  if (!lines.empty()) fail(fmt::format("it has what halograd does not support:\n  {}", fmt::join(lines, "\n  ")));
}

Contents::Contents(const std::vector<float>& values, std::int64_t width) : count(std::ssize(values)) {
  if (values.empty()) return;
  const auto extremes = std::ranges::minmax(values);
  least = extremes.min;
  most = extremes.max;
  is_mask = looks_like_mask(values, *this);
  is_sinusoid = looks_like_sinusoid(values, width);
}

} // namespace halograd::detail
