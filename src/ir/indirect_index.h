// Turns index expressions that mention the elements of tensors into an `Access` with indirect dims.
#pragma once

#include <functional>
#include <map>
#include <span>

#include "ir/program.h"

namespace tw {

struct IndirectIndex {
  Access access;
  std::vector<TensorId> inputs;  ///< One for each of its indirect dims.
};

/// `elements` says for which tensor each of some symbols stands. `append` adds an elementwise op of their shape.
IndirectIndex expand_indirect_index(const Program& program, std::span<const Sym> index,
                                    const std::map<SymbolId, TensorId>& elements,
                                    const std::function<TensorId(Op, DType)>& append);

}  // namespace tw
