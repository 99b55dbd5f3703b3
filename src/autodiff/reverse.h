#pragma once

#include <map>
#include <set>

#include "autodiff/tapes.h"

namespace tw::autodiff {

struct Request {
  std::map<TensorId, TensorId> seeds;      ///< For some of the primal's memory, the parameter that has its gradient.
  std::map<TensorId, TensorId> gradients;  ///< For some of its parameters, the result that gets theirs.
  /// Whether what is recomputed keeps its own gradient rules, as a second derivative needs.
  bool is_differentiable = false;
  /// The first result of each loop that is run only to record its tapes.
  std::set<TensorId> only_taped;
};

struct Reversed {
  Program program;
  std::map<const Op*, TapeUse> tapes;  ///< For each of the primal's loops that needs any.
};

/// Each region is reversed by computing its values again, and then going through its ops backwards. So only the state
/// that one iteration passes to the next is ever recorded, and whatever no gradient needs is then removed.
/// Needs: a tensor graph that writes no parameter, with no conditional loop, and whose combiners are sums.
Reversed reverse(const Program& primal, const Request& request);

}  // namespace tw::autodiff
