#include <set>

#include "backends/runtime/checkpoint/adapters.h"
#include "backends/runtime/checkpoint/checkpoint.h"
#include "backends/runtime/checkpoint/json.h"
#include "backends/runtime/memory.h"
#include "backends/runtime/system/system.h"
#include "halograd/runtime.hpp"

#include <algorithm>

namespace halograd::runtime {

std::vector<std::string> shard_paths(const std::string& path) {
  if (std::error_code none; std::filesystem::is_directory(os::path_of(path), none)) {
    for (const char* const name : {"model.safetensors", "model.safetensors.index.json", peft_weights_name}) {
      if (os::identity_of(path + "/" + name)) return shard_paths(path + "/" + name);
    }
    throw RuntimeError(HALOGRAD_BAD_FILE,
                       path + ": Is a directory, without model.safetensors, its index or " + peft_weights_name);
  }
  if (!path.ends_with(".json")) return {path};
  const auto fail = [&](const std::string& cause) { throw RuntimeError(HALOGRAD_BAD_FILE, path + ": " + cause); };
  const Pages text(path);
  const std::string_view bytes(reinterpret_cast<const char*>(text.data()), text.size());
  if (bytes.size() > 8 && bytes[7] == '\0' && bytes[8] == '{') return {path}; // safetensors, whatever its name
  StrictJson index;
  try {
    index = parse_json(bytes, 2);
  } catch (const StrictJson::exception&) {
    index = nullptr;
  }
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() || map->empty())
    fail("this is not an index of shards, which is JSON in UTF-8 with a \"weight_map\"");
  std::set<std::string> paths;
  for (const auto& [tensor, file] : map->items()) {
    const std::string name = file.is_string() ? file.get<std::string>() : "";
    const std::filesystem::path parts = os::path_of(name);
    if (name.empty() || parts.has_root_path() || std::count(parts.begin(), parts.end(), "..") > 0)
      fail("the shard of '" + tensor + "' is not a file in the index's folder");
    paths.insert(os::folder_of(path) + name);
  }
  return {paths.begin(), paths.end()};
}

} // namespace halograd::runtime
