#include <array>
#include <bit>
#include <stdexcept>

#include "test/backends/gpu/stand_in/fragments.h"
#include "test/backends/gpu/stand_in/ptx.h"

namespace stand_in::ptx {
namespace {

using Lanes = std::span<std::vector<std::uint64_t>* const, warp_size>;

std::uint32_t word_in(const std::vector<std::uint64_t>& registers, const Operand& operand) {
  return static_cast<std::uint32_t>(operand.offset + (operand.reg >= 0 ? registers[operand.reg] : 0));
}

void shuffle(const Instruction& i, Lanes lanes) {
  std::array<std::uint32_t, warp_size> taken{};
  for (std::size_t lane = 0; lane < warp_size; ++lane) {
    if (word_in(*lanes[lane], i.operands[3]) != 31 || word_in(*lanes[lane], i.operands[4]) != UINT32_MAX)
      throw std::runtime_error("the stand-in knows only shuffles of a whole warp");
    taken.at(lane) = word_in(*lanes[(lane ^ word_in(*lanes[lane], i.operands[2])) % warp_size], i.operands[1]);
  }
  for (std::size_t lane = 0; lane < warp_size; ++lane) (*lanes[lane])[i.operands[0].reg] = taken.at(lane);
}

/// The operands are 4 registers of D, 4 of A, 2 of B and 4 of C.
void multiply(const Instruction& i, Lanes lanes) {
  const bool is_bf16 = i.op == Op::MmaBf16;
  const int in_register = is_bf16 ? 2 : 1;
  const auto element = [&](int lane, int first_operand, int number) {
    const std::uint32_t word = word_in(*lanes[lane], i.operands[first_operand + number / in_register]);
    return std::bit_cast<float>(!is_bf16 ? word & 0xFFFFE000 : number % 2 == 0 ? word << 16 : word & 0xFFFF0000);
  };
  std::array<std::array<double, 16>, 16> a{};
  std::array<std::array<double, 8>, 16> b{};
  for (int lane = 0; lane < static_cast<int>(warp_size); ++lane) {
    for (int number = 0; number < 4 * in_register; ++number) {
      const Element in_a = element_of_a(is_bf16, lane, number);
      const Element in_b = element_of_b(is_bf16, lane, number);
      a.at(in_a.row).at(in_a.column) = element(lane, 4, number);
      if (number < 2 * in_register) b.at(in_b.row).at(in_b.column) = element(lane, 8, number);
    }
  }
  for (int lane = 0; lane < static_cast<int>(warp_size); ++lane) {
    std::array<double, 4> sums{};
    for (int number = 0; number < 4; ++number) {
      const Element at = element_of_c(lane, number);
      sums.at(number) = std::bit_cast<float>(word_in(*lanes[lane], i.operands[10 + number]));
      for (int k = 0; k < 8 * in_register; ++k) sums.at(number) += a.at(at.row).at(k) * b.at(k).at(at.column);
    }
    for (int number = 0; number < 4; ++number)
      (*lanes[lane])[i.operands[number].reg] = std::bit_cast<std::uint32_t>(static_cast<float>(sums.at(number)));
  }
}

} // namespace

void execute_in_warp(const Instruction& instruction, Lanes registers) {
  instruction.op == Op::Shuffle ? shuffle(instruction, registers) : multiply(instruction, registers);
}

} // namespace stand_in::ptx
