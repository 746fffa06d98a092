#pragma once

// The sizes that the network is compiled for. A change to those of its parameters is a new model version.

namespace halograd::cost::network {

inline constexpr int layers = 3;
inline constexpr int width = 64;
inline constexpr int heads = 4;
inline constexpr int hidden = 128;
inline constexpr int table_rows = 6144;
inline constexpr int classes = 32; ///< of a decision's value

/// A token is a weighted sum of up to this many rows of the table.
inline constexpr int bag = 64;

// A sentence is a prefix, for the hardware and the task, and a suffix for the schedule. A call takes `groups`
// prefixes with `members` suffixes each, so that a prefix is computed once for all of its schedules.
inline constexpr int groups = 4;
inline constexpr int members = 16;
inline constexpr int prefix_tokens = 16;
inline constexpr int most_suffix_tokens = 48;

} // namespace halograd::cost::network
