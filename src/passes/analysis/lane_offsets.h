// How a position changes across the lanes of a vector. A vector has 4, 8 or 16 lanes, and starts where its index is a
// multiple of that, so quotients such as `k / 2` and `k / 32` are the same pattern in every vector.
#pragma once

#include <array>
#include <optional>

#include "ir/sym.h"

namespace tw {

constexpr int kMostLanes = 16;
constexpr std::array<int, 3> kLaneCounts{4, 8, kMostLanes};

/// How far each lane's position is from that of the first.
using LaneOffsets = std::array<std::int64_t, kMostLanes>;

/// If they are constants.
std::optional<LaneOffsets> lane_offsets(const Sym& position, const Sym& index);

/// How a position moves from one lane to the next, if it moves evenly. The scale of a group of 32 does not move.
std::optional<Sym> slope_in_vector(const Sym& position, const Sym& index);

/// Whether each lane's position is that of the lane before, or the next one, as a quotient by any number is.
bool creeps(const Sym& position, const Sym& index);

/// Whether a load from these positions is that of a short run, and a shuffle.
bool is_shuffled(const Sym& position, const Sym& index);

/// Whether that follows from the value's form.
bool is_multiple(const Sym& value, const Sym& divisor);

}  // namespace tw
