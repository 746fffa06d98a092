#pragma once

// Short ways to build Halide's statement IR. Halide.h is slow to compile, so other headers should not include this one.

#include <Halide.h>

#include "halograd/ir/op.h"

namespace halograd::backend {

namespace hl = Halide::Internal;
using HExpr = Halide::Expr;
using hl::Stmt;

/// The 16-bit floats are only stored and converted, so they are held as integers: bf16 unsigned, and f16 signed.
inline Halide::Type halide_type(DType type, int lanes = 1) {
  switch (type) {
  case DType::Bool: return Halide::Bool(lanes);
  case DType::U8: return Halide::UInt(8, lanes);
  case DType::I8: return Halide::Int(8, lanes);
  case DType::F16: return Halide::Int(16, lanes);
  case DType::BF16: return Halide::UInt(16, lanes);
  case DType::F64: return Halide::Float(64, lanes);
  case DType::I32: return Halide::Int(32, lanes);
  case DType::U32: return Halide::UInt(32, lanes);
  case DType::I64: return Halide::Int(64, lanes);
  default: return Halide::Float(32, lanes);
  }
}

inline HExpr int32(std::int64_t value) { return hl::make_const(Halide::Int(32), value); }
inline HExpr int64(std::int64_t value) { return hl::make_const(Halide::Int(64), value); }
inline HExpr int32_variable(const std::string& name) { return hl::Variable::make(Halide::Int(32), name); }
inline HExpr as_int(const HExpr& x) { return Halide::cast<std::int32_t>(x); }
inline HExpr wide(const HExpr& x) { return Halide::cast(Halide::Int(64, x.type().lanes()), x); }
inline HExpr spread(const HExpr& x, int lanes) { return x.type().lanes() == lanes ? x : hl::Broadcast::make(x, lanes); }
/// `first`, `first + stride`, ... as a vector; a scalar for one lane.
inline HExpr ramp(const HExpr& first, int lanes, std::int64_t stride = 1) {
  return lanes == 1 ? first : hl::Ramp::make(first, hl::make_const(first.type(), stride), lanes);
}

/// A bool takes a byte in memory.
inline HExpr load(DType type, const std::string& buffer, const HExpr& index) {
  const int lanes = index.type().lanes();
  const HExpr stored =
      hl::Load::make(halide_type(type == boolean ? u8 : type, lanes), buffer, index, {}, {}, hl::const_true(lanes), {});
  return type == boolean ? stored != 0 : stored;
}

inline Stmt store(const std::string& buffer, const HExpr& index, const HExpr& value) {
  const int lanes = index.type().lanes();
  const HExpr stored = value.type().is_bool() ? Halide::cast(Halide::UInt(8, value.type().lanes()), value) : value;
  return hl::Store::make(buffer, spread(stored, lanes), index, {}, hl::const_true(lanes), {});
}

/// Scalars in a buffer, in a GPU's shared memory, or in registers.
struct Array {
  std::string name;
  DType type;
  HExpr start; ///< where the array starts, if it is a part of its buffer

  HExpr place(const HExpr& at) const { return start.defined() ? start + at : at; }
  HExpr operator[](const HExpr& at) const { return load(type, name, place(at)); }
  Stmt set(const HExpr& at, const HExpr& value) const { return store(name, place(at), converted(value)); }
  Stmt add(const HExpr& at, const HExpr& value) const { return set(at, (*this)[at] + converted(value)); }
  HExpr converted(const HExpr& value) const { return Halide::cast(halide_type(type), value); }
};

/// Allocates `elements` for the duration of `body`. Halide reuses a freed allocation only for the same `lanes`.
inline Stmt allocate(const std::string& name, DType type, std::int64_t elements, const Stmt& body, int lanes = 1,
                     Halide::MemoryType where = Halide::MemoryType::Stack) {
  return hl::Allocate::make(name, halide_type(type == boolean ? u8 : type, lanes), where, {int32(elements)},
                            hl::const_true(), hl::Block::make(body, hl::Free::make(name)));
}

inline Stmt nothing() { return hl::Evaluate::make(0); }

inline Stmt sequence(std::vector<Stmt> statements) {
  std::erase_if(statements, [](const Stmt& s) { return hl::is_no_op(s); });
  return statements.empty() ? nothing() : hl::Block::make(statements);
}

} // namespace halograd::backend
