// What the lowering of a program for one kind of core shares among its parts.
#pragma once

#include "targets/ascend/graph/units.h"
#include "targets/ascend/lowering/tile_math.h"
#include "targets/common/sizes.h"

namespace tw::ascend {

/// How many elements the tiles of a block may have, once they have been found too large for UB.
struct TileBudget {
  static constexpr std::int64_t kLeast = 64;

  std::optional<std::int64_t> limit;
  /// What the latest lowering chose.
  std::int64_t rows = 1, columns = 1;
};
using TileBudgets = std::map<const Op*, TileBudget>;

/// The part of a tensor that a tile holds.
struct Window {
  TensorId tensor;
  Sym first, pitch, step;
  TileDim rows, columns;
};

/// The windows that are in UB, having just been loaded or stored. This is what fuses neighbouring blocks.
class TileCache {
 public:
  explicit TileCache(const Program& program) : program_(program) {}

  [[nodiscard]] std::optional<Value> find(const Window& window) const;
  void add(Window window, Value value) { entries_.push_back({std::move(window), std::move(value), depth_}); }
  void forget(TensorId tensor);
  void forget_all() { entries_.clear(); }

  /// Around code that runs only if an extent is not zero. A window of that extent outlives it, since it is not used
  /// when it is empty.
  void enter_guard() { ++depth_; }
  void leave_guard(const Sym& extent);

 private:
  struct Entry {
    Window window;
    Value value;
    int depth;
  };

  const Program& program_;
  std::vector<Entry> entries_;
  int depth_ = 0;
};

struct Context {
  const Program& program;
  const Work& work;
  const Sizes& sizes;
  const std::set<MemoryId>& written;
  TileBudgets& budgets;
  Assembler& out;
  TileCache cache;
  /// Stops the kernel with a message and its values. The statement has the tiles that those read.
  std::function<void(int message, const std::vector<std::string>& values, Statement statement)> fail;
  std::set<TensorId> own;  ///< The local tensors of which each core has a copy.

  /// Runs `body(start, side)` for each chunk of an extent that may be zero.
  void for_each_chunk(const Sym& extent, std::int64_t length, std::string_view hint, bool is_independent,
                      const std::function<void(const Sym&, const TileDim&)>& body);
};

void lower_vector_block(Context& context, const Op& block);
void lower_sort(Context& context, const Op& block);
void lower_matmul(Context& context, const Op& block);

}  // namespace tw::ascend
