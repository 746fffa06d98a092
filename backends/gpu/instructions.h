#pragma once

// Instructions of PTX that Halide cannot make. Each is a call in its IR, which `with_instructions` then replaces in the
// text. Operands follow NVIDIA's "Parallel Thread Execution ISA".

#include <array>

#include "backends/codegen/emitter.h"

namespace halograd::backend::gpu {

/// The value in the lane whose number differs from this one's by the bits of `mask`. The whole warp must get here.
HExpr from_other_lane(Emitter& code, const HExpr& value, int mask);

/// Two neighbouring points of a reduction as operands of `multiply_tiles`: one word of bf16, or two of tf32.
std::vector<HExpr> rounded_pair(Emitter& code, Precision precision, const HExpr& first, const HExpr& second);
/// `mma.sync` on 16 rows and 8 columns: returns `sums` plus the product. LLVM does not know that the whole warp must
/// get here together, so no branch that differs between threads may lie between a barrier and this.
std::array<HExpr, 4> multiply_tiles(Emitter& code, Precision precision, const std::array<HExpr, 4>& rows,
                                    const std::array<HExpr, 2>& columns, const std::array<HExpr, 4>& sums);

/// If `is_own`, starts to copy 1 or 4 elements from global to shared memory, or zeros unless `counts`. It makes no
/// branch.
Stmt start_copy(const Array& to, const HExpr& place, const std::string& buffer, const HExpr& index, int lanes,
                const HExpr& counts, const HExpr& is_own);
/// Ends a group of the copies that this thread has started.
Stmt commit_copies();
/// Waits for all of its groups but the latest `pending`.
Stmt wait_for_copies(int pending);

/// Tells LLVM that other threads use the buffer, so that it moves no access across a barrier.
Stmt publish(const std::string& buffer);
/// Counts this block in a word of the buffer, and gives whether it is the last of `blocks`, for which the word returns
/// to 0. Then it sees all that the others stored before they were counted.
HExpr arrives_last(const std::string& buffer, const HExpr& index, std::int64_t blocks);

/// Declares what those instructions need. It goes at the start of a kernel's body.
inline constexpr const char* instruction_registers = "\t.reg .b32 %result<4>;\n\t.reg .pred %copies;\n";
std::string with_instructions(std::string_view ptx);

void replace_all(std::string& text, std::string_view old, std::string_view fresh);

} // namespace halograd::backend::gpu
