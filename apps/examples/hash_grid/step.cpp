// A multi-resolution hash-grid encoding, written at the index level, with an optimizer of its own.

#include "halograd/dsl.h"

using namespace halograd;

namespace {

constexpr int levels = 6;
constexpr int rows = 4096;
constexpr int features = 2;

/// For each point of the unit square and each level, the bilinear blend of its cell's four hashed corners.
Tensor encode(const Tensor& points, const Tensor& table) {
  return compute({points.dim(0), levels, features}, [&](Index n, Index level, Index feature) {
    return sum({2, 2}, [&](Index right, Index down) {
      const Expr x = points(n, 0) * (4 << level);
      const Expr y = points(n, 1) * (4 << level);
      const Expr hash = cast(floor(x) + right, u32) ^ (cast(floor(y) + down, u32) * 2654435761U);
      const Expr weight = (1 - abs(x - floor(x) - right)) * (1 - abs(y - floor(y) - down));
      return weight * table(level, hash % rows, feature);
    });
  });
}

/// RMSprop whose averages stand still where the gradient is zero, as it is for the rows that a batch missed.
struct LazyRms {
  double learning_rate;

  void operator()(Update& u) const {
    const Tensor power = u.state("power", 1e-6);
    u.assign(power, select(u.gradient == 0, power, 0.9 * power + 0.1 * square(u.gradient)));
    u.assign(u.parameter, u.parameter - u.rate * u.gradient * rsqrt(power + 1e-20));
  }
};

Step image_fit() {
  Step step("hash_grid");
  const Tensor table = step.parameter("table", {levels, rows, features}, init::uniform(-1e-3, 1e-3));
  const Tensor code = flatten(encode(step.input("points", {1024, 2}), table), 1);
  const Tensor colour = nn::linear(step, "out", relu(nn::linear(step, "hidden", code, 32)), 3);
  step.output("colours", colour);
  step.minimize(mse_loss(colour, step.input("colours", {1024, 3})), LazyRms{0.01},
                {.schedule = schedule::cosine(2000, 0.01)});
  return step;
}

} // namespace

int main(int argc, char** argv) { return step_main(argc, argv, image_fit); }
