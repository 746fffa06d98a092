// For most features Halide names a whole processor to LLVM, which may then use anything that this processor has. The
// tables list all of that, except what LLVM emits only for an intrinsic that halograd never calls, such as AES or AMX.

#include "backends/target/instruction_sets.h"

#include <algorithm>
#include <set>

#include <Halide.h>

namespace halograd::backend {
namespace {

using T = Halide::Target;

struct InstructionSet {
  T::Feature feature;
  std::vector<std::string> flags;
  std::vector<T::Feature> includes;
};

/// A row implies only features in later rows. The comments name LLVM's processor.
const std::vector<InstructionSet>& instruction_sets(T::Arch architecture) {
  static const std::vector<InstructionSet> x86 = {
      {T::X86APX, {"apx"}},
      {T::AVX10_1, {}, {T::AVX512_SapphireRapids}},
      {T::AVX512_SapphireRapids, {"avx512_fp16", "avx_vnni"}, {T::AVX512_Zen4}}, // sapphirerapids
      {T::AVX512_Zen5, {"avx512_vp2intersect", "avx_vnni"}, {T::AVX512_Zen4}},   // znver5
      {T::AVX512_Zen4,                                                           // znver4
       {"avx512_bf16", "avx512_bitalg", "avx512_vbmi2", "avx512_vnni", "avx512_vpopcntdq", "gfni"},
       {T::AVX512_Cannonlake}},
      {T::AVX512_Cannonlake, {"avx512ifma", "avx512vbmi"}, {T::AVX512_Skylake}}, // cannonlake
      {T::AVX512_Skylake, {"avx512bw", "avx512dq", "avx512vl"}, {T::AVX512}},    // skylake-avx512
      {T::AVX512_KNL, {}, {T::AVX512}},                                          // knl
      {T::AVX512, {"avx512cd", "avx512f"}, {T::AVX2}},
      {T::AVX2, {"abm", "avx2", "bmi1", "bmi2", "movbe"}, {T::FMA, T::F16C}}, // haswell
      {T::FMA4, {"fma4", "sse4a"}, {T::AVX}},
      {T::FMA, {"fma"}, {T::AVX}},
      {T::F16C, {"f16c"}, {T::AVX}},
      {T::AVX, {"avx", "popcnt", "sse4_2"}, {T::SSE41}}, // corei7-avx
      {T::SSE41, {"pni", "sse4_1", "ssse3"}},            // penryn
  };
  static const std::vector<InstructionSet> arm = {
      {T::SVE2, {"lrcpc", "sve2"}, {T::SVE, T::ARMDotProd, T::ARMv82a}}, // cortex-x1
      {T::SVE, {"sve"}, {T::ARMFp16}},
      {T::ARMv89a, {"cssc"}, {T::ARMv88a}},
      {T::ARMv88a, {"hbc", "mops"}, {T::ARMv87a}},
      {T::ARMv87a, {}, {T::ARMv86a}},
      {T::ARMv86a, {"bf16", "i8mm"}, {T::ARMv85a}},
      {T::ARMv85a, {"flagm2", "frint"}, {T::ARMv84a}},
      {T::ARMv84a, {"flagm", "ilrcpc"}, {T::ARMv83a, T::ARMDotProd}},
      {T::ARMv83a, {"fcma", "jscvt", "lrcpc"}, {T::ARMv82a}},
      {T::ARMv82a, {}, {T::ARMv81a}},
      {T::ARMv81a, {"asimdrdm", "atomics", "crc32"}},
      {T::ARMDotProd, {"asimddp"}},
      {T::ARMFp16, {"asimdhp", "fphp"}},
  };
  static const std::vector<InstructionSet> none;
  return architecture == T::X86 ? x86 : architecture == T::ARM ? arm : none;
}

} // namespace

void add_implied_features(Halide::Target& target) {
  if (target.arch == T::WebAssembly) target.set_feature(T::WasmSimd128); // every current engine has it
  if (target.arch != T::X86) return;
  // Databases and files of schedules hold the names that this gives, so the list must stay as it is.
  bool is_implied = target.features_any_of({T::AVX512_SapphireRapids, T::AVX512_Zen5});
  for (const T::Feature level :
       {T::AVX512_Zen4, T::AVX512_Cannonlake, T::AVX512_Skylake, T::AVX512, T::AVX2, T::AVX, T::SSE41}) {
    is_implied = is_implied || target.has_feature(level);
    target.set_feature(level, is_implied);
  }
  if (target.has_feature(T::AVX2)) target.set_feature(T::FMA);
}

std::vector<std::string> needed_flags(Halide::Target target) {
  const bool is_for_intel =
      target.has_feature(T::AVX512_SapphireRapids) || (target.has_feature(T::AVX10_1) && target.vector_bits == 512);
  const bool is_for_zen = !is_for_intel && target.features_any_of({T::AVX512_Zen4, T::AVX512_Zen5});
  std::set<std::string> flags;
  for (const InstructionSet& set : instruction_sets(target.arch)) {
    if (!target.has_feature(set.feature)) continue;
    target.set_features(set.includes);
    flags.insert(set.flags.begin(), set.flags.end());
  }
  if (target.arch == T::X86 && is_for_zen) flags.insert("sse4a"); // the one part of Zen 4 that Sapphire Rapids lacks
  if (flags.contains("sve")) flags.insert("sve_" + std::to_string(target.vector_bits)); // the code is for one length
  return {flags.begin(), flags.end()};
}

Halide::Target within_flags(Halide::Target target, std::vector<std::string> flags) {
  std::ranges::sort(flags);
  for (const InstructionSet& set : instruction_sets(target.arch)) {
    if (!target.has_feature(set.feature) || std::ranges::includes(flags, needed_flags(target))) continue;
    Halide::Target alone(target.os, target.arch, target.bits);
    alone.vector_bits = target.vector_bits;
    alone.set_feature(set.feature);
    target.set_feature(set.feature, std::ranges::includes(flags, needed_flags(alone)));
  }
  return target;
}

} // namespace halograd::backend
