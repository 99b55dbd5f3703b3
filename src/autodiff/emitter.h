// Appends ops of the tensor graph, so that a rule reads like its formula.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "passes/common/editing.h"

namespace tw::autodiff {

class Emitter {
 public:
  Emitter(Program& program, Region& out, Location where = nullptr)
      : program_(program), out_(&out), where_(std::move(where)) {}

  [[nodiscard]] Program& program() const { return program_; }
  [[nodiscard]] Region& out() const { return *out_; }
  [[nodiscard]] const Location& where() const { return where_; }
  void set_where(Location where) { where_ = std::move(where); }
  /// Returns the region that it appended to until now.
  Region& redirect(Region& out);

  [[nodiscard]] Shape shape(TensorId tensor) const { return program_[tensor].shape; }
  [[nodiscard]] DType dtype(TensorId tensor) const { return program_[tensor].dtype; }

  TensorId make(Op op, DType dtype, Shape shape);
  void add(Op op);

  TensorId constant(DType dtype, Shape shape, double value);
  TensorId index_value(Shape shape, const Sym& formula);
  /// An elementwise op, in the compute type of its last input.
  TensorId apply(OpCode code, std::vector<TensorId> inputs);
  TensorId cast(TensorId value, DType dtype);
  TensorId detach(TensorId value, TensorId surrogate = TensorId::None);
  TensorId remap(TensorId value, Index index, Shape shape);
  TensorId sum(TensorId value, std::vector<int> axes);
  /// Reads memory with a Load, or a value with a Remap or a Gather. There is an input for each indirect dim.
  TensorId read(TensorId source, bool is_memory, Access access, std::span<const TensorId> indices, Shape shape);
  TensorId load(TensorId memory, Index index, Shape shape);
  TensorId load(TensorId memory) { return load(memory, identity_index(shape(memory).size()), shape(memory)); }
  TensorId declare(DType dtype, Shape shape, std::string name = {});
  void store(TensorId memory, TensorId value, Access access, std::span<const TensorId> indices = {});
  void store(TensorId memory, TensorId value) { store(memory, value, {.index = identity_index(shape(value).size())}); }
  TensorId insert(TensorId destination, TensorId value, Access access, std::span<const TensorId> indices = {});
  Sym read_scalar(TensorId source, Index index, const Sym& symbol);

  /// Notes a value in which whole parts are zero because the result does not depend on them. What is computed from it
  /// is masked too.
  TensorId mark_masked(TensorId value);
  [[nodiscard]] bool is_masked(TensorId value) const { return masked_.contains(value); }

 private:
  Program& program_;
  Region* out_;
  Location where_;
  std::set<TensorId> masked_;
  std::map<TensorId, TensorId> narrow_;  ///< For a value that was widened, the same one as it was.
};

/// A value, with arithmetic that appends ops.
struct Value {
  Emitter* emitter;
  TensorId id;

  /// A constant of its shape and compute type.
  [[nodiscard]] Value like(double number) const;
  [[nodiscard]] Value apply(OpCode code) const { return {emitter, emitter->apply(code, {id})}; }
  [[nodiscard]] Value apply(OpCode code, Value other) const { return {emitter, emitter->apply(code, {id, other.id})}; }
  [[nodiscard]] Value apply(OpCode code, double other) const { return apply(code, like(other)); }
  [[nodiscard]] Value detached() const { return {emitter, emitter->detach(id)}; }
};

inline Value operator-(Value a) { return a.apply(OpCode::Neg); }
inline Value operator+(Value a, Value b) { return a.apply(OpCode::Add, b); }
inline Value operator-(Value a, Value b) { return a.apply(OpCode::Sub, b); }
inline Value operator*(Value a, Value b) { return a.apply(OpCode::Mul, b); }
inline Value operator/(Value a, Value b) { return a.apply(OpCode::Div, b); }
inline Value operator+(Value a, double b) { return a + a.like(b); }
inline Value operator*(Value a, double b) { return a * a.like(b); }
inline Value operator-(double a, Value b) { return b.like(a) - b; }
Value select(Value condition, Value if_true, Value if_false);

/// Applies replacements to some ops and to all that is in them, the bounds of their symbols included.
void rebind_all(Rebinder& rebinder, Region& ops);

/// A loop in order, with an empty body.
Op make_loop(std::string name, const Sym& trips, const Location& where);

}  // namespace tw::autodiff
