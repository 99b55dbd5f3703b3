#include "autodiff/shrink_to_uses.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>

#include "autodiff/emitter.h"
#include "ir/walk.h"

namespace tw::autodiff {
namespace {

using enum OpCode;

class Shrinker {
 public:
  explicit Shrinker(Program& program) : program_(program) {}

  /// Backwards, so that all of a value's uses come before it.
  void visit(Region& region) {
    Region reversed;
    for (Op& op : region | std::views::reverse) {
      for (Region& inner : op.regions) visit(inner);
      for (const Sym& symbol : defined_symbols(op)) later_symbols_.insert(symbol.id());
      Region crops;
      if (const std::optional<Shape> corner = corner_of(op)) shrink(op, *corner, crops);
      note_reads(op);
      reversed.push_back(std::move(op));
      for (Op& crop : crops) note_reads(reversed.emplace_back(std::move(crop)));
    }
    region.assign(std::make_move_iterator(reversed.rbegin()), std::make_move_iterator(reversed.rend()));
  }

 private:
  void note_reads(const Op& op) {
    for (const TensorId input : op.inputs) {
      Shape corner = program_[input].shape;
      for (std::size_t dim = 0; op.code == Remap && dim < corner.size(); ++dim) {
        const Sym& position = op.as<Mapping>().index[dim];
        if (position.is_axis()) corner[dim] = program_[op.result].shape[position.id()];
      }
      Shape& read = read_.try_emplace(input, corner).first->second;
      for (std::size_t dim = 0; dim < corner.size(); ++dim) {
        if (read[dim] == corner[dim] || provably_le(corner[dim], read[dim])) continue;
        read[dim] = provably_le(read[dim], corner[dim]) ? corner[dim] : program_[input].shape[dim];
      }
    }
  }

  /// Nothing if the op stays as it is.
  [[nodiscard]] std::optional<Shape> corner_of(const Op& op) const {
    const bool can_shrink = info(op.code).group == OpGroup::Elementwise || op.code == Remap || op.code == Reduce ||
                            op.code == Matmul || (op.code == Load && op.inputs.size() == 1);
    const auto read = read_.find(op.result);
    if (!can_shrink || read == read_.end()) return std::nullopt;
    const Shape& whole = program_[op.result].shape;
    Shape corner = read->second;
    for (std::size_t dim = 0; dim < corner.size(); ++dim) {
      bool is_known = whole[dim] != 1 && corner[dim] != whole[dim];
      for_each_symbol(corner[dim], [&](const Sym& symbol) { is_known &= !later_symbols_.contains(symbol.id()); });
      // The checks that come before a use have yet to run.
      if (!is_known || !provably_le(0, corner[dim]) || !provably_le(corner[dim], whole[dim])) corner[dim] = whole[dim];
    }
    return corner != whole ? std::optional(corner) : std::nullopt;
  }

  void shrink(Op& op, const Shape& corner, Region& crops) {
    program_[op.result].shape = corner;
    if (op.code == Remap) op.as<Mapping>().valid = corner;
    if (op.code == Remap || op.code == Load) return;
    Emitter emitter(program_, crops, op.where);
    for (std::size_t position = 0; position < op.inputs.size(); ++position) {
      const Shape whole = emitter.shape(op.inputs[position]);
      Shape needed = corner;
      if (op.code == Matmul) needed[whole.size() - 1 - position] = whole[whole.size() - 1 - position];
      for (const int axis : op.code == Reduce ? op.as<Reduction>().axes : std::vector<int>())
        needed[axis] = whole[axis];
      op.inputs[position] = emitter.remap(op.inputs[position], identity_index(needed.size()), needed);
    }
  }

  Program& program_;
  std::unordered_map<TensorId, Shape> read_;
  std::set<SymbolId> later_symbols_;
};

}  // namespace

void shrink_to_uses(Program& program) { Shrinker(program).visit(program.body); }

}  // namespace tw::autodiff
