#pragma once

#include <span>
#include <vector>

#include "halograd/program_table.h"

namespace halograd::runtime {

/// The entry points that apps may call, as runtime.h describes them. That leaves out the program's first one, and its
/// `derive`, so the one at position i has the number i + 1.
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
