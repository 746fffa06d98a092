#pragma once

// An interpreter for the PTX that LLVM writes, so that CUDA code is run and not only assembled. It follows NVIDIA's
// "Parallel Thread Execution ISA". Whatever it does not know, or a GPU would fault on, throws a std::runtime_error.

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace stand_in::ptx {

// clang-format off
enum class Op : std::uint8_t {
  Mov, Pack, Unpack, Cvt, Ld, St, Bar, Bra, Brx, Ret,
  Add, Sub, Mul, Mad, Div, Rem, Abs, Neg, Min, Max, Sqrt, Rsqrt, Rcp, Ex2, Lg2, Copysign,
  And, Or, Xor, Not, Shl, Shr, Shf, Bfe, Bfi, Prmt, Popc, Clz, Setp, Selp,
  Fence, Increment, ToTf32, ToBf16Pair, Copy, CommitCopies, WaitForCopies, Shuffle, MmaBf16, MmaTf32
};

/// What may stand between an instruction's name and its type. Each is a bit of `Instruction::flags`.
enum Flag : std::uint8_t {
  ftz, hi, wide, carries_in, carries_out, left, saturates,
  to_nearest, to_zero, down, up,
  shared, local, constant, parameter,
  if_less, if_equal, if_greater, if_unordered
};
// clang-format on

struct Type {
  char kind = 'b'; ///< b, u, s or f
  int bits = 32;
};

/// Registers 0 and 1 are %tid.x and %ctaid.x.
struct Operand {
  int reg = -1;
  std::uint64_t offset = 0; ///< added to the register; without one, it is the value
};

struct Instruction {
  Op op;
  Type type;
  Type from; ///< of a conversion
  std::uint32_t flags = 0;
  int guard = -1;
  bool guard_value = true;
  std::vector<Operand> operands; ///< as they are written, with each element of a vector

  bool has(Flag flag) const { return (flags >> flag & 1U) != 0; }
};

/// Where a block's own shared memory starts, as on sm_90.
inline constexpr std::uint64_t shared_start = 1024;

struct Kernel {
  std::vector<int> parameter_bytes; ///< each lies 8 bytes after the one before
  unsigned threads = 0;             ///< that it requires, or 0

  std::size_t local_bytes = 0;
  std::vector<std::byte> constants;
  int registers = 2;
  std::vector<Instruction> code;
};

std::map<std::string, Kernel> parse(const std::string& text);

/// The result of an instruction that neither jumps nor touches memory.
std::uint64_t evaluate(const Instruction& instruction, std::span<const std::uint64_t, 4> arguments, bool& carry);
/// The low bits of `value`, widened as the type's sign asks.
std::uint64_t extended(std::uint64_t value, Type type);

/// Whether all threads of a warp must execute the instruction together.
inline bool is_warp_wide(Op op) { return op >= Op::Shuffle; }
inline constexpr std::size_t warp_size = 32;
/// Executes such an instruction. `registers` are those of each lane.
void execute_in_warp(const Instruction& instruction, std::span<std::vector<std::uint64_t>* const, warp_size> registers);

/// Gives the host's address for so many bytes of global memory, or throws.
using GlobalMemory = std::function<std::byte*(std::uint64_t address, std::size_t bytes)>;
void run(const Kernel& kernel, unsigned blocks, unsigned threads, std::size_t shared_bytes,
         std::vector<std::uint64_t> parameters, const GlobalMemory& memory);

} // namespace stand_in::ptx
