#pragma once

// The steps that halograd is checked and timed on. The small size has awkward extents.

#include "halograd/dsl.h"

namespace workloads {

enum class Size : std::uint8_t { Full, Small };

halograd::Step tiny(Size size);
halograd::Step mlp(Size size);
halograd::Step cnn(Size size);
halograd::Step resnet(Size size);
halograd::Step gpt(Size size);
halograd::Step two_tower(Size size);
halograd::Step shortlist(Size size);

/// By a name such as "mlp" or "mlp_small".
halograd::Step by_name(std::string_view name);

} // namespace workloads
