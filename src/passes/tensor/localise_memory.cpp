#include "passes/tensor/localise_memory.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/common/editing.h"

namespace tw {
namespace {

using TensorSet = std::set<TensorId>;

class Localiser {
 public:
  explicit Localiser(Program& program) : program_(program) {}

  /// Walks the region backwards. `live` holds the local tensors whose contents may yet be read.
  void localise(Region& region, TensorSet& live) {
    Region reversed;
    for (auto op = region.rbegin(); op != region.rend(); ++op) {
      if (op->code == OpCode::Store && locals_.contains(op->target) && !live.contains(op->target)) continue;
      if (op->code == OpCode::For) {
        localise_loop(*op, live);
      } else if (op->code == OpCode::If) {
        TensorSet otherwise = live;
        localise(op->regions[0], live);
        localise(op->regions[1], otherwise);
        live.merge(otherwise);
      } else {
        step_back(*op, live);
      }
      reversed.push_back(std::move(*op));
    }
    region.assign(std::make_move_iterator(reversed.rbegin()), std::make_move_iterator(reversed.rend()));
  }

  void note_locals() {
    walk(program_.body, [&](const Op& op) {
      if (op.code == OpCode::Declare) locals_.insert(op.result);
    });
  }

 private:
  void step_back(const Op& op, TensorSet& live) const {
    if (op.code == OpCode::Declare) live.erase(op.result);
    if (op.code == OpCode::Store && covers_memory(program_, op)) live.erase(op.target);
    if (!op.inputs.empty() && locals_.contains(op.inputs[0])) live.insert(op.inputs[0]);
  }

  /// Adds what the region may read before overwriting it.
  void add_exposed_reads(const Region& region, TensorSet& live) const {
    for (auto op = region.rbegin(); op != region.rend(); ++op) {
      step_back(*op, live);
      TensorSet exposed;
      for (const Region& inner : op->regions) {
        TensorSet in_region = op->code == OpCode::If ? live : TensorSet();
        add_exposed_reads(inner, in_region);
        exposed.merge(in_region);
      }
      if (op->code == OpCode::If) live.clear();
      live.merge(exposed);
    }
  }

  void localise_loop(Op& loop, TensorSet& live) {
    Region& body = loop.regions[0];
    TensorSet exposed;
    add_exposed_reads(body, exposed);
    live.merge(exposed);
    TensorSet at_end = live;
    localise(body, at_end);

    // What is written here, and live neither across iterations nor afterwards, can be the iteration's own.
    TensorSet own;
    walk(body, [&](const Op& op) {
      if (locals_.contains(op.target) && !live.contains(op.target)) own.insert(op.target);
    });
    walk(body, [&](const Op& op) { own.erase(op.result); });
    Region declarations;
    Rebinder rebinder(program_);
    for (const TensorId shared : own) {
      const Tensor tensor = program_[shared];
      rebinder.replace(shared, declare(program_, declarations, tensor.dtype, tensor.shape, loop.where));
      program_[declarations.back().result].name = tensor.name;
    }
    if (own.empty()) return;
    walk_mutable(body, [&](Op& op) { rebinder.apply(op); });
    body.insert(body.begin(), declarations.begin(), declarations.end());
  }

  Program& program_;
  TensorSet locals_;
};

}  // namespace

void localise_memory(Program& program) {
  Localiser localiser(program);
  localiser.note_locals();
  TensorSet live;
  localiser.localise(program.body, live);
}

}  // namespace tw
