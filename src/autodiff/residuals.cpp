#include "autodiff/residuals.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "abi.h"
#include "autodiff/emitter.h"
#include "autodiff/index_maps.h"
#include "ir/walk.h"
#include "passes/tensor/drop_gradient_rules.h"

namespace tw::autodiff {
namespace {

using enum OpCode;

/// Below this K, a matmul takes no longer than writing its result and reading it back.
constexpr std::int64_t kLeastCostlyK = 32;

double at_large_sizes(const Shape& shape) {
  double elements = 1;
  for (const Sym& size : shape) elements *= static_cast<double>(evaluate(size, [](SymbolId) { return 1 << 10; }));
  return elements;
}

class Finder {
 public:
  explicit Finder(const Program& program)
      : program_(program), varies_(defined_in(program.body)), uses_(count_uses(program)) {
    for (const Parameter& parameter : program.parameters) {
      if (parameter.kind != Parameter::Kind::Integer)
        argument_elements_ += at_large_sizes(program[parameter.tensor].shape);
    }
    visit(program.body);
  }

  std::vector<Residual> take() { return std::move(found_); }

 private:
  void visit(const Region& region) {
    for (const Op& op : region) {
      if ((op.code == Matmul || op.code == PackedMatmul) && trips_.empty() &&
          !provably_le(program_[op.inputs[0]].shape.back(), kLeastCostlyK - 1)) {
        const TensorId value = last_linear_use(region, op.result);
        add(value, value);
      }
      if (op.code == If && !is_gradient_rule(op) && follows_from_arguments(op.as<Formula>().value)) {
        for (const Region& side : op.regions) visit(side);
      }
      if (op.code == For) visit_loop(op);
    }
  }

  void visit_loop(const Op& op) {
    for (const TensorId result : op.results) add(result, op.results[0]);
    const Loop& loop = op.as<Loop>();
    const std::optional<Sym> most = greatest_value(loop.trips, varies_);
    if (!op.results.empty() || loop.conditional || !most) return;
    indices_.insert(loop.index);
    trips_.push_back(max(*most, 0));
    visit(op.regions[0]);
    trips_.pop_back();
  }

  /// A branch on data that is computed again might go the other way, to a residual that was never stored.
  [[nodiscard]] bool follows_from_arguments(const Sym& value) const {
    bool follows = true;
    for_each_symbol(value, [&](const Sym& symbol) { follows &= !varies_(symbol) || indices_.contains(symbol); });
    return follows;
  }

  /// A bias, a second matmul or a rounding is saved along with a matmul's result, since no gradient needs their inputs.
  [[nodiscard]] TensorId last_linear_use(const Region& region, TensorId value) const {
    for (const Op& op : region) {
      if (uses_[number(value)] != 1) break;
      if (std::ranges::count(op.inputs, value) == 0) continue;
      const DType dtype = op.result != TensorId::None ? program_[op.result].dtype : DType::Bool;
      const bool narrows = op.code == Cast && is_float(dtype) && info(dtype).bytes < info(program_[value].dtype).bytes;
      if (op.code != Add && op.code != Sub && !narrows) break;
      value = op.result;
    }
    return value;
  }

  void add(TensorId value, TensorId group) {
    Residual residual{value, program_[value], group};
    for (Sym& size : residual.like.shape) {
      const std::optional<Sym> most = greatest_value(size, varies_);
      if (!most) return;
      size = max(*most, 0);
    }
    Shape& shape = residual.like.shape;
    shape.insert(shape.begin(), trips_.begin(), trips_.end());
    residual.like.name = residual.like.name.empty() ? "saved" : "saved_" + residual.like.name;
    // Integers are not saved: the backward takes their ranges on trust, and a caller might change them.
    if (is_float(residual.like.dtype) && shape.size() <= tl::kMaxRank &&
        (trips_.empty() || at_large_sizes(shape) <= argument_elements_) &&
        std::ranges::count(found_, value, &Residual::value) == 0) {
      found_.push_back(std::move(residual));
    }
  }

  const Program& program_;
  SymbolFilter varies_;
  std::vector<int> uses_;
  double argument_elements_ = 0;
  Shape trips_;
  std::set<Sym> indices_;
  std::vector<Residual> found_;
};

/// Of the value that an op has just defined. It may give the op another tensor in its place.
using Visit = std::function<void(Emitter& after, TensorId& value, TensorId memory, const Index& index)>;

void visit_residuals(Program& program, Region& region, const std::map<TensorId, TensorId>& memories, Index& loops,
                     const Visit& visit) {
  Region out;
  for (Op& op : region) {
    if (op.code == For) loops.push_back(op.as<Loop>().index);
    for (Region& inner : op.regions) visit_residuals(program, inner, memories, loops, visit);
    if (op.code == For) loops.pop_back();
    Region after;
    Emitter emitter(program, after, op.where);
    for (TensorId& value : op.results.empty() ? std::span(&op.result, 1) : std::span(op.results)) {
      const auto memory = memories.find(value);
      // Or else a loop around it has been simplified away since it was found, and it is computed again.
      if (memory == memories.end() ||
          program[memory->second].shape.size() != loops.size() + program[value].shape.size())
        continue;
      Index index = identity_index(program[value].shape.size());
      index.insert(index.begin(), loops.begin(), loops.end());
      visit(emitter, value, memory->second, index);
    }
    out.push_back(std::move(op));
    std::ranges::move(after, std::back_inserter(out));
  }
  region = std::move(out);
}

void visit_residuals(Program& program, const std::vector<Residual>& residuals, const std::vector<TensorId>& memories,
                     const Visit& visit) {
  std::map<TensorId, TensorId> by_value;
  for (std::size_t each = 0; each < residuals.size(); ++each) {
    if (residuals[each].output < 0) by_value[residuals[each].value] = memories[each];
  }
  Index loops;
  visit_residuals(program, program.body, by_value, loops, visit);
}

}  // namespace

std::vector<Residual> find_residuals(const Program& program) { return Finder(program).take(); }

void save_residuals(Program& program, const std::vector<Residual>& residuals, const std::vector<TensorId>& memories) {
  visit_residuals(program, residuals, memories,
                  [](Emitter& after, TensorId& value, TensorId memory, const Index& index) {
                    after.store(memory, value, {.index = index});
                  });
}

void load_residuals(Program& program, const std::vector<Residual>& residuals, const std::vector<TensorId>& memories) {
  visit_residuals(program, residuals, memories,
                  [&](Emitter& after, TensorId& value, TensorId memory, const Index& index) {
                    const TensorId used = std::exchange(value, program.add(program[value]));
                    after.detach(after.load(memory, index, after.shape(used)), value);
                    after.out().back().result = used;
                  });
}

}  // namespace tw::autodiff
