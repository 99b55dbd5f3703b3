#include "autodiff/views.h"

#include <algorithm>
#include <bit>
#include <map>

#include "autodiff/index_maps.h"
#include "autodiff/memory_use.h"
#include "passes/analysis/addressing.h"

namespace tw::autodiff {
namespace {

using enum OpCode;

class Composer {
 public:
  explicit Composer(Program& program) : program_(program) {}

  void visit(Region& region) {
    for (Op& op : region) {
      if (op.code == For) for_each_outer_access(op, [&](const Op& access, TensorId) { note_store(access); });
      for (Region& inner : op.regions) visit(inner);
      note_store(op);
      if (op.code == Empty) op = {.code = Constant, .result = op.result, .attributes = Literal{}, .where = op.where};
      if (op.code == Insert) simplify_insert(op);
      if (op.code == Remap) compose_remap(op, region);
      if (op.code == Gather) compose_gather(op);
      if (op.code == Remap) views_[op.result] = {op.inputs[0], op.as<Mapping>().index, &region};
      if (op.code == Load && op.inputs.size() == 1) {
        views_[op.result] = {op.inputs[0], op.as<Access>().index, &region, true, versions_[op.inputs[0]]};
      }
    }
  }

 private:
  struct View {
    TensorId source;
    Index index;
    const Region* region;
    bool is_load = false;
    int version = 0;
  };

  void note_store(const Op& op) {
    if (op.code == Store) ++versions_[op.target];
  }

  /// Null unless its source still holds the same.
  const View* view_of(TensorId value) {
    const auto found = views_.find(value);
    if (found == views_.end() || versions_[found->second.source] != found->second.version) return nullptr;
    return &found->second;
  }

  void simplify_insert(Op& op) {
    const Tensor& value = program_[op.inputs[0]];
    const Tensor& result = program_[op.result];
    if (op.inputs.size() > 2 || op.as<Access>().combiner != Combiner::None ||
        !is_leading_corner(op.as<Access>().index, value.shape))
      return;
    if (value.dtype == result.dtype) corners_[op.result] = op.inputs[0];
    if (value.shape != result.shape || (value.dtype != result.dtype && !is_float(value.dtype))) return;
    op.inputs.resize(1);
    op.code = value.dtype == result.dtype ? Copy : Cast;
    op.attributes = op.code == Copy ? Attributes() : Conversion{};
  }

  void compose_remap(Op& op, const Region& region) {
    const Shape& shape = program_[op.result].shape;
    while (op.code == Remap) {
      Index& index = op.as<Mapping>().index;
      const auto corner = corners_.find(op.inputs[0]);
      if (corner != corners_.end() && stays_within(index, shape, program_[corner->second].shape)) {
        op.inputs[0] = corner->second;
        continue;
      }
      const View* view = view_of(op.inputs[0]);
      if (view == nullptr) return;
      const Transpose alone = transpose_of(index, shape, program_[op.inputs[0]].shape);
      Index composed = compose(view->index, index);
      // The gradient of a whole view is a view too, and is better summed with the others first.
      if ((alone.inverse && view->region == &region) ||
          (!alone.overlapping && transpose_of(composed, shape, program_[view->source].shape).overlapping)) {
        return;
      }
      op.inputs[0] = view->source;
      index = composed;
      if (!view->is_load) continue;
      op.code = Load;
      op.attributes = Access{.index = std::move(composed)};
    }
  }

  void compose_gather(Op& op) {
    while (op.code == Gather) {
      const View* view = view_of(op.inputs[0]);
      if (view == nullptr) return;
      auto& access = op.as<Access>();
      Access composed{.index = compose(view->index, access.index)};
      for (const int dim : access.indirect_dims) {
        const unsigned dims = dims_along(view->index, dim);
        const int moved = std::countr_zero(dims);
        if (!std::has_single_bit(dims) || slope(view->index[moved], Sym::axis(dim)) != Sym(1) ||
            composed.is_indirect(moved)) {
          return;
        }
        composed.indirect_dims.push_back(moved);
      }
      op.inputs[0] = view->source;
      access = std::move(composed);
      if (view->is_load) op.code = Load;
    }
  }

  Program& program_;
  std::map<TensorId, View> views_;
  std::map<TensorId, TensorId> corners_;  ///< What each Insert put in its leading corner.
  std::map<TensorId, int> versions_;
};

}  // namespace

void compose_views(Program& program) { Composer(program).visit(program.body); }

}  // namespace tw::autodiff
