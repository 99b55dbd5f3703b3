#include "passes/analysis/materialisation.h"

#include <algorithm>
#include <bit>
#include <map>

#include "passes/analysis/addressing.h"
#include "passes/analysis/dependence.h"
#include "support/text.h"

namespace tw {
namespace {

/// A value that costs no more than this is computed twice sooner than stored and loaded.
constexpr int kCheap = 4;
/// Limits on what one block inlines. They bound its size, the depth of recursion, and the size of composed indices.
constexpr int kLongestChain = 96;
constexpr int kMostReshapes = 2;
constexpr std::size_t kMostLoads = 48;
constexpr int kMostWritesChecked = 16;

bool reduces(OpCode code) {
  return code == OpCode::Reduce || code == OpCode::Scan || code == OpCode::Sort || code == OpCode::Matmul ||
         code == OpCode::PackedMatmul;
}

bool is_affine(std::span<const Sym> index, std::size_t rank) {
  return std::ranges::all_of(identity_index(rank), [&](const Sym& axis) {
    return std::ranges::all_of(index, [&](const Sym& value) { return slope(value, axis).has_value(); });
  });
}

class Materialiser {
 public:
  explicit Materialiser(Program& program)
      : program_(program), values_(program.tensors.size()), stored_(program.tensors.size()) {
    list(program.body, -1);
  }

  std::vector<bool> decide() {
    for (const Step& step : steps_) price(*step.op);
    for (int position = static_cast<int>(steps_.size()); position-- > 0;) store_what_is_shared(position);
    for (int position = 0; position < std::ssize(steps_); ++position) store_what_could_go_stale(position);
    return stored_;
  }

 private:
  static constexpr int kNobody = -1;
  static constexpr int kMany = -2;

  struct Step {
    const Op* op;
    int parent;
    int end;  ///< The position after everything that it contains.
  };

  struct Facts {
    int position = -1;  ///< Of its definition; -1 for memory.
    int cost = 0;
    int reader = kNobody;  ///< The op through whose indices its elements are asked for.
    int chain = 0;
    int reshapes = 0;
    std::vector<int> loads;  ///< The positions of the loads that run wherever it is computed.
  };

  void list(const Region& region, int parent) {
    for (const Op& op : region) {
      const auto position = static_cast<int>(steps_.size());
      steps_.push_back({&op, parent, 0});
      if (op.result != TensorId::None && op.code != OpCode::Declare) values_[number(op.result)].position = position;
      if (op.target != TensorId::None) writes_[memory_of(program_, op.target)].push_back(position);
      for (const Region& inner : op.regions) list(inner, position);
      steps_[position].end = static_cast<int>(steps_.size());
    }
  }

  [[nodiscard]] std::vector<TensorId> value_inputs(const Op& op) const {
    std::vector<TensorId> inputs;
    for (const TensorId input : op.inputs) {
      if (values_[number(input)].position >= 0 && std::ranges::count(inputs, input) == 0) inputs.push_back(input);
    }
    return inputs;
  }

  void price(const Op& op) {
    constexpr int kCostly = 1000;
    if (op.result == TensorId::None) return;
    stored_[number(op.result)] = reduces(op.code);
    int cost = info(op.code).cost;
    if (!reduces(op.code)) {
      for (const TensorId input : value_inputs(op)) cost += values_[number(input)].cost;
    }
    // Positions that a mask compares are worked out once for a row, or stored if they are costly.
    if (op.code == OpCode::Remap && repeating_axes(op) != 0 && !is_float(program_[op.result].dtype))
      cost = std::min(cost, 1);
    values_[number(op.result)].cost = std::min(cost, kCostly);
  }

  /// The op's own readers are all known by now, since they come later.
  void store_what_is_shared(int position) {
    const Op& op = *steps_[position].op;
    int reader = position;
    if (op.result != TensorId::None && op.code != OpCode::Declare) {
      const Facts& facts = values_[number(op.result)];
      const bool only_moves = op.code == OpCode::Remap || op.code == OpCode::Copy;
      if (facts.reader == kMany && facts.cost > kCheap && !only_moves) {
        store(op.result, "its elements are used more than once, and cost too much to compute again");
      }
      if (!stored_[number(op.result)] && (op.code != OpCode::Remap || facts.reader == kMany)) reader = facts.reader;
      if (op.code == OpCode::Remap && repeating_axes(op) != 0 && !only_adds_rows(op, facts.reader)) reader = kMany;
      if (op.code == OpCode::Remap && overlaps(op)) reader = kMany;
    }
    for (const TensorId input : value_inputs(op)) {
      Facts& facts = values_[number(input)];
      const bool alone =
          (facts.reader == kNobody || facts.reader == reader) && !is_in_a_deeper_loop(position, facts.position);
      facts.reader = alone ? reader : kMany;
    }
    if (op.code == OpCode::PackedMatmul) {
      for (const TensorId input : op.inputs) store_source(input, op);
    }
    if (op.code == OpCode::Matmul && !streams_right_operand(program_, op)) store_source(op.inputs[1], op);
    if (op.code == OpCode::Matmul || op.code == OpCode::Sort || op.code == OpCode::Gather ||
        op.code == OpCode::ReadScalar) {
      store_source(op.inputs[0], op);
    }
  }

