#include "dsl/step/stored_forms.h"

#include "dsl/ir/support.h"
#include "halograd/ops.h"
#include "halograd/random.h"

namespace halograd::detail {
namespace {

using Tensors = std::vector<Tensor>;

constexpr std::int64_t bytes_in_group = 64; // along axis 1
constexpr double largest_code = 127;

Expr scale_at(const Tensor& scales, const Indices& at) { return scales(with(at, 1, at[1] / bytes_in_group)); }

} // namespace

StoredForm as_it_is(const Tensor& variable) {
  return {{variable}, [](const Tensors& parts) { return parts[0]; }, [](const Tensor& x) { return Tensors{x}; }};
}

StoredForm with_remainder(const Tensor& parameter, const Tensor& remainder) {
  const auto encode = [type = parameter.type()](const Tensor& value) {
    const Tensor rounded = cast(value, type);
    return Tensors{rounded, value - rounded};
  };
  return {{parameter, remainder}, [](const Tensors& parts) { return parts[0] + parts[1]; }, encode};
}

StoredForm rounded_at_random(const Tensor& variable, const Tensor& key) {
  const auto encode = [key](const Tensor& value) {
    const Tensor noise = cast(cast(uniform(value.shape(), key) * 0x1p16, i32), u32);
    const Tensor cut = bit_cast((bit_cast(cast(value, f32), u32) + noise) & 0xFFFF0000U, f32);
    return Tensors{cast(select(is_finite(value), cut, value), bf16)};
  };
  return {{variable}, [](const Tensors& parts) { return cast(parts[0], f32); }, encode};
}

Shape scales_for_bytes(const Shape& shape) { return with(shape, 1, ir::ceil_div(shape[1].capacity(), bytes_in_group)); }

// A value is its group's largest magnitude times the fourth power of its code, which spans the eight orders of
// magnitude that squared gradients need. Only zero becomes zero, since optimizers divide by their state.
StoredForm in_bytes(const Tensor& codes, const Tensor& scales, const Tensor& key) {
  const auto decode = [](const Tensors& parts) {
    return compute(parts[0].shape(), [&](const Indices& at) {
      const Expr root = cast(parts[0](at), f32) * (1 / largest_code);
      return scale_at(parts[1], at) * (root * abs(root) * square(root));
    });
  };
  const auto encode = [key](const Tensor& value) {
    const Tensor largest = compute(scales_for_bytes(value.shape()), [&](const Indices& at) {
      return max(bytes_in_group, [&](const Index& i) {
        return abs(value(with(at, 1, minimum(at[1] * bytes_in_group + i, value.dim(1).capacity() - 1))));
      });
    });
    const Tensor noise = uniform(value.shape(), key);
    const Tensor rounded = compute(value.shape(), [&](const Indices& at) {
      const Expr size = floor(sqrt(sqrt(abs(value(at)) / scale_at(largest, at))) * largest_code + noise(at));
      return cast(select(value(at) == 0, 0.0, sign(value(at)) * clamp(size, 1, largest_code)), i8);
    });
    return Tensors{rounded, largest};
  };
  return {{codes, scales}, decode, encode};
}

} // namespace halograd::detail
