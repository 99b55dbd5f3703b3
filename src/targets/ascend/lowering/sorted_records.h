// Sorting on the vector unit, which orders records of an FP32 key and a position, greatest key first.
#pragma once

#include "targets/ascend/lowering/tile_math.h"

namespace tw::ascend {

/// Turns the elements of a sort into keys: FP32 values in the wanted order, and above -infinity, which is for padding.
/// Where that makes unlike elements equal, it finds out.
class SortKeys {
 public:
  SortKeys(Assembler& out, DType dtype, bool is_descending);

  static bool exist_for(DType dtype);

  Value make(TileMath& math, const Value& elements, Span span);
  /// Runs `body` if the keys made so far may not tell the elements apart.
  void if_inexact(const Assembler::Body& body);

 private:
  Assembler& out_;
  DType dtype_;
  bool is_descending_;
  const TileShape one_;
  /// The greatest magnitude of a finite element, and 1 if there is any other. Only where they matter.
  std::optional<Value> largest_, has_special_;
};

/// One row of them.
struct Records {
  static Records make(Assembler& out, const TileDim& count);

  /// Sorts each row of keys, whose pitch is 32 times a power of 4. The rows follow each other.
  static Records sort(Assembler& out, const Tile& keys, const Tile& positions);

  [[nodiscard]] Records first(std::int64_t count) const;
  /// Leaves the greatest of both. Of equal keys, its own come first.
  void merge(Assembler& out, const Records& later) const;
  /// A new row of INT32.
  [[nodiscard]] Tile positions(Assembler& out) const;

  Tile words;  ///< Two for each.
};

}  // namespace tw::ascend
