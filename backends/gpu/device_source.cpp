#include <map>

#include <fmt/core.h>

#include "backends/gpu/forms.h"
#include "backends/gpu/instructions.h"
#include "halograd/error.h"

namespace halograd::backend::gpu {
namespace {

using hl::Call;

/// Spells each rounded operation so that the device's compiler neither fuses nor reorders it. NVIDIA's spellings
/// also flush denormals.
class Spelling : public hl::IRMutator {
public:
  explicit Spelling(bool cuda) : cuda_(cuda) {}

private:
  using hl::IRMutator::visit;

  HExpr call(const std::string& name, std::vector<HExpr> args) {
    for (HExpr& arg : args) arg = mutate(arg);
    return Call::make(args[0].type(), name, args, Call::PureExtern);
  }

  /// Only `multiply_add` makes a floating-point addition that is not marked strict.
  HExpr visit(const hl::Add* op) override {
    const auto* product = op->a.as<hl::Mul>();
    if (!op->type.is_float() || product == nullptr) return hl::IRMutator::visit(op);
    return call(!cuda_ ? "fma" : op->type.bits() == 64 ? "__nv_fma" : "__nv_fmaf", {product->a, product->b, op->b});
  }

  /// Halide prints every constant of OpenCL C as a float.
  HExpr visit(const hl::FloatImm* op) override {
    if (cuda_ || op->type.bits() < 64) return op;
    const HExpr bits = hl::make_const(Halide::UInt(64), std::bit_cast<std::uint64_t>(op->value));
    return Call::make(op->type, "as_double", {bits}, Call::PureExtern);
  }

  HExpr visit(const Call* op) override {
    for (const char* name : {"sinf", "cosf", "powf", "fmodf"}) {
      if (op->name == name) return call(cuda_ ? "__nv_" + op->name : op->name.substr(0, op->name.size() - 1), op->args);
    }
    if (op->type.is_float() && op->type.bits() == 64 && cuda_) {
      for (const char* name : {"sin", "cos", "pow", "fmod", "erf", "atan2"}) {
        if (op->name == name) return call("__nv_" + op->name, op->args);
      }
      return hl::IRMutator::visit(op); // under strict floats, LLVM rounds each operation
    }
    if (!cuda_) return op->is_intrinsic(Call::popcount) ? call("popcount", op->args) : hl::IRMutator::visit(op);
    if (op->name == "sqrt_f32") return call("__nv_fsqrt_rn", op->args);
    if (op->is_intrinsic(Call::strict_add)) return call("__nv_fadd_rn", op->args);
    if (op->is_intrinsic(Call::strict_sub)) return call("__nv_fmaf", {op->args[1], -1.0F, op->args[0]});
    if (op->is_intrinsic(Call::strict_mul)) return call("__nv_fmul_rn", op->args);
    if (op->is_intrinsic(Call::strict_div)) return call("__nv_fdiv_rn", op->args);
    return hl::IRMutator::visit(op);
  }

