#include "backends/gpu/instructions.h"

#include <fmt/core.h>

#include "halograd/error.h"

namespace halograd::backend::gpu {
namespace {

using hl::Call;

constexpr std::string_view prefix = "halograd_ptx_";

std::string mma(const char* shape, const char* type) {
  return fmt::format("mma.sync.aligned.{}.row.col.f32.{}.{}.f32 {{retval0, %result1, %result2, %result3}}, "
                     "{{param0, param1, param2, param3}}, {{param4, param5}}, {{param6, param7, param8, param9}};",
                     shape, type, type);
}

std::string copy(const char* caching, int bytes) {
  return fmt::format("cvta.to.global.u64 param1, param1;\n\tsetp.ne.b32 %copies, param3, 0;\n\t"
                     "@%copies cp.async.{}.shared.global [param0], [param1], {}, param2;",
                     caching, bytes);
}

/// By the names of their calls. A call has one result, so further ones wait in registers for the calls that follow it.
const std::map<std::string, std::string, std::less<>>& instructions() {
  static const std::map<std::string, std::string, std::less<>> all = {
      {"bf16", "cvt.rn.bf16x2.f32 retval0, param1, param0;"},
      {"tf32", "cvt.rna.tf32.f32 retval0, param0;"},
      {"mma_bf16", mma("m16n8k16", "bf16")},
      {"mma_tf32", mma("m16n8k8", "tf32")},
      {"result1", "mov.b32 retval0, %result1;"},
      {"result2", "mov.b32 retval0, %result2;"},
      {"result3", "mov.b32 retval0, %result3;"},
      {"copy1", copy("ca", 4)},
      {"copy4", copy("cg", 16)},
      {"commit", "cp.async.commit_group;"},
      {"wait0", "cp.async.wait_group 0;"},
      {"wait1", "cp.async.wait_group 1;"},
      {"wait2", "cp.async.wait_group 2;"},
      {"publish", ""},
      {"arrive", "cvta.to.global.u64 param0, param0;\n\tmembar.gl;\n\tatom.global.inc.u32 retval0, [param0], "
                 "param1;\n\tmembar.gl;"}};
  return all;
}

HExpr as_word(const HExpr& x) { return Halide::reinterpret<std::uint32_t>(x); }

HExpr instruction(const std::string& name, const std::vector<HExpr>& operands = {},
                  Call::CallType type = Call::Extern) {
  return Call::make(Halide::UInt(32), std::string(prefix) + name, operands, type);
}

HExpr address(const std::string& buffer, const HExpr& words) {
  return Halide::reinterpret<std::int64_t>(hl::Variable::make(Halide::Handle(), buffer)) + wide(words) * 4;
}

/// One statement of a call's sequence, with registers in place of its parameters.
std::string without_call(std::string statement) {
  if (const std::size_t name = statement.find(prefix); name != std::string::npos) {
    const std::size_t start = name + prefix.size();
    const auto found = instructions().find(statement.substr(start, statement.find(',', start) - start));
    if (found == instructions().end()) throw InternalError("Halide's PTX has an unknown call:" + statement);
    return "\n\t" + found->second;
  }
  if (statement.find("st.param") != std::string::npos || statement.find("[retval0") != std::string::npos) {
    for (const char* part : {"[", "+0]", "]"}) replace_all(statement, part, "");
    for (const char* move : {"st.param", "ld.param"}) replace_all(statement, move, "mov");
  }
  replace_all(statement, "\t.param", "\t.reg");
  return statement;
}

} // namespace

void replace_all(std::string& text, std::string_view old, std::string_view fresh) {
  for (std::size_t at = text.find(old); at != std::string::npos; at = text.find(old, at + fresh.size()))
    text.replace(at, old.size(), fresh);
}

HExpr from_other_lane(Emitter& code, const HExpr& value, int mask) {
  const auto shuffled = [&](const HExpr& part) {
    return Halide::cast<std::uint32_t>(
        code.bind(Call::make(Halide::Int(32), "llvm.nvvm.shfl.sync.bfly.i32",
                             {-1, as_int(Halide::cast<std::uint32_t>(part)), mask, 31}, Call::Extern)));
  };
  const Halide::Type type = value.type();
  if (type.is_bool()) return shuffled(value) != 0;
  const HExpr bits = code.bind(Halide::reinterpret(Halide::UInt(type.bits()), value));
  HExpr other = Halide::cast(bits.type(), shuffled(bits));
  if (type.bits() == 64) other = other | Halide::cast(bits.type(), shuffled(bits >> 32)) << 32;
  return Halide::reinterpret(type, other);
}

std::vector<HExpr> rounded_pair(Emitter& code, Precision precision, const HExpr& first, const HExpr& second) {
  const auto rounded = [&](const std::vector<HExpr>& operands) {
    return code.bind(instruction(name_of(precision), operands, Call::PureExtern));
  };
  if (precision == Precision::BF16) return {rounded({as_word(first), as_word(second)})};
  return {rounded({as_word(first)}), rounded({as_word(second)})};
}

std::array<HExpr, 4> multiply_tiles(Emitter& code, Precision precision, const std::array<HExpr, 4>& rows,
                                    const std::array<HExpr, 2>& columns, const std::array<HExpr, 4>& sums) {
  std::vector<HExpr> operands(rows.begin(), rows.end());
  operands.insert(operands.end(), columns.begin(), columns.end());
  std::ranges::transform(sums, std::back_inserter(operands), as_word);
  std::array<HExpr, 4> results;
  for (std::size_t i = 0; i < results.size(); ++i)
    results.at(i) =
        Halide::reinterpret<float>(code.bind(i == 0 ? instruction(fmt::format("mma_{}", name_of(precision)), operands)
                                                    : instruction(fmt::format("result{}", i))));
  return results;
}

Stmt start_copy(const Array& to, const HExpr& place, const std::string& buffer, const HExpr& index, int lanes,
                const HExpr& counts, const HExpr& is_own) {
  return hl::Evaluate::make(
      instruction(fmt::format("copy{}", lanes),
                  {to.place(place) * 4, address(buffer, index), Halide::select(counts, 4 * lanes, 0), as_int(is_own)}));
}

Stmt commit_copies() { return hl::Evaluate::make(instruction("commit")); }
Stmt wait_for_copies(int pending) { return hl::Evaluate::make(instruction(fmt::format("wait{}", pending))); }
Stmt publish(const std::string& buffer) { return hl::Evaluate::make(instruction("publish", {address(buffer, 0)})); }

HExpr arrives_last(const std::string& buffer, const HExpr& index, std::int64_t blocks) {
  const HExpr last(static_cast<std::uint32_t>(blocks - 1));
  return instruction("arrive", {address(buffer, index), last}) == last;
}

std::string with_instructions(std::string_view ptx) {
  const auto take_until = [&](std::size_t end) {
    const std::string_view taken = ptx.substr(0, end);
    ptx.remove_prefix(taken.size());
    return taken;
  };
  std::string result;
  // A function is first named in its declaration, and from then on in the sequences that call it.
  for (std::size_t name = ptx.find(prefix); name != std::string::npos; name = ptx.find(prefix)) {
    if (const std::size_t sequence = ptx.rfind("{ // callseq", name); sequence != std::string::npos) {
      result += take_until(sequence);
      while (ptx.find(';') < ptx.substr(0, ptx.find(';')).find("} // callseq"))
        result += without_call(std::string(take_until(ptx.find(';') + 1)));
    } else {
      result += take_until(ptx.rfind(".extern .func", name));
      take_until(ptx.find(';') + 1);
    }
  }
  return result += ptx;
}

} // namespace halograd::backend::gpu
