// If, Loop and Scan.

#include "dsl/import/onnx/walker.h"
#include "halograd/scan.h"

namespace halograd::onnx {
namespace {

using operators::Call;
using operators::Tensors;

const Graph& graph_of(const Node& node, const std::string& name) {
  if (!node.graphs.contains(name)) fail(fmt::format("it lacks its graph '{}'", name));
  return node.graphs.at(name);
}

Tensors tensors_of(const Values& values) {
  Tensors all;
  for (const Value& value : values) {
    if (value.kind != Value::Kind::Dense)
      fail("a sequence or an empty tensor passes through it, so its course must follow from constants");
    all.push_back(value.tensor);
  }
  return all;
}

/// The tensors, with the element types of `like`.
Values typed(const Tensors& tensors, const Values& like) {
  Values all(tensors.begin(), tensors.end());
  for (std::size_t i = 0; i < std::min(all.size(), like.size()); ++i) {
    if (like[i].type.held == all[i].type.held) all[i].type = like[i].type;
  }
  return all;
}

/// Where the data decides, both branches are computed.
Values branching(const Node& node, const Call& call, Walker& walker) {
  if (const std::optional<double> known = call.folder.only_value(call.input(0)))
    return walker.run(graph_of(node, *known != 0 ? "then_branch" : "else_branch"), {});
  const Values yes = walker.run(graph_of(node, "then_branch"), {});
  const Tensors no = tensors_of(walker.run(graph_of(node, "else_branch"), {}));
  Tensors chosen = tensors_of(yes);
  if (chosen.size() != no.size()) fail("its branches have different numbers of outputs");
  for (std::size_t i = 0; i < no.size(); ++i) {
    if (capacities(chosen[i].shape()) != capacities(no[i].shape()))
      fail_shapes(chosen[i], no[i], "the data chooses the branch, so both must give one shape");
    chosen[i] = select(call.scalar(0), chosen[i], no[i]);
  }
  return typed(chosen, yes);
}

class Looping {
public:
  Looping(const Node& node, const Call& call, Walker& walker)
      : call_(call), walker_(walker), body_(graph_of(node, "body")) {
    if (call.inputs.size() > 2) initial_ = part(call.inputs, 2);
    if (body_.outputs.size() < 1 + initial_.size()) fail("its body has too few outputs");
  }

  Values run(std::int64_t most_turns) {
    constexpr std::int64_t endless = 1 << 30; // exporters write a while loop with the largest count
    const Expr count = call_.has(0) ? call_.folder.formulas(call_.scalar(0))[0] : Expr(endless);
    const bool is_bounded = !call_.folder.depends_on_data(count) && ir::as_integer(count).value_or(0) < endless;
    if (!is_bounded && most_turns == 0)
      return written_out("its number of turns depends on the data; give the most that it takes with --most-turns, or "
                         "as OnnxOptions::most_turns");
    const Dim turns = is_bounded ? call_.folder.dim(maximum(count, 0)) : Dim(most_turns);
    try {
      return scanned(turns, is_bounded);
    } catch (const Error& error) {
      return written_out(error.what());
    }
  }

private:
  std::optional<double> known(const Value& x) const { return call_.folder.only_value(tensors_of({x})[0]); }

  /// One turn. The body only matters while the condition holds, so it is told that it does.
  Values turn(const Tensor& number, const Values& carried) const {
    return walker_.run(body_, joined({cast(number, i64), full({}, true)}, carried));
  }

  /// The body is recorded once. After the condition has failed, the turns that are left change nothing.
  Values scanned(const Dim& turns, bool is_bounded) const {
    const auto carried = std::ssize(initial_);
    const auto may_run = [&](const Tensor& condition, const Tensor& number) {
      return is_bounded || !call_.has(0) ? condition : condition && number < call_.scalar(0);
    };
    bool runs_whole = is_bounded && (!call_.has(1) || known(call_.value(1)) == 1);
    const auto advance = [&](const Tensors& state, const Tensors& now) {
      const Tensor& is_live = state[carried];
      const Values results = turn(call_.has(1) && !runs_whole ? select(is_live, now[0], 0) : now[0],
                                  typed(first(state, carried), initial_));
      runs_whole = runs_whole && (!call_.has(1) || known(results[0]) == 1);
      const Tensors all = tensors_of(results);
      Tensors next = first(part(all, 1), carried);
      for (std::int64_t i = 0; i < carried && !runs_whole; ++i) {
        if (capacities(next[i].shape()) == capacities(state[i].shape())) next[i] = select(is_live, next[i], state[i]);
      }
      next.push_back(may_run(call_.has(1) ? is_live && reshape(all[0], {}) : is_live, now[0] + 1));
      next.push_back(state[carried + 1] + cast(is_live, i32));
      return Scanned{next, part(all, 1 + carried)};
    };
    const Tensor starts = may_run(call_.has(1) ? cast(call_.scalar(1), boolean) : full({}, true), zeros({}, i32));
    const Scanned all = scan(joined(tensors_of(initial_), {starts, zeros({}, i32)}), turns, advance);
    Tensors results = first(all.carries, carried);
    const Dim taken = runs_whole ? turns : counted(all.carries[carried + 1], turns.capacity());
    for (const Tensor& output : all.outputs)
      results.push_back(compute(with(output.shape(), 0, taken), [&](const Indices& at) { return output(at); }));
    const Expr needed = cast(all.carries[carried](), i32) + turns.capacity();
    for (Tensor& result : results) {
      if (!is_bounded)
        result = with_check(result, ir::length_check("the number of turns", needed, 0, turns.capacity()));
    }
    return typed(results, initial_);
  }

