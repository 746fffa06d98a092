#pragma once

// The frozen weights that a checkpoint of changes leaves out, and is tied to by their digests.

#include "backends/runtime/instance.h"

namespace halograd::runtime {

struct Base {
  static constexpr const char* note_name = "halograd.base";

  std::string name;
  std::map<std::string, std::string> digests; ///< by tensor

  /// The instance's frozen weights that a file at `path` can leave out. Those that came from that very file cannot.
  static Base of(const Instance& instance, const std::string& path);
  /// `path` is for errors.
  static Base from_note(const std::string& note, const std::string& path);
  std::string to_note() const;
  /// Its name and one digest of all its tensors, for messages.
  std::string description() const;
};

/// The digest of a frozen tensor's row-major value.
std::uint64_t digest_of(const Instance& instance, const halograd_stored_tensor& tensor);

} // namespace halograd::runtime
