#include "apps/command/kernel_check.h"

#include "halograd/interpreter.h"

#include <cmath>
#include <random>

namespace halograd::command {
namespace {

using backend::Kernel;
using ir::Scalar;

/// A kernel's buffers. A device's are copied whole, since it is slow to ask for one element.
class Operands {
public:
  Operands(const runtime::Engine& engine, const Kernel& kernel, const halograd_place* places)
      : engine_(engine), kernel_(kernel), places_(places) {}

  /// Both sides of a select are worked out, so a read may be out of range where it is not used.
  Scalar at(int buffer, std::int64_t element) {
    const DType type = kernel_.buffers[buffer].type;
    if (element < 0 || element >= places_[buffer].bytes / size_of(type)) return {.real = NAN};
    const std::byte* start = engine_.host_address(places_[buffer]);
    if (start == nullptr) {
      const auto [copy, is_new] = copies_.try_emplace(buffer, places_[buffer].bytes);
      if (is_new) engine_.read(places_[buffer], copy->second.data());
      start = copy->second.data();
    }
    if (type == f32) return {.real = reinterpret_cast<const float*>(start)[element]};
    return Array::from_bytes(type, {start + element * size_of(type), static_cast<std::size_t>(size_of(type))})
        .elements[0];
  }

private:
  const runtime::Engine& engine_;
  const Kernel& kernel_;
  const halograd_place* places_;
  std::map<int, std::vector<std::byte>> copies_;
};

/// One stored element, and the range that f32 arithmetic may give for it.
struct Expected {
  int buffer;
  std::int64_t element;
  double exact;
  double doubt;
};

class Sampler {
public:
  Sampler(const Kernel& kernel, Operands operands)
      : kernel_(kernel), operands_(std::move(operands)), inner_(kernel.inner_values()), outer_(kernel.outer_values()),
        point_(kernel.rank()), values_(kernel.values.size()) {
    for (const Kernel::Axis& axis : kernel.axes)
      extents_.push_back(axis.count < 0 ? axis.extent
                                        : std::min(axis.extent, operands_.at(axis.count, 0).integer * axis.scale));
  }

  /// The first and the last element, where tiles are ragged, and some others.
  std::vector<Expected> samples(std::mt19937_64& random) {
    constexpr double most_work = 1 << 21;
    const double each = kernel_.points(kernel_.reduced_axes()) * static_cast<double>(inner_.size() + 1);
    const auto count = static_cast<int>(std::clamp(most_work / each, 1.0, 64.0));
    std::vector<Expected> all;
    for (int sample = 0;
         sample < count && std::ranges::all_of(extents_, [](std::int64_t extent) { return extent > 0; }); ++sample) {
      for (int axis = 0; axis < kernel_.spatial; ++axis)
        point_[axis] = sample == 0   ? extents_[axis] - 1
                       : sample == 1 ? 0
                                     : static_cast<std::int64_t>(random() % extents_[axis]);
      add_stores(all);
    }
    return all;
  }

private:
  std::int64_t element_of(const Kernel::Access& access) const {
    std::int64_t element = access.offset;
    for (std::size_t axis = 0; axis < access.strides.size(); ++axis) element += access.strides[axis] * point_[axis];
    for (const auto& [value, stride] : access.indirect)
      element += stride * static_cast<std::int32_t>(values_[value].integer);
    return element;
  }

  void evaluate(const std::vector<int>& ids, bool rounds) {
    for (const int id : ids) {
      const Kernel::Value& value = kernel_.values[id];
      Scalar& result = values_[id];
      std::array<Scalar, 3> args;
      if (value.reduction >= 0)
        result = totals_[value.reduction];
      else if (value.access >= 0)
        result = operands_.at(kernel_.accesses[value.access].buffer, element_of(kernel_.accesses[value.access]));
      else if (value.axis >= 0)
        result = {.integer = point_[value.axis]};
      else if (value.op == ir::Op::Const)
        result = value.constant;
      else {
        std::ranges::transform(value.args, args.begin(), [&](int arg) { return values_[arg]; });
        result = ir::evaluate(value.no_nan && value.op == ir::Op::Mul ? ir::Op::MulNoNan : value.op, value.type,
                              kernel_.values[value.args.back()].type, std::span(args).first(value.args.size()));
      }
      if (rounds && value.type != f64) result.real = static_cast<float>(result.real);
    }
  }

