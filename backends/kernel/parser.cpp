// Reads Kernel::text() back, so that databases and record files describe their kernels without the steps.

#include <bit>
#include <charconv>

#include <fmt/core.h>

#include "backends/kernel/kernel.h"
#include "halograd/error.h"

namespace halograd::backend {
namespace {

constexpr int most_axes = 60;

class Parser {
public:
  explicit Parser(std::string_view text) : rest_(text) {}

  Kernel run() {
    kernel_.serial = take("serial\n");
    if (take("threads ")) {
      kernel_.threads = static_cast<int>(within(32, 1024));
      require(take("\n") && std::has_single_bit(static_cast<unsigned>(kernel_.threads)));
    }
    for (const Precision narrow : {Precision::BF16, Precision::TF32}) {
      if (take(fmt::format("factors in {}\n", name_of(narrow)))) kernel_.precision = narrow;
    }
    while (take("for i")) axis();
    kernel_.spatial = kernel_.rank();
    while (take("reduce i")) axis();
    while (rest_.starts_with(fmt::format("b{}:", kernel_.buffers.size()))) buffer();
    while (take("v")) value();
    while (take("r")) reduction();
    if (take("unique where v")) unique();
    while (!rest_.empty()) store();
    for (const Kernel::Axis& a : kernel_.axes) {
      require(a.count < std::ssize(kernel_.buffers));
      if (a.count >= 0) kernel_.buffers[a.count].read = true;
    }
    for (const Kernel::Value& v : kernel_.values) require(v.reduction < std::ssize(kernel_.reductions));
    require(!kernel_.stores.empty() && kernel_.points(kernel_.all_axes()) < 1e18);
    kernel_.note_dependence();
    return kernel_;
  }

private:
  void require(bool holds) const {
    if (!holds) throw Error(fmt::format("this is not a kernel's text, at '{}'", rest_.substr(0, rest_.find('\n'))));
  }

  bool take(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  std::string_view until(std::string_view end) {
    const std::string_view word = rest_.substr(0, rest_.find(end));
    rest_.remove_prefix(word.size());
    require(take(end));
    return word;
  }

  template <class T = std::int64_t> T number() {
    T parsed{};
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), parsed);
    require(error == std::errc());
    rest_.remove_prefix(end - rest_.data());
    return parsed;
  }

  std::int64_t within(std::int64_t least, std::int64_t most) {
    const std::int64_t parsed = number();
    require(parsed >= least && parsed <= most);
    return parsed;
  }

  template <class List> int one_of(const List& list) { return static_cast<int>(within(0, std::ssize(list) - 1)); }

  void axis() {
    until(" < ");
    Kernel::Axis& a = kernel_.axes.emplace_back(Kernel::Axis{within(1, max_extent)});
    if (take(", in parts of ")) {
      a.part = within(1, a.extent);
      require(kernel_.threads > 0 && kernel_.spatial == 0 && take(" every "));
      a.step = within(1, INT32_MAX);
    }
    if (take(", live ")) {
      a.scale = within(1, a.extent);
      until("*b");
      a.count = static_cast<int>(within(0, INT32_MAX));
    }
    require(take("\n") && kernel_.rank() <= most_axes);
  }

  void buffer() {
    until(": ");
    const DType type = parse_dtype(until("["));
    kernel_.buffers.push_back({type, within(1, max_elements)});
    until("\n");
  }

  int access() {
    require(take("b"));
    Kernel::Access a{one_of(kernel_.buffers), 0, std::vector<std::int64_t>(kernel_.axes.size())};
    require(take("["));
    for (a.offset = number(); take(" + ");) {
      const std::int64_t stride = within(-max_elements, max_elements);
      if (take("*i")) {
        a.strides[one_of(kernel_.axes)] = stride;
      } else {
        require(take("*v"));
        a.indirect.push_back({one_of(kernel_.values), stride});
      }
    }
    require(take("]"));
    kernel_.accesses.push_back(std::move(a));
    return static_cast<int>(kernel_.accesses.size()) - 1;
  }

  bool at_numbered(char letter) const { return rest_.size() > 1 && rest_[0] == letter && std::isdigit(rest_[1]) != 0; }

  void value() {
    until(": ");
    Kernel::Value v{.op = ir::Op::Read, .type = parse_dtype(until(" = "))};
    if (at_numbered('b')) {
      v.access = access();
      kernel_.buffers[kernel_.accesses[v.access].buffer].read = true;
    } else if (at_numbered('r') && take("r")) {
      v.reduction = static_cast<int>(within(0, INT32_MAX));
    } else if (at_numbered('i') && take("i")) {
      v.op = ir::Op::Index;
      v.axis = one_of(kernel_.axes);
    } else if (rest_.substr(0, rest_.find('\n')).ends_with(')')) {
      v.op = ir::parse_op(until("("));
      while (take(v.args.empty() ? "v" : ", v")) v.args.push_back(one_of(kernel_.values));
      require(take(")") && std::ssize(v.args) == ir::info(v.op).arity);
    } else {
      v.op = ir::Op::Const;
      v.constant = !is_float(v.type) ? ir::Scalar{.integer = number()}
                                     : ir::Scalar{.real = v.type == f64 ? number<double>() : number<float>()};
    }
    require(take("\n"));
    kernel_.values.push_back(std::move(v));
  }

  void reduction() {
    until(" = ");
    Kernel::Reduction r{ir::parse_reducer(until(" of v")), one_of(kernel_.values)};
    if (take(" where v")) r.guard = one_of(kernel_.values);
    require(take("\n"));
    kernel_.reductions.push_back(r);
  }

  void unique() {
    const int guard = one_of(kernel_.values);
    require(take(", from "));
    const std::int64_t low = number();
    require(take(" to "));
    kernel_.unique = {guard, {low, within(low, INT64_MAX)}};
    require(take("\n") && kernel_.rank() == 1 && kernel_.spatial == 0 && kernel_.reductions.empty());
  }

  void store() {
    const int destination = access();
    kernel_.scatters = take(" += v");
    kernel_.is_assigning_scatter = take(" := v");
    require(kernel_.scatters || kernel_.is_assigning_scatter || take(" = v"));
    kernel_.stores.push_back({destination, one_of(kernel_.values)});
    require(take("\n"));
    Kernel::Buffer& written = kernel_.buffers[kernel_.accesses[destination].buffer];
    written.written = true;
    written.read = written.read || kernel_.scatters;
  }

  std::string_view rest_;
  Kernel kernel_;
};

} // namespace

Kernel parse_kernel(const std::string& text) {
  Kernel kernel = Parser(text).run();
  if (kernel.text() != text) throw Error("this is not a kernel's text as halograd writes it");
  return kernel;
}

} // namespace halograd::backend
