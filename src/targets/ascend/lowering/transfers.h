// Loads and stores between global memory and UB.
#pragma once

#include "targets/ascend/lowering/context.h"

namespace tw::ascend {

/// Where each element of the tile is in a tensor.
struct Place {
  TensorId tensor;
  Sym offset;
  /// The index behind the offset, if it still tells elements apart. It only helps to show that rows do not overlap.
  std::vector<Sym> index;
  std::vector<std::pair<Value, Sym>> indirect;  ///< Each index, times its stride, is added to the offset.
};

/// A read by the scalar unit, as an expression of the tensor's code type. `offset` is C++.
std::string scalar_read(Context& context, Statement& statement, TensorId tensor, const std::string& offset);

class Transfers {
 public:
  Transfers(Context& context, TileMath& math, bool caches_tiles)
      : context_(context), out_(context.out), math_(math), caches_tiles_(caches_tiles) {}

  Value load(Place place);
  /// The value has the tensor's dtype. An indirect store keeps the order of its elements.
  void store(Place place, const Value& value, Span present);

 private:
  /// How the rows and columns of a value's tile lie in memory.
  struct Route {
    Span span;
    int along;                 ///< The axis of the tile's columns.
    std::optional<Sym> step;   ///< Along that, if it is even.
    std::optional<Sym> pitch;  ///< From row to row, if it is even. A single row has 0.
    bool is_ordered = false;   ///< Rows may collide.
  };

  Route find_route(Place& place, Span span);
  [[nodiscard]] std::optional<Window> window_of(const Place& place, const Route& route, const Tile& tile) const;
  std::string offset_text(Statement& statement, const Place& place, const Sym& offset);
  void touch(Statement& statement, TensorId tensor, bool stores);

  bool move(const Place& place, const Route& route, const Tile& tile, bool stores);
  void move_runs(const Place& place, const Route& route, const Tile& tile, bool stores);
  void move_transposed(const Place& place, const Sym& first, const Sym& step, const Tile& tile, bool stores);
  void load_every_nth(const Place& place, Route route, const Tile& tile);
  void scatter(const Place& place, const Value& value);

  Context& context_;
  Assembler& out_;
  TileMath& math_;
  bool caches_tiles_;
};

}  // namespace tw::ascend
