#include "passes/analysis/loop_scope.h"

#include "ir/walk.h"

namespace tw {

LoopScope::LoopScope(const Op& loop) { add(loop); }

LoopScope::LoopScope(std::span<const Op> ops) {
  for (const Op& op : ops) add(op);
}

void LoopScope::add(const Op& op) {
  for (const TensorId tensor : defined_tensors(op)) tensors_.insert(tensor);
  for (const Sym& symbol : defined_symbols(op)) symbols_.insert(symbol.id());
  for (const Region& region : op.regions) {
    for (const Op& inner : region) add(inner);
  }
}

bool LoopScope::is_invariant(const Sym& value) const {
  bool invariant = true;
  for_each_symbol(value, [&](const Sym& symbol) { invariant &= !symbols_.contains(symbol.id()); });
  return invariant;
}

}  // namespace tw
