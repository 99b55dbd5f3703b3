// A position in each lane of a vector, as text.
#pragma once

#include <optional>
#include <string>

#include "ir/dtype.h"
#include "ir/names.h"
#include "passes/analysis/lane_offsets.h"

namespace tw::cpu {

/// As the arguments of a template.
std::string to_text(const LaneOffsets& offsets);

/// How far each lane's position is from the first's.
struct Distances {
  std::string vector;     ///< A Vec<i32>.
  std::int64_t most = 0;  ///< In either direction.
};

/// For sums and quotients of `index`, where the distances are small.
std::optional<Distances> distances_in_vector(const Sym& position, const Sym& index, Names& names);

/// The position in each lane of the vector that starts at `index`.
std::string positions_in_vector(const Sym& position, const Sym& index, DType dtype, Names& names);

}  // namespace tw::cpu
