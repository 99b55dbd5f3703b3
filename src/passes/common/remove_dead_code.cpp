#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/walk.h"
#include "passes/passes.h"

namespace tw {
namespace {

class Liveness {
 public:
  explicit Liveness(const Program& program) : program_(program), makers_(program.tensors.size()) {
    index(program.body, nullptr);
    for (const Parameter& parameter : program.parameters) {
      if (parameter.kind != Parameter::Kind::Integer) need(parameter.tensor);
    }
    while (!pending_.empty()) {
      const Op* op = pending_.back();
      pending_.pop_back();
      if (op != nullptr && live_.insert(op).second) need_operands(*op);
    }
  }

  void sweep(Region& region) const {
    Region kept;
    for (Op& op : region) {
      if (!live_.contains(&op)) continue;
      for (Region& inner : op.regions) sweep(inner);
      kept.push_back(std::move(op));
    }
    region = std::move(kept);
  }

 private:
  void index(const Region& region, const Op* parent) {
    for (const Op& op : region) {
      parents_[&op] = parent;
      for (const TensorId tensor : {op.result, op.target}) {
        if (tensor != TensorId::None) makers_[number(tensor)].push_back(&op);
      }
      for (const Sym& symbol : defined_symbols(op)) definers_[symbol.id()] = &op;
      if (info(op.code).group == OpGroup::Effect) pending_.push_back(&op);
      for (const Region& inner : op.regions) index(inner, &op);
    }
  }

  void need(TensorId tensor) {
    std::vector<const Op*>& makers = makers_[number(tensor)];
    pending_.insert(pending_.end(), makers.begin(), makers.end());
    makers.clear();
  }

  void need_operands(const Op& op) {
    const auto need_symbols = [&](const Sym& value) {
      for_each_symbol(value, [&](const Sym& symbol) { pending_.push_back(definers_[symbol.id()]); });
    };
    pending_.push_back(parents_[&op]);
    for (const TensorId input : op.inputs) need(input);
    for_each_expression(op, need_symbols);
    if (op.result != TensorId::None) std::ranges::for_each(program_[op.result].shape, need_symbols);
  }

  const Program& program_;
  std::vector<std::vector<const Op*>> makers_;  ///< The ops that define or write each tensor.
  std::unordered_map<SymbolId, const Op*> definers_;
  std::unordered_map<const Op*, const Op*> parents_;
  std::vector<const Op*> pending_;
  std::unordered_set<const Op*> live_;
};

}  // namespace

void remove_dead_code(Program& program) { Liveness(program).sweep(program.body); }

}  // namespace tw
