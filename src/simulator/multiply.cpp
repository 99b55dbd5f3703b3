// The cube unit.
#include <algorithm>

#include "simulator/execute.h"

namespace tl::sim {
namespace {

/// A fixed number of columns at a time, which any compiler vectorises.
constexpr std::int64_t kStrip = 16;

template <class T, class Sum>
void multiply_as(Buffers& buffers, const Instruction& instruction) {
  const TileView& left = *instruction.sources[0];
  const TileView& right = *instruction.sources[1];
  const std::int64_t rows = left.valid_rows;
  const std::int64_t k = left.valid_columns;
  const std::int64_t columns = right.valid_columns;
  const std::int64_t width = (columns + kStrip - 1) / kStrip * kStrip;
  const auto read = [&](const TileView& tile) {
    const std::vector<T> values = buffers.read<T>(tile);
    return std::vector<Sum>(values.begin(), values.end());
  };
  const std::vector<Sum> a = read(left);
  const std::vector<Sum> b = read(corner(right, k, width));
  std::vector<T> results(rows * columns);
  if (const TileView* start = instruction.sources[2]) {
    const std::vector<T> given = buffers.read<T>(corner(*start, start->space == TileType::Bias ? 1 : rows, columns));
    for (std::size_t at = 0; at < results.size(); at += given.size()) std::ranges::copy(given, results.data() + at);
  }
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t first = 0; first < columns; first += kStrip) {
      Sum sums[kStrip] = {};
      for (std::int64_t step = 0; step < k; ++step) {
        const Sum factor = a[row * k + step];
        const Sum* const line = b.data() + step * width + first;
#pragma GCC unroll 16
        for (std::int64_t lane = 0; lane < kStrip; ++lane) sums[lane] += factor * line[lane];
      }
      for (std::int64_t lane = 0; lane < std::min(kStrip, columns - first); ++lane) {
        results[row * columns + first + lane] += sums[lane];
      }
    }
  }
  buffers.write(corner(*instruction.destination, rows, columns), results);
}

}  // namespace

void multiply(Buffers& buffers, const Instruction& instruction) {
  if (instruction.destination->type == Type::F32) {
    multiply_as<float, float>(buffers, instruction);
  } else {
    multiply_as<std::int64_t, std::int32_t>(buffers, instruction);
  }
}

}  // namespace tl::sim
