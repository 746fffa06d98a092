#include <algorithm>
#include <cctype>
#include <map>

#include "dsl/ops/support.h"

namespace halograd {
namespace {

struct Equation {
  std::vector<std::string> operands{1};
  std::string result;
};

Equation parse_equation(std::string_view text) {
  Equation equation;
  const std::size_t arrow = text.find("->");
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == ' ' || (arrow != std::string_view::npos && (i == arrow || i == arrow + 1))) continue;
    if (c == ',' && i < arrow) {
      equation.operands.emplace_back();
    } else if (std::isalpha(static_cast<unsigned char>(c)) != 0) {
      (i < arrow ? equation.operands.back() : equation.result) += c;
    } else {
      fail(fmt::format("'{}' in \"{}\" is not a letter; name every axis", c, text));
    }
  }
  if (arrow != std::string_view::npos) return equation;
  for (const char c : fmt::format("{}", fmt::join(equation.operands, ""))) {
    if (std::ranges::count(text, c) == 1) equation.result += c;
  }
  std::ranges::sort(equation.result);
  return equation;
}

struct Term {
  Tensor tensor;
  std::string letters;
};

Tensor contract(const std::vector<Term>& terms, const std::string& kept, const std::map<char, Dim>& dims) {
  std::string summed;
  for (const Term& term : terms) {
    for (const char c : term.letters) {
      if ((kept + summed).find(c) == std::string::npos) summed += c;
    }
  }
  const auto shape_of = [&](const std::string& letters) {
    Shape shape;
    for (const char c : letters) shape.push_back(dims.at(c));
    return shape;
  };
  return compute(shape_of(kept), [&](const Indices& outer) {
    return sum(shape_of(summed), [&](const Indices& inner) {
      const Indices all = joined(outer, inner);
      Expr product = 1;
      for (const Term& term : terms) {
        Indices at;
        for (const char c : term.letters) at.push_back(all[(kept + summed).find(c)]);
        product = product * term.tensor(at);
      }
      return product;
    });
  });
}

std::map<char, Dim> dims_of_letters(const std::vector<Term>& terms) {
  std::map<char, Dim> dims;
  std::map<char, Tensor> first_seen;
  for (const auto& [tensor, letters] : terms) {
    if (std::ssize(letters) != tensor.rank())
      fail(fmt::format("\"{}\" does not name the axes of shape {}", letters, to_string(tensor.shape())));
    for (int i = 0; i < tensor.rank(); ++i) {
      Dim& dim = dims.emplace(letters[i], tensor.dim(i)).first->second;
      const Tensor& earlier = first_seen.emplace(letters[i], tensor).first->second;
      if (dim.capacity() != tensor.dim(i).capacity())
        fail_shapes(earlier, tensor, fmt::format("'{}' has two lengths", letters[i]));
      dim = shared_dim(dim, tensor.dim(i));
    }
  }
  return dims;
}

} // namespace

Tensor matmul(const Tensor& a, const Tensor& b, Location where) {
  const OperatorScope scope("matmul", where);
  if (a.rank() == 0 || b.rank() == 0) fail_shapes(a, b, "neither side may be a scalar");
  const Dim rows_of_b = b.dim(b.rank() == 1 ? 0 : -2);
  if (a.dim(-1).capacity() != rows_of_b.capacity()) fail_shapes(a, b, "the inner extents differ");
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, -1)), -1);
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), -2);
  for (int axis = -3; - axis <= std::min(a.rank(), b.rank()); --axis) {
    const auto [low, high] = std::minmax({a.dim(axis).capacity(), b.dim(axis).capacity()});
    if (low != high && low != 1) fail_shapes(a, b, "the leading axes do not broadcast");
  }
  const Shape batch = (zeros(part(a.shape(), 0, -2)) + zeros(part(b.shape(), 0, -2))).shape();
  const auto element = [&](const Tensor& x, const Indices& at, const Expr& row, const Expr& column) {
    Indices own = part(at, std::ssize(at) - x.rank(), -2);
    for (int i = 0; i < std::ssize(own); ++i) {
      if (x.dim(i).capacity() == 1 && !x.dim(i).is_counted()) own[i] = 0;
    }
    return x(joined(own, {row, column}));
  };
  return compute(joined(batch, {a.dim(-2), b.dim(-1)}), [&](const Indices& at) {
    return sum(shared_dim(a.dim(-1), rows_of_b),
               [&](Index k) { return element(a, at, at[at.size() - 2], k) * element(b, at, k, at.back()); });
  });
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias, Location where) {
  const OperatorScope scope("linear", where);
  if (x.rank() == 0 || weight.rank() != 2 || x.dim(-1).capacity() != weight.dim(1).capacity())
    fail_shapes(x, weight, "the input must be [..., in] and the weight [out, in]");
  // A weight that was sized for the capacity has other features in mind than a shorter axis holds.
  if (ir::is_named(x.dim(-1)) && !weight.dim(1).is_counted())
    return linear(with_full_axis(x, x.axis(-1)), weight, bias);
  Tensor product = compute(with(x.shape(), x.rank() - 1, weight.dim(0)), [&](const Indices& at) {
    return sum(shared_dim(x.dim(-1), weight.dim(1)),
               [&](Index k) { return x(with(at, x.rank() - 1, k)) * weight(at.back(), k); });
  });
  if (!bias.defined()) return product;
  if (bias.rank() != 1 || bias.dim(0).capacity() != weight.dim(0).capacity())
    fail_shapes(weight, bias, "the weight must be [out, in] and the bias [out]");
  return product + bias;
}

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands, Location where) {
  const OperatorScope scope("einsum", where);
  const Equation parsed = parse_equation(equation);
  if (parsed.operands.size() != operands.size())
    fail(fmt::format("\"{}\" has {} operands, but {} are given", equation, parsed.operands.size(), operands.size()));
  std::vector<Term> terms;
  for (std::size_t i = 0; i < operands.size(); ++i) terms.push_back({operands[i], parsed.operands[i]});
  const std::map<char, Dim> dims = dims_of_letters(terms);
  for (const char c : parsed.result) {
    if (!dims.contains(c) || std::ranges::count(parsed.result, c) > 1)
      fail(fmt::format("'{}' in the result of \"{}\" is repeated, or is in no operand", c, equation));
  }
  // Two at a time from the left: one loop nest over all letters would cost their product.
  while (terms.size() > 2) {
    std::string needed = parsed.result;
    for (const Term& later : part(terms, 2)) needed += later.letters;
    std::string kept;
    for (const char c : terms[0].letters + terms[1].letters) {
      if (needed.find(c) != std::string::npos && kept.find(c) == std::string::npos) kept += c;
    }
    terms = joined({{contract(first(terms, 2), kept, dims), kept}}, part(terms, 2));
  }
  return contract(terms, parsed.result, dims);
}

} // namespace halograd
