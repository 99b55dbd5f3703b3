#include "builder/usage.h"

#include <set>

#include "support/text.h"

namespace tw {
namespace {

struct Usage {
  const Op* first_read = nullptr;  ///< By the user.
  const Op* last_write = nullptr;
  std::size_t loop_depth = 0;  ///< Where it is made.
  int read_at = -1;            ///< The last read of any kind.
  int seen_from = 0;           ///< The earliest op that can see the last write; in a loop, it comes before it.
};

class UsageWalker {
 public:
  explicit UsageWalker(BuilderState& state) : state_(state), usage_(state.tensors.size()) { visit(state.program.body); }

  const Usage& operator[](TensorId tensor) const { return usage_[static_cast<std::size_t>(tensor)]; }

 private:
  Usage& at(TensorId tensor) { return usage_[static_cast<std::size_t>(tensor)]; }

  bool fills_slot(const Op& op) {
    const TensorId filled = op.target != TensorId::None ? op.target : op.result;
    return filled != TensorId::None && state_.facts(filled).role == Role::Slot;
  }

  void visit(const Region& region) {
    for (const Op& op : region) {
      const int now = ++clock_;
      if (op.code != OpCode::ValidShape) note_reads(op, now);
      if (op.result != TensorId::None) at(op.result).loop_depth = loop_starts_.size();
      if (op.target != TensorId::None) {
        Usage& usage = at(op.target);
        usage.last_write = &op;
        usage.seen_from = usage.loop_depth < loop_starts_.size() ? loop_starts_[usage.loop_depth] : now + 1;
      }
      if (op.code == OpCode::For) loop_starts_.push_back(now);
      for (const Region& inner : op.regions) visit(inner);
      if (op.code == OpCode::For) loop_starts_.pop_back();
    }
  }

  void note_reads(const Op& op, int now) {
    for (const TensorId input : op.inputs) {
      Usage& usage = at(input);
      usage.read_at = now;
      if (usage.first_read == nullptr && !fills_slot(op)) usage.first_read = &op;
    }
  }

  BuilderState& state_;
  std::vector<Usage> usage_;
  std::vector<int> loop_starts_;
  int clock_ = 0;
};

void check_rebindings(BuilderState& state, const UsageWalker& usage) {
  const auto unused = [&](TensorId tensor) { return usage[tensor].read_at < 0 && usage[tensor].last_write == nullptr; };
  // A line may be recorded several times, as when a loop is peeled, and one use is enough.
  std::set<const SourceLine*> useful;
  for (const Rebinding& rebinding : state.rebindings) {
    if (rebinding.value && !unused(state.handle(root_of(state, *rebinding.value)).variable.tensor)) {
      useful.insert(rebinding.where.get());
    }
  }
  for (const auto& [name, argument, value, where] : state.rebindings) {
    if (!unused(argument) || useful.contains(where.get())) continue;
    throw Error(ErrorKind::Value,
                cat('`', name, " = ...` only rebinds the name, and leaves the argument untouched. To store into it, ",
                    "write `", name, "[:] = ...`"),
                where);
  }
}

}  // namespace

void check_usage(BuilderState& state) {
  const UsageWalker walker(state);
  check_rebindings(state, walker);
  for (std::size_t number = 0; number < state.tensors.size(); ++number) {
    const auto tensor = static_cast<TensorId>(number);
    const Usage& usage = walker[tensor];
    const TensorFacts& facts = state.facts(tensor);
    if (facts.has_propagated_write) continue;
    if (facts.role == Role::Declared && usage.first_read != nullptr && usage.last_write == nullptr) {
      throw Error(ErrorKind::Value,
                  "this line reads a tensor that is declared but that nothing writes. Write it first, with `t[:] = "
                  "...`, or make it with pypto.zeros",
                  usage.first_read->where);
    }
    if (facts.role == Role::View && usage.last_write != nullptr && usage.read_at < usage.seen_from) {
      throw Error(ErrorKind::Value,
                  "this line writes to a slice or view that is never read afterwards. A slice is a copy, so its source "
                  "does not change: write to the source itself, as in `t[a:b] = ...`",
                  usage.last_write->where);
    }
  }
}

}  // namespace tw
