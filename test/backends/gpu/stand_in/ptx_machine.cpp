// Runs the threads of a block one after the other, each up to the next barrier or instruction of its whole warp.
// Blocks run in a scrambled order, and an asynchronous copy lands as late as it may.

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>
#include <stdexcept>
#include <utility>

#include "test/backends/gpu/stand_in/ptx.h"

namespace stand_in::ptx {
namespace {

using Word = std::uint64_t;

constexpr std::byte rubbish{0xFF};

struct Copy {
  std::span<std::byte> to;
  std::span<const std::byte> from; ///< zeros fill the rest
};

struct Thread {
  std::vector<Word> registers;
  std::vector<std::byte> local;
  std::size_t next = 0;
  bool carry = false;
  std::deque<std::vector<Copy>> copies{1}; ///< the committed groups, and then the open one

  Word operator[](const Operand& operand) const {
    return operand.offset + (operand.reg >= 0 ? registers[operand.reg] : 0);
  }
};

class Machine {
public:
  Machine(const Kernel& kernel, unsigned threads, std::size_t shared_bytes, std::vector<Word> parameters,
          const GlobalMemory& memory)
      : kernel_(kernel), memory_(memory), parameters_(std::move(parameters)), constants_(kernel.constants),
        shared_(shared_bytes),
        threads_(threads, {std::vector<Word>(kernel.registers), std::vector(kernel.local_bytes, rubbish)}) {}

  void run_block(unsigned block) {
    std::ranges::fill(shared_, rubbish);
    for (Thread& thread : threads_) {
      thread.next = 0;
      thread.registers[0] = &thread - threads_.data();
      thread.registers[1] = block;
    }
    do {
      for (std::size_t first = 0; first < threads_.size(); first += warp_size)
        run_warp(std::span(threads_).subspan(first, std::min(warp_size, threads_.size() - first)));
      if (std::ranges::any_of(threads_, [&](const Thread& thread) { return thread.next != threads_[0].next; }))
        throw std::runtime_error("the threads of a block do not all reach a barrier");
    } while (threads_[0].next < kernel_.code.size());
  }

private:
  /// To just after a barrier, or to the end.
  void run_warp(std::span<Thread> warp) {
    for (;;) {
      const Instruction* waiting = nullptr;
      for (Thread& thread : warp) {
        if (const Instruction* own = advance(thread)) waiting = own;
      }
      if (waiting == nullptr) return;
      if (warp.size() < warp_size ||
          std::ranges::any_of(warp, [&](const Thread& thread) { return thread.next != warp[0].next; }))
        throw std::runtime_error("the threads of a warp do not all reach an instruction that needs them");
      std::array<std::vector<Word>*, warp_size> registers{};
      std::ranges::transform(warp, registers.begin(), [](Thread& thread) { return &thread.registers; });
      execute_in_warp(*waiting, registers);
    }
  }

  /// Returns the instruction at which the thread waits for its warp, if any.
  const Instruction* advance(Thread& thread) {
    while (thread.next < kernel_.code.size()) {
      const Instruction& i = kernel_.code[thread.next++];
      if (i.guard >= 0 && ((thread.registers[i.guard] & 1) != 0) != i.guard_value) continue;
      if (is_warp_wide(i.op)) return &i;
      switch (i.op) {
      case Op::Bar: return nullptr;
      case Op::Fence: break;
      case Op::Increment: increment(thread, i); break;
      case Op::Copy: start_copy(thread, i); break;
      case Op::CommitCopies: thread.copies.emplace_back(); break;
      case Op::WaitForCopies: land_copies(thread, i.operands[0].offset); break;
      case Op::Ret: thread.next = kernel_.code.size(); break;
      case Op::Bra: thread.next = i.operands[0].offset; break;
      case Op::Brx: thread.next = i.operands.at(1 + static_cast<std::uint32_t>(thread[i.operands[0]])).offset; break;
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
    return nullptr;
  }

  void increment(Thread& thread, const Instruction& i) {
    auto& word = *reinterpret_cast<std::uint32_t*>(find(thread, i, thread[i.operands[1]], 4));
    thread.registers[i.operands[0].reg] =
        std::exchange(word, word >= static_cast<std::uint32_t>(thread[i.operands[2]]) ? 0 : word + 1);
  }

  /// Until the copy lands, its place holds rubbish.
  void start_copy(Thread& thread, const Instruction& i) {
    const std::size_t bytes = thread[i.operands[2]];
    const auto taken = static_cast<std::uint32_t>(thread[i.operands[3]]);
    if (taken > bytes) throw std::runtime_error("a copy reads more than it writes");
    const std::span to(find(thread, {.flags = 1U << shared}, static_cast<std::uint32_t>(thread[i.operands[0]]), bytes),
                       bytes);
    std::ranges::fill(to, rubbish);
    thread.copies.back().push_back({to, {find(thread, i, thread[i.operands[1]], bytes), taken}});
  }

  static void land_copies(Thread& thread, std::size_t pending) {
    for (; thread.copies.size() > pending + 1; thread.copies.pop_front()) {
      for (const Copy& copy : thread.copies.front())
        std::fill(std::ranges::copy(copy.from, copy.to.begin()).out, copy.to.end(), std::byte{0});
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

void run(const Kernel& kernel, unsigned blocks, unsigned threads, std::size_t shared_bytes,
         std::vector<Word> parameters, const GlobalMemory& memory) {
  Machine machine(kernel, threads, shared_bytes, std::move(parameters), memory);
  std::vector<unsigned> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::minstd_rand(blocks));
  for (const unsigned block : order) machine.run_block(block);
}

} // namespace stand_in::ptx