  /// Sets the totals, and returns for each the sum of its terms' sizes, which bounds its rounding error.
  std::vector<double> reduce() {
    totals_.clear();
    for (const Kernel::Reduction& reduction : kernel_.reductions)
      totals_.push_back(ir::identity(reduction.reducer, kernel_.values[reduction.value].type));
    std::vector<double> sizes(totals_.size());
    std::fill(point_.begin() + kernel_.spatial, point_.end(), 0);
    for (int axis = totals_.empty() ? -1 : kernel_.rank(); axis >= kernel_.spatial;) {
      evaluate(inner_, true);
      for (std::size_t i = 0; i < totals_.size(); ++i) {
        const Kernel::Reduction& reduction = kernel_.reductions[i];
        if (reduction.guard >= 0 && values_[reduction.guard].integer == 0) continue;
        const DType type = kernel_.values[reduction.value].type;
        totals_[i] =
            ir::evaluate(ir::combiner(reduction.reducer), type, type, std::array{totals_[i], values_[reduction.value]});
        if (reduction.reducer == ir::Reducer::Sum) sizes[i] += std::abs(values_[reduction.value].real);
      }
      for (axis = kernel_.rank() - 1; axis >= kernel_.spatial && ++point_[axis] == extents_[axis]; --axis)
        point_[axis] = 0;
    }
    return sizes;
  }

  void add_stores(std::vector<Expected>& all) {
    // Of a long sum, relative to its terms. Tensor cores round each of two factors by half its last digit.
    const double rounding = kernel_.precision == backend::Precision::F32    ? 1e-5
                            : kernel_.precision == backend::Precision::TF32 ? 0x1p-10
                                                                            : 0x1p-7;
    const std::vector<double> sizes = reduce();
    const std::vector<Scalar> exact_totals = totals_;
    const auto stored = [&](const Kernel::Store& store) {
      return is_float(kernel_.values[store.value].type) ? values_[store.value].real
                                                        : static_cast<double>(values_[store.value].integer);
    };
    evaluate(outer_, false);
    const std::size_t first = all.size();
    for (const Kernel::Store& store : kernel_.stores)
      all.push_back(
          {kernel_.accesses[store.access].buffer, element_of(kernel_.accesses[store.access]), stored(store), 0});
    for (const double sign : {-1.0, 1.0}) {
      for (std::size_t i = 0; i < totals_.size(); ++i)
        totals_[i].real = exact_totals[i].real + (std::isfinite(sizes[i]) ? sign * rounding * sizes[i] : 0);
      evaluate(outer_, true);
      for (std::size_t i = 0; i < kernel_.stores.size(); ++i) {
        const double distance = std::abs(stored(kernel_.stores[i]) - all[first + i].exact);
        if (!std::isnan(distance)) all[first + i].doubt = std::max(all[first + i].doubt, distance);
      }
    }
  }

  const Kernel& kernel_;
  Operands operands_;
  std::vector<int> inner_;
  std::vector<int> outer_;
  std::vector<std::int64_t> extents_;
  std::vector<std::int64_t> point_;
  std::vector<Scalar> values_;
  std::vector<Scalar> totals_;
};

class KernelObserver : public runtime::Observer {
public:
  KernelObserver(const backend::Executable& executable, const runtime::Engine& engine, int entry,
                 const Comparison& note)
      : plan_(executable.plan()), own_(plan_.entries[entry]), table_(executable.program().entries[entry]),
        origins_(executable.table().origins(entry)), engine_(engine), note_(note) {}

