// A chain of ops that varies along a row only with a code of four bits has 16 results, which fit one register. Decoding
// a weight, scaling it and rounding it is then one shuffle.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/program.h"

namespace tw::cpu {

struct Lookup {
  TensorId code;                 ///< Only its low four bits matter.
  std::vector<const Op*> chain;  ///< In order. Other ops use only the result of the last.
  int cost = 0;
  /// A narrower float that the result is only ever stored as, so that the table can hold it rounded.
  std::optional<DType> stored_as;
};

std::vector<Lookup> find_lookups(const Program& program, const Region& body,
                                 const std::function<bool(TensorId)>& varies);

}  // namespace tw::cpu