  /// For a loop whose tensors change their shapes, or whose end only shows as its constants are worked out. If that is
  /// not possible either, it fails with `cause`.
  Values written_out(std::string cause) const {
    constexpr std::int64_t most_written = 1024;
    if (cause.starts_with(OperatorScope::current() + ": ")) cause.erase(0, OperatorScope::current().size() + 2);
    const std::optional<double> count = call_.has(0) ? known(call_.value(0)) : INFINITY;
    std::optional<double> goes_on = call_.has(1) ? known(call_.value(1)) : 1;
    Values carried = initial_;
    std::vector<Tensors> stacks(body_.outputs.size() - 1 - carried.size());
    for (std::int64_t number = 0; !count || (static_cast<double>(number) < *count && goes_on != 0); ++number) {
      if (!count || !goes_on || number == most_written) fail(cause);
      const Values results = turn(full({}, number), carried);
      if (call_.has(1)) goes_on = known(results[0]);
      carried = first(part(results, 1), std::ssize(carried));
      const Tensors stacked = tensors_of(part(results, 1 + std::ssize(carried)));
      for (std::size_t i = 0; i < stacks.size(); ++i) stacks[i].push_back(stacked[i]);
    }
    for (const Tensors& parts : stacks)
      carried.push_back(parts.empty() ? Value::empty({0}, {}) : Value(stack(parts, 0)));
    return carried;
  }

  const Call& call_;
  Walker& walker_;
  const Graph& body_;
  Values initial_;
};

Values scanning(const Node& node, const Call& call, Walker& walker) {
  const Graph& body = graph_of(node, "body");
  const std::int64_t states =
      std::ssize(call.inputs) - operators::positive(call.integer("num_scan_inputs"), "number of scanned inputs");
  if (states < 0 || std::ssize(body.outputs) < states) fail("it has too few inputs, or its body too few outputs");
  const auto setting = [&](const char* name, std::size_t i) {
    const Numbers all = call.integers(name);
    return i < all.size() ? all[i] : 0;
  };
  Tensors inputs = part(tensors_of(call.inputs), states);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] =
        operators::moved_axis(inputs[i], operators::axis_among(setting("scan_input_axes", i), inputs[i].rank()), 0);
    if (setting("scan_input_directions", i) != 0) inputs[i] = flip(inputs[i], 0);
  }
  const auto advance = [&](const Tensors& state, const Tensors& now) {
    const Tensors results = tensors_of(walker.run(body, typed(joined(state, now), call.inputs)));
    return Scanned{first(results, states), part(results, states)};
  };
  Scanned all = scan(first(tensors_of(call.inputs), states), inputs, advance);
  for (std::size_t i = 0; i < all.outputs.size(); ++i) {
    Tensor& output = all.outputs[i];
    if (setting("scan_output_directions", i) != 0) output = flip(output, 0);
    output = operators::moved_axis(output, 0, operators::axis_among(setting("scan_output_axes", i), output.rank()));
  }
  return typed(joined(all.carries, all.outputs), first(call.inputs, states));
}

} // namespace

bool has_graphs(std::string_view type) { return type == "If" || type == "Loop" || type == "Scan"; }

Values apply_control_flow(const Node& node, const Call& call, Walker& walker, std::int64_t most_turns) {
  if (node.type == "If") return branching(node, call, walker);
  return node.type == "Loop" ? Looping(node, call, walker).run(most_turns) : scanning(node, call, walker);
}

} // namespace halograd::onnx
