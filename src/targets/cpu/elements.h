#pragma once

#include <set>
#include <string>

#include "ir/names.h"
#include "targets/common/loop_nest.h"
#include "targets/common/source_writer.h"
#include "targets/cpu/lookups.h"

namespace tw::cpu {

/// What a kernel needs besides its own text.
struct Needs {
  std::set<std::string> headers;
  std::set<std::string> support;
};

/// Spells the ops of one block as tilelib calls on vectors. They expect `lanes` to be in scope where they vary.
class Elements {
 public:
  Elements(const Program& program, const Op& block, const LoopNest& nest, Names& names, Needs& needs);

  /// Whether the op has to run for each vector of a row, and not just once for the row.
  [[nodiscard]] bool varies(const Op& op) const;

  [[nodiscard]] bool has_lookups() const { return !lookups_.empty(); }

  /// For an op with a result. One inside a lookup is defined only with the last of those.
  void define(const Op& op, SourceWriter& out);
  /// Stores a vector where a Store or a reduction says. `exact` promises that the memory's dtype holds it.
  std::string store(const Op& op, const std::string& value, bool exact = false);
  std::string pointer(const Op& op);
  [[nodiscard]] Sym indirect_stride(const Op& op, std::size_t index) const;

 private:
  void assign(const Op& op, SourceWriter& out);
  std::string expression(const Op& op);
  std::string elementwise(const Op& op);
  std::string load(const Op& op);
  std::optional<std::string> shuffled_load(const Op& op);
  std::string lane_positions(const Sym& position, DType dtype);
  [[nodiscard]] std::optional<Sym> masked_position(const Op& op) const;
  [[nodiscard]] bool has_varying_index(const Op& op) const;
  std::string offsets(const Op& op);
  [[nodiscard]] bool is_scattered(const Op& op) const;
  [[nodiscard]] TensorId memory(const Op& op) const { return op.code == OpCode::Load ? op.inputs[0] : op.target; }

  const Program& program_;
  const Region& body_;
  const LoopNest& nest_;
  Names& names_;
  Needs& needs_;
  std::set<TensorId> varying_;
  std::vector<Lookup> lookups_;
};

/// A vector of what a reduction gives when there is nothing to reduce.
std::string identity_of(Combiner combiner, DType dtype);

}  // namespace tw::cpu
