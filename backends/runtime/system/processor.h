#pragma once

// What the runtime needs to know of the processor, and its only uses of particular instructions.

#include <cstdint>
#include <string>
#include <vector>

#if defined(__x86_64__) || defined(_M_X64)
#define HALOGRAD_ON_X86
#include <xmmintrin.h>
#endif

namespace halograd::runtime {

/// Flushes denormals to zero on this thread while it lives: the decaying momentum of a dead unit would
/// otherwise slow its update many times over. Rounding is to nearest and no exception traps. WebAssembly has one mode,
/// which keeps denormals.
class KernelFloatMode {
public:
  KernelFloatMode() : saved_(read()) { write(wanted); }
  KernelFloatMode(const KernelFloatMode&) = delete;
  KernelFloatMode& operator=(const KernelFloatMode&) = delete;
  ~KernelFloatMode() { write(saved_); }

private:
#if defined(HALOGRAD_ON_X86)
  static constexpr std::uint64_t wanted = 0x9FC0; // MXCSR: flush to zero, denormals are zero, all masked
  static std::uint64_t read() { return _mm_getcsr(); }
  static void write(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t wanted = 1U << 24; // FPCR.FZ
  static std::uint64_t read() {
    std::uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#elif defined(__wasm__)
  static constexpr std::uint64_t wanted = 0;
  static std::uint64_t read() { return 0; }
  static void write(std::uint64_t) {}
#else
#error "halograd's runtime supports x86-64, AArch64 and WebAssembly"
#endif

  std::uint64_t saved_;
};

/// Tells the core that this is a spin loop.
inline void spin_hint() {
#if defined(HALOGRAD_ON_X86)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// The instruction sets that this process can use, among those that generated code may hold. The names are those of
/// /proc/cpuinfo. With SVE, a name such as "sve_256" gives the length of a vector too.
std::vector<std::string> processor_flags();

} // namespace halograd::runtime

/// Whether `flag` is among those. A library calls this for each instruction set of its target.
extern "C" int halograd_processor_has(const char* flag);
