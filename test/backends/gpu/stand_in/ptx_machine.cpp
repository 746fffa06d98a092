// Runs the threads of a block one after the other, each up to the next barrier.

#include <algorithm>
#include <array>
#include <cstring>
#include <stdexcept>

#include "test/backends/gpu/stand_in/ptx.h"

namespace stand_in::ptx {
namespace {

using Word = std::uint64_t;

constexpr std::byte rubbish{0xFF};

struct Thread {
  std::vector<Word> registers;
  std::vector<std::byte> local;
  std::size_t next = 0;
  bool carry = false;

  Word operator[](const Operand& operand) const {
    return operand.offset + (operand.reg >= 0 ? registers[operand.reg] : 0);
  }
};

class Machine {
public:
  Machine(const Kernel& kernel, unsigned threads, std::vector<Word> parameters, const GlobalMemory& memory)
      : kernel_(kernel), memory_(memory), parameters_(std::move(parameters)), constants_(kernel.constants),
        shared_(kernel.shared_bytes),
        threads_(threads, {std::vector<Word>(kernel.registers), std::vector(kernel.local_bytes, rubbish)}) {}

  void run_block(unsigned block) {
    std::ranges::fill(shared_, rubbish);
    for (Thread& thread : threads_) {
      thread.next = 0;
      thread.registers[0] = &thread - threads_.data();
      thread.registers[1] = block;
    }
    do {
      for (Thread& thread : threads_) advance(thread);
      if (std::ranges::any_of(threads_, [&](const Thread& thread) { return thread.next != threads_[0].next; }))
        throw std::runtime_error("the threads of a block do not all reach a barrier");
    } while (threads_[0].next < kernel_.code.size());
  }

private:
  /// To just after a barrier, or to the end.
  void advance(Thread& thread) {
    while (thread.next < kernel_.code.size()) {
      const Instruction& i = kernel_.code[thread.next++];
      if (i.guard >= 0 && ((thread.registers[i.guard] & 1) != 0) != i.guard_value) continue;
      switch (i.op) {
      case Op::Bar: return;
      case Op::Ret: thread.next = kernel_.code.size(); break;
      case Op::Bra: thread.next = i.operands[0].offset; break;
      case Op::Ld:
      case Op::St: move(thread, i); break;
      case Op::Pack:
      case Op::Unpack: regroup(thread, i); break;
      default: {
        std::array<Word, 4> arguments{};
        for (std::size_t k = 1; k < i.operands.size(); ++k) arguments.at(k - 1) = thread[i.operands[k]];
        thread.registers[i.operands[0].reg] = evaluate(i, arguments, thread.carry);
      }
      }
    }
  }

  static void regroup(Thread& thread, const Instruction& i) {
    const int parts = static_cast<int>(i.operands.size()) - 1;
    const int bits = i.type.bits / parts;
    Word whole = i.op == Op::Unpack ? thread[i.operands.back()] : 0;
    for (int k = 0; k < parts; ++k) {
      if (i.op == Op::Unpack)
        thread.registers[i.operands[k].reg] = whole >> (k * bits);
      else
        whole |= extended(thread[i.operands[k + 1]], {'b', bits}) << (k * bits);
    }
    if (i.op == Op::Pack) thread.registers[i.operands[0].reg] = whole;
  }

  void move(Thread& thread, const Instruction& i) {
    const std::size_t size = i.type.bits / 8;
    const std::size_t count = i.operands.size() - 1;
    std::byte* const at =
        find(thread, i, thread[i.op == Op::Ld ? i.operands.back() : i.operands.front()], size * count);
    for (std::size_t k = 0; k < count; ++k) {
      Word value = i.op == Op::St ? thread[i.operands[k + 1]] : 0;
      i.op == Op::St ? std::memcpy(at + k * size, &value, size) : std::memcpy(&value, at + k * size, size);
      if (i.op == Op::Ld) thread.registers[i.operands[k].reg] = extended(value, i.type);
    }
  }

  std::byte* find(Thread& thread, const Instruction& i, Word address, std::size_t bytes) {
    if (address % bytes != 0) throw std::runtime_error("an address is not aligned");
    const auto within = [&](std::span<std::byte> space, Word offset) {
      if (offset > space.size() || bytes > space.size() - offset)
        throw std::runtime_error("an address is outside its space");
      return &space[offset];
    };
    if (i.has(shared)) return within(shared_, address - shared_start);
    if (i.has(local)) return within(thread.local, address);
    if (i.has(constant)) return within(constants_, address);
    return i.has(parameter) ? within(std::as_writable_bytes(std::span(parameters_)), address) : memory_(address, bytes);
  }

  const Kernel& kernel_;
  const GlobalMemory& memory_;
  std::vector<Word> parameters_;
  std::vector<std::byte> constants_;
  std::vector<std::byte> shared_;
  std::vector<Thread> threads_;
};

} // namespace

void run(const Kernel& kernel, unsigned blocks, unsigned threads, std::vector<Word> parameters,
         const GlobalMemory& memory) {
  Machine machine(kernel, threads, std::move(parameters), memory);
  for (unsigned block = 0; block < blocks; ++block) machine.run_block(block);
}

} // namespace stand_in::ptx
