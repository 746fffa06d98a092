#pragma once

// The sizes of what goes into the network and comes out of it.

namespace halograd::cost::network {

inline constexpr int table_rows = 8192;
inline constexpr int classes = 32; ///< of a decision's value

/// A token is a weighted sum of up to this many rows of the table.
inline constexpr int bag = 64;

// A sentence is a prefix, for the hardware and the task, and a suffix for the schedule.
inline constexpr int prefix_tokens = 32;
inline constexpr int most_suffix_tokens = 48;

// A step of training takes `groups` prefixes with `members` suffixes each.
inline constexpr int groups = 4;
inline constexpr int members = 16;

/// The suffixes that one call scores or writes, after a prefix whose keys and values are cached.
inline constexpr int readers = 32;

} // namespace halograd::cost::network
