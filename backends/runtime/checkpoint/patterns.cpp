// Loading by patterns. Regular expressions take much code, so only an app that uses them links this file.

#include "backends/runtime/c_api.h"
#include "backends/runtime/checkpoint/checkpoint.h"
#include "support/name_pattern.h"

#include <algorithm>

namespace halograd::runtime {
namespace {

struct BadPattern : RuntimeError {
  explicit BadPattern(const std::string& message) : RuntimeError(HALOGRAD_INVALID_ARGUMENT, message) {}
};
using Pattern = NamePattern<BadPattern>;

std::vector<std::string> texts_of(const char* const* list) {
  std::vector<std::string> texts;
  while (list != nullptr && *list != nullptr) texts.emplace_back(*list++);
  return texts;
}

} // namespace

void LoadRules::add_patterns(const std::vector<std::pair<std::string, std::string>>& renames,
                             const std::vector<std::string>& skips) {
  rename = [rules = std::vector<std::pair<Pattern, std::string>>(renames.begin(), renames.end())](std::string name) {
    for (const auto& [pattern, replacement] : rules) name = pattern.replaced(name, replacement);
    return name;
  };
  is_skipped = [patterns = std::vector<Pattern>(skips.begin(), skips.end())](const std::string& name) {
    return std::ranges::any_of(patterns, [&](const Pattern& pattern) { return pattern.matches(name); });
  };
}

} // namespace halograd::runtime

halograd_status halograd_load_files(halograd_instance* instance, const halograd_loading* loading) {
  using namespace halograd::runtime;
  return with_instance(instance, [&](halograd_instance& self) {
    const std::vector<std::string> paths = texts_of(given(loading, "the loading")->paths);
    const std::vector<std::string> texts = texts_of(loading->renames);
    if (paths.empty()) throw BadPattern("there are no files to load");
    if (texts.size() % 2 != 0) throw BadPattern("the pattern '" + texts.back() + "' has no replacement");
    std::vector<std::pair<std::string, std::string>> renames;
    for (std::size_t i = 0; i < texts.size(); i += 2) renames.emplace_back(texts[i], texts[i + 1]);
    LoadRules rules{loading->partial != 0 ? Match::Partial : Match::Whole};
    rules.add_patterns(renames, texts_of(loading->skips));
    self.load_report = load_checkpoint(self, paths, rules).report;
  });
}
