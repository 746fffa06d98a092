#include "backends/plan/rows/rows.h"

#include "backends/kernel/parts.h"

namespace halograd::backend {
namespace {

using Member = Rows::Member;

std::int64_t extent_of(const Member& member, std::size_t row) { return member.kernel.axes[member.axes[row]].extent; }

/// Whether the row axes with longer strides than this one fill the buffer. An index from data cannot leave its buffer,
/// so one with a shorter stride then stays within its row.
bool leads_address(const Member& member, const Kernel::Access& access, std::int64_t span) {
  if (span == member.kernel.buffers[access.buffer].elements) return true;
  return std::ranges::any_of(member.axes, [&](int axis) {
    const std::int64_t extent = member.kernel.axes[axis].extent;
    return access.strides[axis] == span && extent > 1 && leads_address(member, access, span * extent);
  });
}

/// Whether the position along the row axis is one digit of the address: all other terms are either multiples of the
/// axis's span, or together less than its stride.
bool is_digit(const Member& member, const Kernel::Access& access, std::size_t row) {
  const std::int64_t stride = access.strides[member.axes[row]];
  const std::int64_t span = stride * extent_of(member, row);
  if (stride <= 0 || access.offset < 0) return false;
  std::int64_t least = access.offset % span;
  std::int64_t most = least;
  for (int axis = 0; axis < member.kernel.rank(); ++axis) {
    if (axis == member.axes[row] || access.strides[axis] % span == 0) continue;
    (access.strides[axis] < 0 ? least : most) += access.strides[axis] * (member.kernel.axes[axis].extent - 1);
  }
  return least >= 0 && most < stride && std::ranges::all_of(access.indirect, [&](const auto& term) {
           return term.stride % span == 0 || (std::abs(term.stride) < stride && leads_address(member, access, span));
         });
}

/// The extent of the inner part, if `boundary` lies within an axis's span and cuts it evenly. Otherwise 0.
std::int64_t inner_extent(std::int64_t stride, std::int64_t extent, std::int64_t boundary) {
  const bool cuts = stride > 0 && stride < boundary && boundary < stride * extent && boundary % stride == 0 &&
                    extent % (boundary / stride) == 0;
  return cuts ? boundary / stride : 0;
}

} // namespace

std::vector<std::int64_t> Rows::extents() const {
  std::vector<std::int64_t> all;
  for (std::size_t row = 0; row < members_[0].axes.size(); ++row) all.push_back(extent_of(members_[0], row));
  return all;
}

bool Rows::add(std::vector<Member> fresh) {
  if (members_.empty() && !fresh.empty()) {
    Member& first = members_.emplace_back(std::move(fresh.front()));
    first.axes = iota_vector(0, first.kernel.spatial);
    fresh.erase(fresh.begin());
  }
  while (!fresh.empty()) {
    const auto next = std::ranges::find_if(fresh, [&](Member& one) { return attach(one); });
    if (next == fresh.end()) return false;
    members_.push_back(std::move(*next));
    fresh.erase(next);
  }
  if (members_.empty()) return false;
  std::set<int> written;
  for (const Member& member : members_) {
    for (const Kernel::Store& store : member.kernel.stores)
      written.insert(member.storage[member.kernel.accesses[store.access].buffer]);
  }
  for (std::size_t row = members_[0].axes.size(); row-- > 0;) {
    if (!std::ranges::all_of(written, [&](int storage) { return is_kept_to(row, storage); })) drop(row);
  }
  return !members_[0].axes.empty();
}

bool Rows::attach(Member& fresh) {
  for (std::size_t other = members_.size(); other-- > 0;) {
    const Member& known = members_[other];
    for (std::size_t theirs = 0; theirs < known.kernel.accesses.size(); ++theirs) {
      const int their_buffer = known.kernel.accesses[theirs].buffer;
      const auto link = std::ranges::find_if(fresh.kernel.accesses, [&](const Kernel::Access& access) {
        return fresh.storage[access.buffer] == known.storage[their_buffer] &&
               (known.kernel.buffers[their_buffer].written || fresh.kernel.buffers[access.buffer].written);
      });
      if (link == fresh.kernel.accesses.end()) continue;
      while (refine(fresh, link - fresh.kernel.accesses.begin(), other, theirs)) {
      }
      for (std::size_t row = 0; row < known.axes.size();) {
        const std::int64_t stride = known.kernel.accesses[theirs].strides[known.axes[row]];
        int axis = fresh.kernel.spatial - 1;
        while (axis >= 0 && (link->strides[axis] != stride || fresh.kernel.axes[axis].extent != extent_of(known, row)))
          --axis;
        if (axis < 0 || stride == 0 || std::ranges::count(fresh.axes, axis) > 0) {
          drop(row);
          continue;
        }
        fresh.axes.push_back(axis);
        ++row;
      }
      return true;
    }
  }
  return false;
}

bool Rows::refine(Member& fresh, std::size_t access, std::size_t other, std::size_t others_access) {
  const Member& known = members_[other];
  for (std::size_t row = 0; row < known.axes.size(); ++row) {
    const std::int64_t row_stride = known.kernel.accesses[others_access].strides[known.axes[row]];
    const std::int64_t rows = extent_of(known, row);
    for (int axis = 0; axis < fresh.kernel.spatial; ++axis) {
      const std::int64_t stride = fresh.kernel.accesses[access].strides[axis];
      const std::int64_t extent = fresh.kernel.axes[axis].extent;
      for (const std::int64_t boundary : {row_stride, row_stride * rows}) {
        const std::int64_t inner = inner_extent(stride, extent, boundary);
        if (inner == 0 || !can_split(fresh.kernel, axis, inner)) continue;
        split_axis(fresh.kernel, axis, inner);
        return true;
      }
      for (const std::int64_t boundary : {stride, stride * extent}) {
        const std::int64_t inner = inner_extent(row_stride, rows, boundary);
        const auto allows_it = [&](const Member& one) { return can_split(one.kernel, one.axes[row], inner); };
        if (inner == 0 || !std::ranges::all_of(members_, allows_it)) continue;
        for (Member& one : members_) {
          const int outer = one.axes[row];
          split_axis(one.kernel, outer, inner);
          for (int& own : one.axes) own += own > outer ? 1 : 0;
          one.axes.insert(one.axes.begin() + static_cast<std::ptrdiff_t>(row) + 1, outer + 1);
        }
        return true;
      }
    }
  }
  return false;
}

bool Rows::is_kept_to(std::size_t row, int storage) const {
  std::set<std::int64_t> strides;
  for (const Member& member : members_) {
    const auto counts_by_it = [&](const Kernel::Axis& axis) {
      return axis.count >= 0 && member.storage[axis.count] == storage;
    };
    if (std::ranges::any_of(member.kernel.axes, counts_by_it)) return false;
    for (const Kernel::Access& access : member.kernel.accesses) {
      if (member.storage[access.buffer] != storage) continue;
      if (!is_digit(member, access, row)) return false;
      strides.insert(access.strides[member.axes[row]]);
    }
  }
  return strides.size() == 1;
}

void Rows::drop(std::size_t row) {
  for (Member& member : members_) member.axes.erase(member.axes.begin() + static_cast<std::ptrdiff_t>(row));
}

} // namespace halograd::backend
