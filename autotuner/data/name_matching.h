#pragma once

// Pairs files and members with inputs by their names, so that the order decides only where the names say nothing.

#include "autotuner/data/binding.h"

namespace halograd::data {

/// An array or a table that is still free.
struct Candidate {
  std::string name;  ///< the member's, or the file's without its folder and extension
  std::string label; ///< for messages
};

/// Whether this candidate's shape suits this need, by their positions.
using Fits = std::function<bool(std::size_t need, std::size_t candidate)>;

/// For each need, the candidate that is named for it, if there is one. That is the candidate with its name but for a
/// converter's additions, or else the one that fits and whose name is most like it, and more like no other need's.
std::vector<std::optional<std::size_t>> match_by_name(const std::vector<Need>& needs,
                                                      const std::vector<Candidate>& candidates, const Fits& fits);

/// Fails if a candidate that is about to go to `need` for its shape or its place has a name more like that of a rival.
void check_not_named_for(const Candidate& candidate, const Need& need, const std::vector<Need>& rivals);

} // namespace halograd::data
