#pragma once

#include <map>

#include "backends/plan/plan.h"

namespace halograd::backend {

/// Kernels that may share a launch on a GPU, and their rows. A row axis is a spatial axis of every one of them, along
/// which each reads and writes only its own position of any tensor that one of them writes.
class Rows {
public:
  struct Member {
    int action;
    std::vector<int> storage;
    Kernel kernel;         ///< with its axes split so that each row axis is one of them
    std::vector<int> axes; ///< for each row axis
    std::int64_t turns;    ///< of the group's loops around it
  };

  /// Takes in kernels that share tensors with the others, and gives up the row axes that they do not keep to. Returns
  /// false if one shares nothing, or no row axis is left. The object is then of no further use.
  bool add(std::vector<Member> fresh);

  const std::vector<Member>& members() const { return members_; }
  /// Of each row axis.
  std::vector<std::int64_t> extents() const;

private:
  /// Finds a new member's row axes from an access to a tensor that links it with an earlier member.
  bool attach(Member& fresh);
  /// Splits one axis of either side where the other has a boundary. Returns false if there is none left.
  bool refine(Member& fresh, std::size_t access, std::size_t other, std::size_t others_access);
  bool is_kept_to(std::size_t row, int storage) const;
  void drop(std::size_t row);

  std::vector<Member> members_;
};

/// How a group's rows are dealt out to blocks.
struct Parting {
  std::vector<std::int64_t> parts; ///< the length on each row axis
  int threads = 0;
  double cycles = 0; ///< a rough estimate for the whole launch

  std::int64_t rows() const;
};

/// The tensors that stay within a group, and for each whether it is a stream's block.
using Locals = std::map<int, bool>;

/// The members' kernels, cut into these parts.
std::vector<Kernel> in_parts(const Rows& rows, const Parting& parting);
/// The quickest parting for each number of rows in a part, and the quickest of all first.
std::vector<Parting> partings_of(const Rows& rows, const Locals& local, const runtime::DeviceInfo& device);
/// The same estimate for a kernel in a launch of its own.
double cycles_alone(const Kernel& kernel, const runtime::DeviceInfo& device);

} // namespace halograd::backend
