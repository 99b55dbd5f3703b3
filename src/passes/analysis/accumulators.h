// Reduction loops: those whose iterations depend on each other only through what they accumulate.
#pragma once

#include <map>
#include <optional>

#include "ir/program.h"

namespace tw {

/// How a block combines something with its target, if it does and reads the target for nothing else: `m[i] = m[i] + x`,
/// a store with a combiner, or a matmul that adds. Otherwise None. Never for a dtype that rounds at each step, nor for
/// a product of floats.
Combiner accumulation_of(const Program& program, const Op& block);

/// The formula that a block stores in an integer variable, if that is all it does.
const Sym* stored_integer(const Op& op);

/// The tensors that a reduction loop of the tile graph accumulates in. Empty for any other loop.
std::map<TensorId, Combiner> find_accumulators(const Program& program, const Op& loop);

}  // namespace tw
