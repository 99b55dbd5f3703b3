// What passes use to make and rewrite ops.
#pragma once

#include <unordered_map>

#include "ir/program.h"

namespace tw {

using Index = std::vector<Sym>;

/// Carries replacements of symbols and tensors forward through a program, an op at a time.
class Rebinder {
 public:
  explicit Rebinder(Program& program) : program_(program) {}

  void replace(const Sym& symbol, Sym value) { symbols_[symbol.id()] = std::move(value); }
  void replace(TensorId tensor, TensorId by) { tensors_[tensor] = by; }

  /// Rewrites the op and its result's shape, but not its regions. A loop whose trips change gets an index with the new
  /// bounds.
  void apply(Op& op);

  [[nodiscard]] TensorId replacement(TensorId tensor) const;
  Substitution& symbols() { return symbols_; }

 private:
  Program& program_;
  Substitution symbols_;
  std::unordered_map<TensorId, TensorId> tensors_;
};

/// A new symbol, with the bounds of `symbol` after some replacements.
Sym copy_of_symbol(const Sym& symbol, const Substitution& replacements);

void remark(Program& program, const Location& where, std::string text);

/// Appends an op that makes a tensor.
TensorId append(Program& program, Region& region, Op op, DType dtype, Shape shape = {});
TensorId declare(Program& program, Region& region, DType dtype, Shape shape, const Location& where);
Op make_store(TensorId target, TensorId value, std::vector<Sym> index, const Location& where);
/// An empty loop whose iterations are known to be independent.
Op make_independent_loop(std::string name, const Sym& trips, const Location& where);

/// Appends ops that run only if the condition holds: as they are, if it always does.
void append_if(Region& region, const Sym& condition, Region ops, const Location& where);

/// `value` if it is a constant or a symbol, and otherwise a symbol that a new `Let` binds to it.
Sym name_value(Region& region, std::string name, const Sym& value, const Location& where);

/// The least length that cuts `total` into as few parts as `most` does, named like a value of `name_value`.
Sym even_length(Region& region, const Sym& total, const Sym& most, const Location& where);

/// Restricts a block to `extent` positions along an axis, starting from `start`.
void narrow_block(Op& block, int axis, const Sym& start, const Sym& extent);

/// Removes one of the values that a loop or a branch carries.
void drop_carried(Op& construct, std::size_t position);

/// Where an index map leads from the point `at`.
Index compose(const Index& map, const Index& at);

/// For each tensor, the op that computes it; null for memory.
std::vector<const Op*> definitions(const Program& program);

/// For each tensor, how many times ops read or write it.
std::vector<int> count_uses(const Program& program);
/// The same, but -1 for parameters, which the caller uses too.
std::vector<int> count_private_uses(const Program& program);

/// Calls `visit` on a region and on every loop body and branch in it, innermost first.
void for_each_region(Region& region, const std::function<void(Region&)>& visit);

}  // namespace tw