  /// Whether it broadcasts a matmul's right operand along the last batch dim, which makes one matmul of more rows.
  [[nodiscard]] bool only_adds_rows(const Op& remap, int reader) const {
    if (reader < 0) return false;
    const Op& matmul = *steps_[reader].op;
    return matmul.code == OpCode::Matmul && matmul.inputs[1] == remap.result && matmul.inputs[0] != remap.result &&
           repeating_axes(remap) << 3U == 1U << program_[remap.result].shape.size();
  }

  [[nodiscard]] unsigned repeating_axes(const Op& remap) const {
    unsigned repeating = 0;
    unsigned mentioned = 0;
    for (const Sym& index : remap.as<Mapping>().index) mentioned |= index.axes();
    const Shape& shape = program_[remap.result].shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (((mentioned >> axis) & 1U) == 0 && !provably_le(shape[axis], 1)) repeating |= 1U << axis;
    }
    return repeating;
  }

  /// Whether it reads its input's elements several times along axes that do move it, as sliding windows do.
  [[nodiscard]] bool overlaps(const Op& remap) const {
    const auto typical_size = [&](TensorId tensor) { return typical_value(product(program_[tensor].shape)); };
    const auto slides = [](const Sym& index) { return std::popcount(index.axes()) > 1; };
    return repeating_axes(remap) == 0 && std::ranges::any_of(remap.as<Mapping>().index, slides) &&
           typical_size(remap.result) / 2 >= typical_size(remap.inputs[0]);
  }

  /// Makes a value a view of memory.
  void store_source(TensorId value, const Op& reader) {
    while (values_[number(value)].position >= 0 && !stored_[number(value)]) {
      const Op& op = *steps_[values_[number(value)].position].op;
      if (op.code == OpCode::Load) return;
      if (op.code == OpCode::Remap || op.code == OpCode::Copy) {
        value = op.inputs[0];
      } else {
        store(value, cat("a ", info(reader.code).name, " reads it from memory"));
      }
    }
  }

  /// A use in a loop that the definition is outside may come after any write in that loop.
  [[nodiscard]] int horizon(int use, int definition) const {
    int last = use;
    for (int outer = steps_[use].parent; outer > definition; outer = steps_[outer].parent) {
      if (steps_[outer].op->code == OpCode::For) last = steps_[outer].end;
    }
    return last;
  }
  [[nodiscard]] bool is_in_a_deeper_loop(int use, int definition) const { return horizon(use, definition) != use; }

  void store_what_could_go_stale(int position) {
    const Op& op = *steps_[position].op;
    Facts merged;
    for (const TensorId input : value_inputs(op)) {
      const Facts& facts = values_[number(input)];
      if (stored_[number(input)]) continue;
      const int last = horizon(position, facts.position);
      if (std::ranges::any_of(facts.loads, [&](int load) { return is_overwritten(load, facts.position, last); })) {
        store(input, "what it reads may be overwritten before it is used");
        continue;
      }
      merged.chain = std::max(merged.chain, facts.chain);
      merged.reshapes = std::max(merged.reshapes, facts.reshapes);
      for (const int load : facts.loads) {
        if (std::ranges::count(merged.loads, load) == 0) merged.loads.push_back(load);
      }
    }
    if (op.result == TensorId::None || op.code == OpCode::Declare) return;
    if (op.code == OpCode::Load) merged.loads.push_back(position);
    if (op.code == OpCode::Remap && !is_affine(op.as<Mapping>().index, program_[op.result].shape.size()))
      ++merged.reshapes;
    Facts& facts = values_[number(op.result)];
    facts.chain = merged.chain + 1;
    facts.reshapes = merged.reshapes;
    facts.loads = std::move(merged.loads);
    if (facts.chain > kLongestChain || facts.reshapes > kMostReshapes || facts.loads.size() > kMostLoads) {
      store(op.result, "the fused expression would grow too large");
    }
  }

  void store(TensorId value, const std::string& reason) {
    if (stored_[number(value)]) return;
    stored_[number(value)] = true;
    const std::string& name = program_[value].name;
    program_.remarks.push_back(
        {steps_[values_[number(value)].position].op->where,
         cat("not fused: ", name.empty() ? "a value" : cat('\'', name, '\''), " is stored, because ", reason)});
  }

  bool is_overwritten(int load, int after, int before) {
    const Op& op = *steps_[load].op;
    const std::vector<int>& writes = writes_[memory_of(program_, op.inputs[0])];
    const auto first = std::ranges::upper_bound(writes, after);
    const auto last = std::lower_bound(first, writes.end(), before);
    return last - first > kMostWritesChecked || std::any_of(first, last, [&](int write) {
             return conflict(program_, footprints(program_, op), footprints(program_, *steps_[write].op));
           });
  }

  Program& program_;
  std::vector<Step> steps_;
  std::vector<Facts> values_;
  std::vector<bool> stored_;
  std::map<MemoryId, std::vector<int>> writes_;
};

}  // namespace

bool streams_right_operand(const Program& program, const Op& matmul) {
  const Shape& shape = program[matmul.inputs[1]].shape;
  const std::optional<std::int64_t> most = bounds(shape.back() * shape[shape.size() - 2]).high;
  return !most || *most > kMostStoredOperand;
}

std::vector<bool> values_to_materialise(Program& program) { return Materialiser(program).decide(); }

}  // namespace tw