  Verdict before(int number) override {
    constexpr int most_uses = 3; // of one kernel, since layers repeat
    if (pending_ >= 0 && origins_[pending_] == origins_[number] && number > pending_) return Verdict::Run;
    compare(number);
    const int kernel = own_.actions[origins_[number]].kernel;
    if (kernel < 0 || plan_.kernels[kernel].scatters || plan_.kernels[kernel].unique || uses_[kernel]++ >= most_uses)
      return Verdict::Run;
    expected_ = Sampler(plan_.kernels[kernel], {engine_, plan_.kernels[kernel], table_.actions[number].places})
                    .samples(random_);
    pending_ = number;
    return Verdict::Run;
  }
  void after(int, double) override {}
  bool looks() const override { return true; }

  /// Looks at the results of the kernel that ran last. `next` is the action that is about to run, or -1.
  void compare(int next) {
    constexpr double tolerance = 2e-4;
    const int number = std::exchange(pending_, -1);
    if (number < 0) return;
    const backend::Action& action = own_.actions[origins_[number]];
    // Other slices of the batch have used a thread's own memory since the end of a fusion group or a loop.
    const bool is_last = next < 0 || own_.actions[origins_[next]].slices != action.slices ||
                         own_.actions[origins_[next]].fusion_group != action.fusion_group;
    const halograd_place* const places = table_.actions[number].places;
    const Kernel& kernel = plan_.kernels[action.kernel];
    Operands results(engine_, kernel, places);
    std::map<int, double> typical; // by buffer
    for (const Expected& one : expected_)
      typical[one.buffer] += std::isfinite(one.exact) ? std::abs(one.exact) / static_cast<double>(expected_.size()) : 0;
    double worst = 0;
    for (const Expected& one : expected_) {
      if (is_last && places[one.buffer].block == HALOGRAD_IN_SCRATCH) continue;
      const Scalar found = results.at(one.buffer, one.element);
      const double got = is_float(kernel.buffers[one.buffer].type) ? found.real : static_cast<double>(found.integer);
      if (got == static_cast<float>(one.exact) || (std::isnan(got) && std::isnan(one.exact))) continue;
      // A value that lies near the middle of two 16-bit ones may round to either.
      const double last_digit = size_of(kernel.buffers[one.buffer].type) == 2 ? 0x1p-7 * std::abs(one.exact) : 0;
      const double error = (std::abs(got - one.exact) - 2 * one.doubt - last_digit) /
                           (std::abs(one.exact) + 0.1 * typical[one.buffer] + 1e-30);
      worst = std::isnan(error) ? INFINITY : std::max(worst, error);
    }
    note_(fmt::format("{}: kernel {} ({} {}{}) differs from float64", own_.entry.name, action.kernel, kernel.type(),
                      kernel.shape_text(), action.label.empty() ? "" : ", " + action.label),
          worst, tolerance);
  }

private:
  const backend::Plan& plan_;
  const backend::EntryPlan& own_;
  const halograd_entry& table_;
  const std::vector<int>& origins_;
  const runtime::Engine& engine_;
  const Comparison& note_;
  std::mt19937_64 random_{0}; // NOLINT(*-random-generator-seed, cert-*): a check should repeat
  std::map<int, int> uses_;
  int pending_ = -1;
  std::vector<Expected> expected_;
};

} // namespace

void check_kernels(const backend::Executable& executable, runtime::Instance& instance, int entry,
                   const runtime::Batch& batch, const Comparison& note) {
  KernelObserver observer(executable, instance.engine(), entry, note);
  if (instance.run(entry, batch.inputs.data(), batch.extents(), nullptr, &observer) < HALOGRAD_OK)
    throw Error(instance.error());
  instance.finish();
  observer.compare(-1);
}

} // namespace halograd::command
