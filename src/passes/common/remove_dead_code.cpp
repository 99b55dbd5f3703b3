#include "passes/common/remove_dead_code.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/walk.h"
#include "passes/common/editing.h"

namespace tw {
namespace {

class Liveness {
 public:
  Liveness(const Program& program, bool is_recomputation)
      : program_(program),
        is_recomputation_(is_recomputation),
        makers_(program.tensors.size()),
        sources_(program.tensors.size()),
        is_needed_(program.tensors.size()) {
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

  void prune(Region& region) const {
    Region kept;
    for (Op& op : region) {
      if (!live_.contains(&op) && op.code != OpCode::Yield) continue;
      for (Region& inner : op.regions) prune(inner);
      for (std::size_t position = op.results.size(); position-- > 0;) {
        if (!is_needed_[number(op.results[position])]) drop_carried(op, position);
      }
      kept.push_back(std::move(op));
    }
    region = std::move(kept);
  }

 private:
  struct Local {
    const Op* scope = nullptr;
    std::vector<std::pair<std::size_t, const Op*>> stores;  ///< With their places in the program's order.
    std::size_t needed = 0;                                 ///< How many of them are.
  };

  void index(const Region& region, const Op* parent) {
    for (const Op& op : region) {
      parents_[&op] = parent;
      const std::size_t start = parents_.size();
      if (op.result != TensorId::None) makers_[number(op.result)].push_back(&op);
      if (op.code == OpCode::Declare && is_recomputation_) locals_[op.result].scope = parent;
      if (const auto local = locals_.find(op.target); local != locals_.end()) {
        local->second.stores.emplace_back(start, &op);
      } else if (op.target != TensorId::None) {
        makers_[number(op.target)].push_back(&op);
      }
      for (std::size_t position = 0; position < op.results.size(); ++position) index_carried(op, position);
      for (const Sym& symbol : defined_symbols(op)) definers_[symbol.id()] = &op;
      if (info(op.code).group == OpGroup::Effect) {
        (is_recomputation_ && parent != nullptr ? effects_[parent] : pending_).push_back(&op);
      }
      if (op.code == OpCode::Cotangent) makers_[number(op.inputs[0])].push_back(&op);
      for (const Region& inner : op.regions) index(inner, &op);
      if (is_recomputation_) ends_[&op] = parents_.size();
    }
  }

  /// A carried value needs only its own input and yields, so a cycle that nothing else uses is dead.
  void index_carried(const Op& op, std::size_t position) {
    const std::size_t result = number(op.results[position]);
    for (const Region& region : op.regions) {
      makers_[result].push_back(&region.back());
      sources_[result].push_back(region.back().inputs[position]);
    }
    if (op.code != OpCode::For) return;
    sources_[result].push_back(op.inputs[position]);
    sources_[number(op.arguments[position])].push_back(op.results[position]);
  }

  void need(TensorId first) {
    for (std::vector<TensorId> tensors{first}; !tensors.empty();) {
      const TensorId tensor = tensors.back();
      tensors.pop_back();
      if (is_needed_[number(tensor)]) continue;
      is_needed_[number(tensor)] = true;
      pending_.insert(pending_.end(), makers_[number(tensor)].begin(), makers_[number(tensor)].end());
      tensors.insert(tensors.end(), sources_[number(tensor)].begin(), sources_[number(tensor)].end());
      for (const Sym& dim : program_[tensor].shape) need_symbols(dim);
    }
  }

  void need_symbols(const Sym& value) {
    for_each_symbol(value, [&](const Sym& symbol) { pending_.push_back(definers_[symbol.id()]); });
  }

  /// Those before the reader, and those in any loop that it shares with them.
  void need_stores(const Op& reader, Local& local) {
    std::size_t horizon = ends_.at(&reader);
    for (const Op* outer = parents_[&reader]; outer != local.scope; outer = parents_[outer]) {
      if (outer->code == OpCode::For) horizon = ends_.at(outer);
    }
    for (; local.needed < local.stores.size() && local.stores[local.needed].first <= horizon; ++local.needed) {
      pending_.push_back(local.stores[local.needed].second);
    }
  }

  void need_operands(const Op& op) {
    pending_.push_back(parents_[&op]);
    if (const auto effects = effects_.find(&op); effects != effects_.end()) {
      pending_.insert(pending_.end(), effects->second.begin(), effects->second.end());
    }
    if (const auto local = op.inputs.empty() ? locals_.end() : locals_.find(op.inputs[0]); local != locals_.end()) {
      need_stores(op, local->second);
    }
    if (op.code == OpCode::For && op.as<Loop>().conditional) {
      pending_.push_back(&*std::ranges::find(op.regions[0], OpCode::Condition, &Op::code));
    }
    for_each_expression(op, [&](const Sym& value) { need_symbols(value); });
    if (op.code == OpCode::For || op.code == OpCode::Yield) return;
    for (const TensorId input : op.inputs) need(input);
  }

  const Program& program_;
  bool is_recomputation_;
  std::vector<std::vector<const Op*>> makers_;  ///< The ops that define or write each tensor.
  std::vector<std::vector<TensorId>> sources_;  ///< Of carried values.
  std::vector<bool> is_needed_;
  std::unordered_map<SymbolId, const Op*> definers_;
  std::unordered_map<const Op*, const Op*> parents_;
  std::unordered_map<TensorId, Local> locals_;
  std::unordered_map<const Op*, std::size_t> ends_;
  std::unordered_map<const Op*, std::vector<const Op*>> effects_;  ///< That live only if their parent does.
  std::vector<const Op*> pending_;
  std::unordered_set<const Op*> live_;
};

}  // namespace

void remove_dead_code(Program& program) { Liveness(program, false).prune(program.body); }

void remove_dead_recomputation(Program& program) { Liveness(program, true).prune(program.body); }

}  // namespace tw