  bool cuda_;
};

std::vector<hl::DeviceArgument> parameters(const Stage& stage) {
  std::vector<hl::DeviceArgument> all;
  const auto add_buffer = [&](const std::string& name, DType type, bool written) {
    all.emplace_back(name, true, Halide::MemoryType::Auto, halide_type(type == boolean ? u8 : type), 1).write = written;
  };
  for (const Kernel::Buffer& buffer : stage.buffers)
    add_buffer(buffer_name(static_cast<int>(all.size())), buffer.type, buffer.written);
  add_buffer(status_name, i32, stage.writes_status);
  all.emplace_back(number_name, false, Halide::MemoryType::Auto, Halide::Int(32), 0);
  return all;
}

/// Halide takes shared memory to start at address 0, which PTX does not promise: sm_90 keeps the first KiB to
/// itself. So the code adds a register that is otherwise unused, and `complete_ptx` puts the real start in its place.
constexpr std::string_view marker = "envreg0";

HExpr shared_start(bool cuda) {
  if (!cuda) return 0;
  return Call::make(Halide::Int(32), fmt::format("llvm.nvvm.read.ptx.sreg.{}", marker), {}, Call::Extern) >> 4;
}

/// Declares the shared memory, whose size each launch gives. A kernel's block size and the blocks that a multiprocessor
/// must hold are the only caps on its registers.
std::string complete_ptx(std::string ptx, const std::vector<Stage>& stages, const Code& code) {
  for (std::size_t i = 0; i < stages.size(); ++i) {
    const std::size_t body = ptx.find("\n{\n", ptx.find(".entry " + code.stages[i].symbol + "("));
    if (body == std::string::npos) throw InternalError("Halide's PTX has no kernel " + code.stages[i].symbol);
    ptx.replace(body, 3,
                fmt::format("\n.reqntid {}, 1, 1\n.minnctapersm {}\n{{\n{}", stages[i].threads, stages[i].resident,
                            instruction_registers));
  }
  ptx.insert(ptx.find('\n', ptx.find(".address_size")), "\n.extern .shared .align 16 .b8 block_memory[];");
  const std::string used = fmt::format("%{}", marker);
  for (std::size_t at = ptx.find(used); at != std::string::npos; at = ptx.find(used, at))
    ptx.replace(at, used.size(), "block_memory");
  return with_instructions(ptx);
}

/// Halide numbers its temporaries, such as _123, from one counter for all threads. With them numbered in order of
/// appearance, equal kernels have equal text.
std::string renumbered(std::string_view text) {
  constexpr std::string_view word_letters = "_0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  std::map<std::string_view, std::size_t> numbers;
  std::string result;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, std::max<std::size_t>(text.find_first_not_of(word_letters), 1));
    if (word.size() > 1 && word[0] == '_' && word.find_first_not_of("0123456789", 1) == std::string_view::npos)
      result += fmt::format("_{}", numbers.emplace(word, numbers.size()).first->second);
    else
      result += word;
    text.remove_prefix(word.size());
  }
  return result;
}

/// Halide's own preamble lets products fuse at will, and cannot stand twice in a program.
std::string complete_opencl(std::string text, const std::vector<Stage>& stages) {
  // The compiler may move an access through a restricted pointer across a barrier.
  if (stages[0].passes_data) replace_all(text, "*restrict ", "*");
  const std::size_t first = text.find("// Address spaces for");
  if (first == std::string::npos) throw InternalError("Halide's OpenCL has no kernel");
  const std::string doubles = "#ifndef cl_khr_fp64\n#error the step uses f64, and this device has none\n#endif\n"
                              "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n";
  return (text.find("double", first) != std::string::npos ? doubles : "") +
         "#pragma OPENCL FP_CONTRACT OFF\n"
         "#define float_from_bits(x) as_float((uint)(x))\n"
         "#define halide_maybe_unused(x)\n" +
         renumbered(text.substr(first));
}

} // namespace

std::string device_source(const std::vector<Stage>& stages, const Code& code, const Target& target) {
  const bool cuda = target.is_cuda();
  // Without this feature, LLVM is told that no value is NaN.
  Halide::Target halide = Halide::Target(target.halide).with_feature(Halide::Target::StrictFloat);
  halide.set_feature(Halide::Target::CLDoubles, !cuda);
  const auto generator = cuda ? hl::new_CodeGen_PTX_Dev(halide) : hl::new_CodeGen_OpenCL_Dev(halide);
  generator->init_module();
  for (std::size_t i = 0; i < stages.size(); ++i) {
    Stmt body = Spelling(cuda).mutate(stages[i].body);
    if (stages[i].shared_bytes > 0) body = hl::LetStmt::make(shared_start_name, shared_start(cuda), body);
    generator->add_kernel(body, code.stages[i].symbol, parameters(stages[i]));
  }
  const std::string text = generator->compile_to_src().data();
  return cuda ? complete_ptx(text, stages, code) : complete_opencl(text, stages);
}

} // namespace halograd::backend::gpu
