#pragma once

#include <span>
#include <vector>

#include "halograd/program_table.h"

namespace halograd::runtime {

/// Apps may call the entry points from number 1 up to this one, which leaves out the program's first and its `derive`.
inline int end_of_callable(const halograd_program& program) {
  return program.derive != 0 ? program.derive : program.entry_count;
}

/// Those entry points, as runtime.h describes them. The one at position i has the number i + 1.
class EntryList {
public:
  explicit EntryList(const halograd_program& program);
  EntryList(const EntryList&) = delete;
  EntryList& operator=(const EntryList&) = delete;
  ~EntryList() = default;

  std::span<const halograd_entry_info> all() const { return entries_; }

private:
  std::vector<halograd_entry_info> entries_;
  std::vector<std::vector<halograd_argument_info>> arguments_;
  std::vector<std::vector<halograd_axis_info>> axes_;
};

} // namespace halograd::runtime
