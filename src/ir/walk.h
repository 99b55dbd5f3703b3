#pragma once

#include <functional>
#include <vector>

#include "ir/program.h"

namespace tw {

/// Visits each op in program order, a parent before its regions.
void walk(const Region& region, const std::function<void(const Op&)>& visit);
void walk_mutable(Region& region, const std::function<void(Op&)>& visit);

/// The expressions that an op evaluates: neither the symbols it defines, nor its result's shape, nor its regions.
void for_each_expression(const Op& op, const std::function<void(const Sym&)>& visit);
void rewrite_expressions(Op& op, const std::function<Sym(const Sym&)>& rewrite);

std::vector<Sym> defined_symbols(const Op& op);
/// Its result, or the arguments and results of a loop or a branch.
std::vector<TensorId> defined_tensors(const Op& op);

/// For each tensor of the program, whether it is the target of some op.
std::vector<bool> written_tensors(const Program& program);

}  // namespace tw
