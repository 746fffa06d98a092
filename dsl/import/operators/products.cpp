#include "dsl/import/operators/table.h"

#include <fmt/ranges.h>

#include <sstream>

namespace halograd::operators {
namespace {

Results general_product(const Call& call) {
  const Tensor a = call.input(0);
  const Tensor b = call.input(1);
  require_rank(a, call.opset < 29 ? 2 : 1, call.opset < 29 ? 2 : max_rank);
  require_rank(b, 2, 2);
  Tensor y = matmul(call.flag("transA") && a.rank() > 1 ? transpose(a) : a, call.flag("transB") ? transpose(b) : b);
  const auto scaled = [&](const Tensor& x, const char* name) {
    return call.real(name, 1) == 1 ? x : x * call.real(name, 1);
  };
  y = scaled(y, "alpha");
  if (call.optional(2).defined() && call.real("beta", 1) != 0)
    y = y + broadcast_to(scaled(call.input(2), "beta"), y.shape());
  return cast(y, a.type());
}

/// The equation with letters in place of each "...", and with its result written out.
std::string explicit_equation(std::string equation, const Tensors& operands) {
  std::erase(equation, ' ');
  std::string spare;
  for (char c = 'A'; c <= 'z'; c = c == 'Z' ? 'a' : static_cast<char>(c + 1)) {
    if (equation.find(c) == std::string::npos) spare += c;
  }
  const std::size_t arrow = equation.find("->");
  std::istringstream left(equation.substr(0, arrow) + ",");
  std::vector<std::string> terms;
  std::size_t widest = 0;
  for (std::string term; std::getline(left, term, ',') && terms.size() <= operands.size();) {
    if (const std::size_t dots = term.find("..."); dots != std::string::npos && terms.size() < operands.size()) {
      const std::size_t count = operands[terms.size()].rank() + 3 - term.size();
      if (count > spare.size()) fail(fmt::format("\"{}\" does not fit its operands", equation));
      term.replace(dots, 3, spare.substr(spare.size() - count));
      widest = std::max(widest, count);
    }
    terms.push_back(term);
  }
  const std::string batch = spare.substr(spare.size() - widest);
  std::string result = arrow == std::string::npos ? "" : equation.substr(arrow + 2);
  if (arrow == std::string::npos) {
    std::ranges::copy_if(equation, std::back_inserter(result),
                         [&](unsigned char c) { return std::isalpha(c) != 0 && std::ranges::count(equation, c) == 1; });
    std::ranges::sort(result);
    result.insert(0, "...");
  }
  if (const std::size_t dots = result.find("..."); dots != std::string::npos) result.replace(dots, 3, batch);
  return fmt::format("{}->{}", fmt::join(terms, ","), result);
}

Results sum_of_products(const Call& call) {
  constexpr std::size_t longest = 256;
  Tensors operands;
  for (int i = 0; i < std::ssize(call.inputs); ++i) operands.push_back(call.input(i));
  const auto given = call.attributes.find("equation");
  if (given == call.attributes.end() || given->second.texts.size() != 1 || given->second.texts[0].size() > longest)
    fail("it has no usable equation");
  const std::string equation = explicit_equation(given->second.texts[0], operands);
  // An axis of length 1 broadcasts against a longer one of the same letter.
  std::map<char, Dim> longest_of;
  for (const bool widens : {false, true}) {
    std::size_t position = 0;
    for (Tensor& x : operands) {
      Shape shape = x.shape();
      for (Dim& dim : shape) {
        Dim& known = longest_of.try_emplace(position < equation.size() ? equation[position] : ' ', dim).first->second;
        if (known == 1) known = dim;
        if (dim == 1) dim = known;
        ++position;
      }
      if (widens && shape != x.shape()) x = broadcast_to(x, shape);
      ++position;
    }
  }
  return einsum(equation, operands);
}

/// Each row times the matrices of the experts that it chooses.
Results grouped_product(const Call& call) {
  const Tensor x = call.input(0);
  const Tensor groups = call.input(2);
  require_rank(x, 2, 2);
  require_rank(call.input(1), 3, 3);
  require_rank(groups, 2, 2);
  const Tensor weights = call.flag("transB") ? transpose(call.input(1)) : call.input(1);
  if (weights.dim(1).capacity() != x.dim(1).capacity()) fail_shapes(x, weights, "the inner extents differ");
  const Tensor y =
      compute({x.dim(0), groups.dim(1), weights.dim(2)}, [&](const Index& m, const Index& s, const Index& n) {
        return sum(x.dim(1), [&](const Index& k) { return x(m, k) * weights(groups(m, s), k, n); });
      });
  return call.has(3) ? y + embedding(groups, call.input(3)) : y;
}

/// By expansion in minors, which suits the small matrices of geometry.
Expr minor_of(const Tensor& x, const Indices& at, const std::vector<int>& columns) {
  const std::int64_t row = x.dim(-1).capacity() - std::ssize(columns);
  Expr total = columns.empty() ? 1.0 : 0.0;
  for (int i = 0; i < std::ssize(columns); ++i)
    total += (i % 2 == 0 ? 1.0 : -1.0) * x(joined(at, {row, columns[i]})) * minor_of(x, at, without(columns, i));
  return total;
}

Results determinant(const Call& call) {
  constexpr std::int64_t largest = 5;
  const Tensor x = call.input(0);
  require_rank(x, 2);
  if (x.dim(-1) != x.dim(-2) || x.dim(-1).is_counted() || x.dim(-1).capacity() > largest)
    fail("it takes square matrices of up to 5 rows");
  return compute(part(x.shape(), 0, -2), [&](const Indices& at) {
    return minor_of(x, at, axes_from(0, static_cast<int>(x.dim(-1).capacity())));
  });
}

} // namespace

Rules product_rules() {
  return {{"MatMul", [](const Call& c) { return matmul(c.input(0), c.input(1)); }, {0, 1}},
          {"Gemm", general_product, {0, 1, 2}},
          {"Einsum", sum_of_products, {0, 1, 2}},
          {"GroupedMatMul", grouped_product, {1, 3}},
          {"Det", determinant}};
}

} // namespace halograd::operators
