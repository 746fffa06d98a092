// Checks run on the device too, so that the host need not wait for them. One that fails notes why in the status
// record, which stops the stores of all kernels after it.

#include "backends/codegen/arithmetic.h"
#include "backends/gpu/forms.h"
#include "backends/runtime/device/device.h"

namespace halograd::backend::gpu {
namespace {

using runtime::StatusWord;

HExpr word(StatusWord which) { return load(i32, status_name, int32(which)); }
Stmt set(StatusWord which, const HExpr& value) { return store(status_name, int32(which), value); }

Stage one_thread(const std::vector<DType>& operands, const Stmt& body) {
  Kernel kernel;
  for (const DType type : operands) kernel.buffers.push_back({type, 1, true});
  Stage stage = Block(kernel, 1, 1).finish(body);
  stage.writes_status = true;
  return stage;
}

Stmt stop_if(const HExpr& fails, bool may_go_on, const Stmt& details) {
  return when(Block::running() && fails, sequence({set(runtime::stopped_word, int32_variable(number_name) + 1),
                                                   set(runtime::may_go_on_word, may_go_on ? 1 : 0), details}));
}

Stage check_index() {
  const HExpr position = load(i32, buffer_name(0), 0);
  const HExpr value = load(i64, buffer_name(1), 0);
  const Stmt details = sequence({set(runtime::position_word, position), set(runtime::value_low_word, as_int(value)),
                                 set(runtime::value_high_word, as_int(value >> 32)),
                                 set(runtime::limit_word, load(i32, buffer_name(2), 0))});
  return one_thread({i32, i64, i32}, stop_if(position != INT32_MAX, false, details));
}

Stage check_finite(bool skips) {
  const HExpr value = load(f32, buffer_name(0), 0);
  return one_thread({f32}, stop_if(!operation(ir::Op::IsFinite, boolean, {value}), skips,
                                   set(runtime::value_low_word, Halide::reinterpret<std::int32_t>(value))));
}

Stage end_skip() {
  const Stmt go_on = sequence({set(runtime::skipped_word, word(runtime::stopped_word)), set(runtime::stopped_word, 0),
                               set(runtime::may_go_on_word, 0)});
  return one_thread({}, hl::IfThenElse::make(word(runtime::may_go_on_word) != 0, go_on, set(runtime::skipped_word, 0)));
}

} // namespace

std::vector<Stage> check_stages() { return {check_index(), check_finite(false), check_finite(true), end_skip()}; }

} // namespace halograd::backend::gpu
