// Finds layer, group, instance and RMS norms. Converters spell one in several ways, such as
//   (x - mean) / sqrt(variance + epsilon) * gain + offset
//   x * scale + (offset - mean * scale), where scale = rsqrt(variance + epsilon) * gain
// so this starts at the root, and follows the arithmetic that descends from it.

#include <cstring>
#include <set>

#include "dsl/import/tflite/structure.h"

namespace halograd::detail {
namespace {

class NormFinder {
public:
  explicit NormFinder(const Structure& structure) : s_(structure), parts_(structure.size()) {}

  std::vector<Norm> run() {
    for (int op = 0; op < s_.size(); ++op) {
      if (s_.is(op, {"RSQRT", "SQRT"})) start_at_root(op);
      if (s_.is(op, {"L2_NORMALIZATION"})) start(op, {}, true);
      if (s_.moves(op) || s_.is(op, {"NEG"})) parts_[op] = part_of(s_.source(op, 0));
      if (!s_.is(op, {"ADD", "SUB", "MUL", "DIV"})) continue;
      const std::optional<Structure::WithConstant> operands = s_.with_constant(op);
      operands ? apply_constant(op, *operands) : combine(op);
    }
    std::erase_if(norms_, [](const Norm& norm) { return norm.last < 0; });
    return norms_;
  }

private:
  /// What an operator's result is to a norm.
  struct Part {
    int norm = -1;
    bool is_normalised = false; ///< otherwise it is still the root, which the values have yet to be scaled by
    bool is_inverse = false;    ///< of the root: values are multiplied by it, and not divided
  };

  Part part_of(int op) const { return op >= 0 ? parts_[op] : Part(); }

  void start(int op, const Norm& norm, bool is_normalised) {
    norms_.push_back(norm);
    roots_.push_back(s_.output(op));
    extend(op, {static_cast<int>(norms_.size()) - 1, is_normalised, s_.is(op, {"RSQRT"})});
  }

  void extend(int op, Part part) {
    parts_[op] = part;
    if (part.is_normalised) norms_[part.norm].last = op;
  }

  /// The features are the last axis, or any one axis where each row's statistic is an element of a vector.
  Numbers features_of(int mean) const {
    const Numbers shape = s_.extents(s_.input(mean, 0));
    const std::int64_t list = s_.input(mean, 1);
    if (list < 0 || s_.graph.tensor(list).type() != i32_type) return {};
    const std::span<const std::byte> data = s_.graph.data_of(list);
    std::set<std::int64_t> axes;
    for (std::size_t i = 0; i < std::min(data.size() / sizeof(std::int32_t), shape.size()); ++i) {
      std::int32_t given = 0;
      std::memcpy(&given, &data[i * sizeof given], sizeof given);
      const std::int64_t axis = given < 0 ? given + std::ssize(shape) : given;
      if (axis >= 0 && axis < std::ssize(shape) && shape[axis] > 1) axes.insert(axis);
    }
    if (axes.size() != 1) return {};
    Numbers features(std::ssize(shape) - *axes.begin(), 1);
    features[0] = shape[*axes.begin()];
    return features.size() == 1 || s_.extents(s_.output(mean)).size() == 1 ? features : Numbers();
  }

  void start_at_root(int root) {
    Norm norm;
    int op = s_.source(root, 0);
    for (int steps = 0; !s_.is(op, {"MEAN", "SUM"}); ++steps) {
      const bool adjusts = s_.moves(op) || s_.is(op, {"ADD", "SUB", "MUL", "DIV", "MAXIMUM", "RELU"});
      if (!adjusts || steps == Structure::reach) return;
      norm.is_centred = norm.is_centred || s_.is(op, {"SUB"});
      op = s_.source(op, s_.constant_behind({op, 0}) ? 1 : 0);
    }
    const int squares = s_.source(op, 0);
    const bool is_own_product = s_.is(squares, {"MUL"}) && s_.input(squares, 0) == s_.input(squares, 1);
    if (!is_own_product && !s_.is(squares, {"SQUARE", "SQUARED_DIFFERENCE", "POW"})) return;
    norm.is_centred =
        norm.is_centred || s_.is(squares, {"SQUARED_DIFFERENCE"}) || s_.is(s_.source(squares, 0), {"SUB"});
    norm.is_mean = s_.is(op, {"MEAN"});
    norm.features = features_of(op);
    start(root, norm, false);
  }

  bool can_be_learned(InputSlot constant) const {
    return s_.contents(constant).count > 1 && !s_.contents(constant).is_mask;
  }

  /// Keras 2 computes a layer norm as a batch norm over rows, whose own gain and offset are a 1 and a 0 for each row.
  bool is_placeholder(InputSlot constant, int norm) const {
    const Contents& contents = s_.contents(constant);
    return (contents.is_all(0) || contents.is_all(1)) && s_.extents(roots_[norm]) == Numbers{contents.count};
  }

  void apply_constant(int op, const Structure::WithConstant& operands) {
    Part part = part_of(operands.other);
    if (part.norm < 0) return;
    const bool is_quotient = s_.is(op, {"DIV"});
    if (is_quotient && operands.is_first) part.is_inverse = !part.is_inverse;
    Norm& norm = norms_[part.norm];
    const Contents& contents = s_.contents(operands.constant);
    const bool changes_nothing =
        is_placeholder(operands.constant, part.norm) || (contents.count == 1 && contents.is_all(0));
    if (changes_nothing || (contents.count == 1 && !part.is_normalised)) return extend(op, part);
    if (!can_be_learned(operands.constant) || norm.offset) return;
    if (s_.is(op, {"MUL", "DIV"})) {
      if (norm.gain || (is_quotient && !operands.is_first)) return;
      norm.gain = operands.constant;
    } else {
      const std::int64_t features = norm.gain ? s_.contents(*norm.gain).count : contents.count;
      if (!part.is_normalised || contents.count != features || contents.is_sinusoid) return;
      norm.offset = operands.constant;
    }
    extend(op, part);
  }

  void combine(int op) {
    const std::array sources = {s_.source(op, 0), s_.source(op, 1)};
    const std::array parts = {part_of(sources[0]), part_of(sources[1])};
    if (s_.is(op, {"ADD", "SUB"})) {
      if (parts[0].is_normalised && parts[1].is_normalised && parts[0].norm == parts[1].norm) extend(op, parts[0]);
      return;
    }
    for (const int side : {0, 1}) {
      const Part root = parts.at(side);
      const bool divides = s_.is(op, {"DIV"}) && side == 1;
      if (root.norm < 0 || root.is_normalised || root.is_inverse == divides) continue;
      // gain * (x - mean) / deviation has its gain before the root.
      const int scaled = sources.at(1 - side);
      const auto earlier =
          s_.is(scaled, {"MUL"}) && s_.sole_user(scaled) == op ? s_.with_constant(scaled) : std::nullopt;
      if (earlier && can_be_learned(earlier->constant) && !norms_[root.norm].gain)
        norms_[root.norm].gain = earlier->constant;
      return extend(op, {root.norm, true});
    }
  }

  const Structure& s_;
  std::vector<Part> parts_;
  std::vector<Norm> norms_;
  Numbers roots_; ///< of each norm, the tensor
};

} // namespace

std::vector<Norm> find_norms(const Structure& structure) { return NormFinder(structure).run(); }

} // namespace halograd::detail
