// The processor itself is asked, since __builtin_cpu_supports knows only the instruction sets that are older than the
// user's compiler.

#include <algorithm>
#include <cstdint>

#include "backends/runtime/system/processor.h"

#if defined(_MSC_VER)
#include <intrin.h>
#elif defined(HALOGRAD_ON_X86)
#include <cpuid.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#include <sys/prctl.h>
#endif

namespace halograd::runtime {
namespace {

struct Bit {
  const char* flag;
  int position;
};

[[maybe_unused]] void add_flags(std::vector<std::string>& flags, std::uint64_t word, std::initializer_list<Bit> bits) {
  for (const Bit& bit : bits) {
    if ((word >> bit.position & 1) != 0) flags.emplace_back(bit.flag);
  }
}

#if defined(HALOGRAD_ON_X86)

struct Leaf {
  explicit Leaf(unsigned leaf, unsigned subleaf = 0) {
#if defined(_MSC_VER)
    int words[4];
    __cpuid(words, static_cast<int>(leaf & 0x80000000U));
    if (static_cast<unsigned>(words[0]) < leaf) return;
    __cpuidex(words, static_cast<int>(leaf), static_cast<int>(subleaf));
    eax = words[0], ebx = words[1], ecx = words[2], edx = words[3];
#else
    __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx);
#endif
  }

  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

/// XCR0: the kinds of register that the system saves, without which their instructions trap.
unsigned saved_registers(const Leaf& basic) {
  constexpr unsigned has_xgetbv = 1U << 27;
  if ((basic.ecx & has_xgetbv) == 0) return 0;
#if defined(_MSC_VER) && !defined(__clang__)
  return static_cast<unsigned>(_xgetbv(0));
#else
  unsigned low = 0;
  asm volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
#endif
}

#endif

} // namespace

#if defined(HALOGRAD_ON_X86)

std::vector<std::string> processor_flags() {
  constexpr unsigned avx_registers = 0x6, avx512_registers = 0xE6, apx_registers = 1U << 19;
  const Leaf basic(1), structured(7), newer(7, 1), extended(0x80000001);
  const auto saves = [saved = saved_registers(basic)](unsigned kinds) { return (saved & kinds) == kinds; };
  std::vector<std::string> flags;
  add_flags(flags, basic.ecx,
            {{"pni", 0}, {"ssse3", 9}, {"sse4_1", 19}, {"sse4_2", 20}, {"movbe", 22}, {"popcnt", 23}});
  add_flags(flags, structured.ebx, {{"bmi1", 3}, {"bmi2", 8}});
  add_flags(flags, structured.ecx, {{"gfni", 8}});
  add_flags(flags, extended.ecx, {{"abm", 5}, {"sse4a", 6}});
  if (saves(avx_registers)) {
    add_flags(flags, basic.ecx, {{"fma", 12}, {"avx", 28}, {"f16c", 29}});
    add_flags(flags, structured.ebx, {{"avx2", 5}});
    add_flags(flags, newer.eax, {{"avx_vnni", 4}});
    add_flags(flags, extended.ecx, {{"fma4", 16}});
  }
  if (saves(avx512_registers)) {
    add_flags(
        flags, structured.ebx,
        {{"avx512f", 16}, {"avx512dq", 17}, {"avx512ifma", 21}, {"avx512cd", 28}, {"avx512bw", 30}, {"avx512vl", 31}});
    add_flags(
        flags, structured.ecx,
        {{"avx512vbmi", 1}, {"avx512_vbmi2", 6}, {"avx512_vnni", 11}, {"avx512_bitalg", 12}, {"avx512_vpopcntdq", 14}});
    add_flags(flags, structured.edx, {{"avx512_vp2intersect", 8}, {"avx512_fp16", 23}});
    add_flags(flags, newer.eax, {{"avx512_bf16", 5}});
  }
  if (saves(apx_registers)) add_flags(flags, newer.edx, {{"apx", 21}});
  return flags;
}

#elif defined(__wasm__)

// An engine refuses a whole module that holds instructions which it lacks.
std::vector<std::string> processor_flags() { return {}; }

#elif defined(__APPLE__)

std::vector<std::string> processor_flags() {
  static constexpr std::pair<const char*, const char*> names[] = {
      {"crc32", "armv8_crc32"},      {"atomics", "arm.FEAT_LSE"},  {"fphp", "arm.FEAT_FP16"},
      {"asimdhp", "arm.FEAT_FP16"},  {"asimdrdm", "arm.FEAT_RDM"}, {"jscvt", "arm.FEAT_JSCVT"},
      {"fcma", "arm.FEAT_FCMA"},     {"lrcpc", "arm.FEAT_LRCPC"},  {"asimddp", "arm.FEAT_DotProd"},
      {"ilrcpc", "arm.FEAT_LRCPC2"}, {"flagm", "arm.FEAT_FlagM"},  {"flagm2", "arm.FEAT_FlagM2"},
      {"frint", "arm.FEAT_FRINTTS"}, {"i8mm", "arm.FEAT_I8MM"},    {"bf16", "arm.FEAT_BF16"},
      {"cssc", "arm.FEAT_CSSC"},     {"hbc", "arm.FEAT_HBC"}};
  std::vector<std::string> flags;
  for (const auto& [flag, name] : names) {
    int has = 0;
    std::size_t size = sizeof has;
    if (sysctlbyname((std::string("hw.optional.") + name).c_str(), &has, &size, nullptr, 0) == 0 && has != 0)
      flags.emplace_back(flag);
  }
  return flags;
}

#else

std::vector<std::string> processor_flags() {
  const std::uint64_t first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
  std::vector<std::string> flags;
  add_flags(flags, first,
            {{"crc32", 7}, {"atomics", 8}, {"fphp", 9}, {"asimdhp", 10}, {"asimdrdm", 12}, {"jscvt", 13}});
  add_flags(flags, first, {{"fcma", 14}, {"lrcpc", 15}, {"asimddp", 20}, {"sve", 22}, {"ilrcpc", 26}, {"flagm", 27}});
  add_flags(flags, second, {{"sve2", 1}, {"flagm2", 7}, {"frint", 8}, {"i8mm", 13}, {"bf16", 14}});
  add_flags(flags, second, {{"cssc", 34}, {"mops", 43}, {"hbc", 44}});
  if (const int vector = prctl(PR_SVE_GET_VL); vector > 0)
    flags.push_back("sve_" + std::to_string(8 * (vector & PR_SVE_VL_LEN_MASK)));
  return flags;
}

#endif

} // namespace halograd::runtime

int halograd_processor_has(const char* flag) {
  // CPUID is slow in a virtual machine. The list is never destroyed, since an instance may be a global too.
  static const auto& flags = *new std::vector<std::string>(halograd::runtime::processor_flags());
  return std::ranges::find(flags, flag) != flags.end() ? 1 : 0;
}
