#include "passes/tile/form_blocks.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/indirect_index.h"
#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/dependence.h"
#include "passes/analysis/materialisation.h"
#include "passes/common/editing.h"

namespace tw {
namespace {

bool is_followed(const TileHint& hint) {
  return !hint.lengths.empty() && hint.strength != TileHint::Strength::Suggested;
}

/// A block while it is being filled.
struct OpenBlock {
  /// Dims of size 1 get no axis, unless their bit is set in `kept`.
  OpenBlock(const Shape& shape, unsigned reduced, unsigned kept, const Op& origin)
      : where(origin.where), hints(origin.hints) {
    for (std::size_t dim = 0; dim < shape.size(); ++dim) {
      if (shape[dim] == 1 && ((kept >> dim) & 1U) == 0) {
        point.emplace_back(0);
        continue;
      }
      domain.reduction_axes |= ((reduced >> dim) & 1U) << domain.extents.size();
      point.push_back(Sym::axis(static_cast<int>(domain.extents.size())));
      domain.extents.push_back(shape[dim]);
    }
    if (hints && is_followed(hints->vector)) force(hints->vector.lengths, shape.size());
  }

  /// Gives tile lengths to the dims that end at `end`.
  void force(std::span<const std::int64_t> lengths, std::size_t end) {
    domain.forced_tile.assign(lengths.empty() ? 0 : domain.extents.size(), 0);
    for (std::size_t back = 1; back <= std::min(lengths.size(), end); ++back) {
      const Sym& axis = point[end - back];
      if (axis.is_axis()) domain.forced_tile[axis.id()] = lengths[lengths.size() - back];
    }
  }

  Op close(Op sink) {
    body.push_back(std::move(sink));
    for (Op& op : body) op.hints = nullptr;
    return {.code = OpCode::Block, .attributes = domain, .regions = {std::move(body)}, .where = where, .hints = hints};
  }

  Domain domain;
  Index point;
  Region body;
  Location where;
  std::shared_ptr<const TileHints> hints;
  std::map<std::pair<TensorId, Index>, TensorId> elements;
};

struct MemoryElement {
  TensorId memory = TensorId::None;
  Index index;

  [[nodiscard]] MemoryElement at(const Index& point) const { return {memory, compose(index, point)}; }
};

struct Gathered {
  MemoryElement source;        ///< Over the result's axes and the positions.
  std::vector<Sym> positions;  ///< A symbol for the element of each index.
};

class BlockFormer {
 public:
  explicit BlockFormer(Program& program)
      : program_(program), stored_(values_to_materialise(program)), definitions_(definitions(program)) {}

  Region form(const Region& region) {
    Region formed;
    Region* const outer = std::exchange(out_, &formed);
    for (const Op& op : region) form(op);
    out_ = outer;
    return formed;
  }

 private:
  void form(const Op& op) {
    switch (op.code) {
      case OpCode::Store: form_store(op); return;
      case OpCode::CheckEach: form_check(op); return;
      case OpCode::ReadScalar: form_read(op); return;
      case OpCode::Reduce:
      case OpCode::Scan: form_reduction(op); return;
      case OpCode::Sort: form_sort(op); return;
      case OpCode::Matmul: form_matmul(op); return;
      case OpCode::PackedMatmul: form_packed_matmul(op); return;
      default: break;
    }
    if (op.result != TensorId::None && op.code != OpCode::Declare) {
      if (op.code == OpCode::Gather) prepare_gather(op);
      if (stored_[number(op.result)]) memory_[op.result] = materialise(op);
      return;
    }
    Op formed{.code = op.code, .result = op.result, .attributes = op.attributes, .where = op.where};
    for (const Region& inner : op.regions) formed.regions.push_back(form(inner));
    out_->push_back(std::move(formed));
  }

  TensorId temporary_for(TensorId value, const Location& where) {
    const Tensor tensor = program_[value];
    const TensorId memory = declare(program_, *out_, tensor.dtype, tensor.shape, where);
    program_[memory].name = tensor.name;
    return memory;
  }

  TensorId copy_to_memory(TensorId value, const Op& origin) {
    const TensorId memory = temporary_for(value, origin.where);
    OpenBlock block(program_[value].shape, 0, 0, origin);
    const TensorId computed = element(block, value, block.point);
    out_->push_back(block.close(make_store(memory, computed, block.point, origin.where)));
    return memory;
  }

  /// Stores a value with its dims in the order of what it is computed from, so that nothing is transposed.
  MemoryElement materialise(const Op& op) {
    const Shape shape = program_[op.result].shape;
    MemoryElement stored{temporary_for(op.result, op.where), identity_index(shape.size())};
    OpenBlock block(shape, 0, 0, op);
    const TensorId computed = element(block, op.result, block.point);
    const std::vector<int> order = order_of_loads(program_, block.body, block.domain.extents);
    const auto dim_of = [&](int axis) { return std::ranges::find(block.point, Sym::axis(axis)) - block.point.begin(); };
    // A matrix is as likely to be read the other way round.
    const bool reorders = order.size() > 2 && order.back() != std::ssize(order) - 1;
    for (int place = 0; reorders && place < std::ssize(order); ++place) {
      stored.index[dim_of(place)] = Sym::axis(static_cast<int>(dim_of(order[place])));
    }
    program_[stored.memory].shape = compose(stored.index, shape);
    out_->push_back(block.close(make_store(stored.memory, computed, stored.at(block.point).index, op.where)));
    return stored;
  }

  void form_store(const Op& op) {
    const auto store_block = [&](const auto& input_element) {
      OpenBlock block(program_[op.inputs[0]].shape, 0, 0, op);
      Op store = op;
      for (TensorId& input : store.inputs) input = input_element(block, input);
      store.as<Access>().index = compose(op.as<Access>().index, block.point);
      return block.close(std::move(store));
    };
    Op direct = store_block([&](OpenBlock& block, TensorId input) { return element(block, input, block.point); });
    const std::vector<Footprint> touched = footprints(program_, direct);
    const bool reads_what_it_wrote = std::any_of(touched.begin(), touched.end() - 1, [&](const Footprint& load) {
      return !same_element_at_each_point(load, touched.back()) && may_overlap(program_, load, touched.back());
    });
    if (reads_what_it_wrote) {
      direct = store_block(
          [&](OpenBlock& block, TensorId input) { return load(block, {copy_to_memory(input, op), block.point}); });
    }
    out_->push_back(std::move(direct));
  }

  void form_check(const Op& op) {
    OpenBlock block(program_[op.inputs[0]].shape, 0, 0, op);
    Op check = op;
    for (TensorId& input : check.inputs) input = element(block, input, block.point);
    out_->push_back(block.close(std::move(check)));
  }

  void form_read(const Op& op) {
    Op read = op;
    const MemoryElement source = in_memory(op.inputs[0], op.as<Binding>().values, {}, op);
    read.inputs = {source.memory};
    read.as<Binding>().values = source.index;
    out_->push_back(std::move(read));
  }

  void finish_reduction(const Op& op, OpenBlock& block, OpCode code, std::vector<TensorId> inputs, Access access) {
    const TensorId memory = temporary_for(op.result, op.where);
    memory_[op.result] = {memory, identity_index(program_[memory].shape.size())};
    out_->push_back(block.close({.code = code,
                                 .inputs = std::move(inputs),
                                 .target = memory,
                                 .attributes = std::move(access),
                                 .where = op.where}));
  }

  void form_reduction(const Op& op) {
    const auto& reduction = op.as<Reduction>();
    unsigned reduced = 0;
    for (const int axis : reduction.axes) reduced |= 1U << static_cast<unsigned>(axis);
    OpenBlock block(program_[op.inputs[0]].shape, reduced, 0, op);
    const TensorId value = element(block, op.inputs[0], block.point);
    Access access{.index = block.point};
    if (block.domain.reduction_axes == 0) {
      finish_reduction(op, block, OpCode::Store, {value}, access);
      return;
    }
    access.combiner = reduction.combiner;
    if (op.code == OpCode::Reduce) {
      for (const int axis : reduction.axes) access.index[axis] = 0;
    }
    finish_reduction(op, block, op.code == OpCode::Reduce ? OpCode::ReduceInto : OpCode::ScanInto, {value}, access);
  }

  void form_sort(const Op& op) {
    const auto& along = op.as<Along>();
    const unsigned reduced = 1U << static_cast<unsigned>(along.axis);
    OpenBlock block(program_[op.inputs[0]].shape, reduced, reduced, op);
    const TensorId keys = load(block, in_memory(op.inputs[0], block.point, {block.point[along.axis]}, op));
    finish_reduction(
        op, block, OpCode::SortInto, {keys},
        {.index = block.point, .count = program_[op.result].shape[along.axis], .descending = along.descending});
  }

  /// The domain ends in rows, columns and K.
  void form_matmul(const Op& op) {
    Shape shape = program_[op.result].shape;
    const std::size_t k = shape.size();
    shape.push_back(program_[op.inputs[0]].shape.back());
    OpenBlock block(shape, 1U << k, 7U << (k - 2), op);
    const bool follows = op.hints && is_followed(op.hints->matrix);
    block.force(
        follows ? std::vector{op.hints->matrix.lengths[1], op.hints->matrix.lengths[5]} : std::vector<std::int64_t>(),
        k);
    const Index result(block.point.begin(), block.point.end() - 1);
    Index left = result;
    Index right = result;
    left[k - 1] = right[k - 2] = block.point[k];
    std::optional<MemoryElement> a_view = with_strides(op.inputs[0], left, {left[k - 2], left[k - 1]});
    std::optional<MemoryElement> b_view = with_strides(op.inputs[1], right, {right[k - 2], right[k - 1]});
    // The engine multiplies bytes as integers only by bytes, so a lone operand that was widened so is not read in
    // place.
    const bool a_bytes = is_byte_integer(program_[a_view ? a_view->memory : op.inputs[0]].dtype);
    const bool b_bytes = is_byte_integer(program_[b_view ? b_view->memory : op.inputs[1]].dtype);
    if (a_bytes != b_bytes) (a_bytes ? a_view : b_view).reset();
    if (!a_view) a_view = {copy_to_memory(op.inputs[0], op), left};
    if (!b_view && !streams_right_operand(program_, op)) b_view = {copy_to_memory(op.inputs[1], op), right};
    const TensorId a = load(block, *a_view);
    const TensorId b = b_view ? load(block, *b_view) : element(block, op.inputs[1], right);
    finish_reduction(op, block, OpCode::MatmulInto, {a, b}, {.index = result});
  }

  void form_packed_matmul(const Op& op) {
    const auto packing = std::make_shared<Packing>(op.as<Packing>());
    const int length = packing->block();
    const Shape words = program_[op.inputs[1]].shape;
    OpenBlock block({program_[op.result].shape[0], words[0], words[1], length, Packing::kPanel}, 0b01100, ~0U, op);
    block.domain.forced_tile.assign(block.point.size(), Domain::kWhole);
    const Index& at = block.point;
    // The engine takes any strides but that of a block's words.
    const auto read = [&](TensorId value, const Index& index, bool is_words = false) {
      const Index axes = identity_index(index.size());
      std::optional<MemoryElement> found = with_strides(value, axes, axes);
      if (found && is_words && slope(address(program_[found->memory], found->index), axes[2]) != Sym(1)) found.reset();
      if (!found || program_[found->memory].dtype != program_[value].dtype) found = {copy_to_memory(value, op), axes};
      return load(block, {found->memory, compose(found->index, index)});
    };
    const Sym word = floor_div((Packing::kPanel * at[3] + at[4]) * packing->words(), Packing::kPanel * length);
    std::vector inputs{read(op.inputs[0], {at[0], length * at[2] + at[3]}),
                       read(op.inputs[1], {at[1], at[2], word}, true)};
    if (op.inputs.size() > 2) {
      inputs.push_back(read(op.inputs[2], {at[0], length / Packing::kRun * at[2] + floor_div(at[3], Packing::kRun)}));
    }
    finish_reduction(op, block, OpCode::PackedMatmulInto, std::move(inputs),
                     {.index = {at[0], Packing::kPanel * at[1] + at[4]}, .packing = packing});
  }

  /// Where an element is, if the value is only a view of memory.
  [[nodiscard]] std::optional<MemoryElement> locate(TensorId value, Index index) const {
    for (;;) {
      if (const auto stored = memory_.find(value); stored != memory_.end()) return stored->second.at(index);
      const Op* op = definitions_[number(value)];
      if (op == nullptr) return MemoryElement{value, index};
      if (op->code == OpCode::Load) return MemoryElement{op->inputs[0], compose(op->as<Access>().index, index)};
      if (op->code != OpCode::Remap && op->code != OpCode::Copy) return std::nullopt;
      if (op->code == OpCode::Remap) index = compose(op->as<Mapping>().index, index);
      value = op->inputs[0];
    }
  }

  /// The same, with a fixed stride along each of `axes`.
  [[nodiscard]] std::optional<MemoryElement> with_strides(TensorId value, const Index& index, const Index& axes) const {
    std::optional<MemoryElement> found = locate(value, index);
    const auto strided = [&](const Sym& axis) {
      const std::optional<Sym> step = slope(address(program_[found->memory], found->index), axis);
      return step && step->axes() == 0;
    };
    return found && std::ranges::all_of(axes, strided) ? found : std::nullopt;
  }

  /// The same, from a copy of the value if need be.
  MemoryElement in_memory(TensorId value, const Index& index, const Index& axes, const Op& origin) {
    const std::optional<MemoryElement> found = with_strides(value, index, axes);
    return found ? *found : MemoryElement{copy_to_memory(value, origin), index};
  }

  /// Finds the memory that a gather reads, and where in it.
  void prepare_gather(const Op& op) {
    constexpr std::int64_t kQuickCopy = 1 << 12;
    const Shape& shape = program_[op.inputs[0]].shape;
    Gathered& gathered = gathers_[op.result];
    Index index = op.as<Access>().index;
    for (const int dim : op.as<Access>().indirect_dims) {
      const Sym position = Sym::symbol("position", index[dim] == 0 ? std::optional<Sym>(0) : std::nullopt,
                                       index[dim] == 0 ? std::optional(shape[dim] - 1) : std::nullopt);
      index[dim] = index[dim] + gathered.positions.emplace_back(position);
    }
    const std::optional<MemoryElement> found = locate(op.inputs[0], index);
    const auto divides = [&](const Sym& value) {
      return std::ranges::any_of(gathered.positions, [&](const Sym& position) { return !slope(value, position); });
    };
    // Positions in a reshaped tensor take a division each, which costs more than copying a small one.
    const bool copies = !found || (std::ranges::any_of(found->index, divides) &&
                                   provably_le(product(shape), max(product(program_[op.result].shape), kQuickCopy)));
    gathered.source = copies ? MemoryElement{copy_to_memory(op.inputs[0], op), index} : *found;
  }

  /// The load for one element of a gather.
  Op gather(OpenBlock& block, const Op& op, const Index& index) {
    const auto& [source, positions] = gathers_.at(op.result);
    std::map<SymbolId, TensorId> elements;
    for (std::size_t each = 0; each < positions.size(); ++each) {
      elements[positions[each].id()] = element(block, op.indirect_inputs()[each], index);
    }
    auto [access, inputs] =
        expand_indirect_index(program_, compose(source.index, index), elements, [&](Op step, DType dtype) {
          step.where = op.where;
          return append(program_, block.body, std::move(step), dtype);
        });
    inputs.insert(inputs.begin(), source.memory);
    return {.code = OpCode::Load, .inputs = std::move(inputs), .attributes = std::move(access), .where = op.where};
  }

  TensorId load(OpenBlock& block, const MemoryElement& source) {
    const auto [entry, is_new] = block.elements.try_emplace({source.memory, source.index});
    if (!is_new) return entry->second;
    const Op op{.code = OpCode::Load,
                .inputs = {source.memory},
                .attributes = Access{.index = source.index},
                .where = block.where};
    return entry->second = append(program_, block.body, op, program_[source.memory].dtype);
  }

  /// Computes one element of a value in the block.
  TensorId element(OpenBlock& block, TensorId value, const Index& index) {
    if (const auto stored = memory_.find(value); stored != memory_.end()) return load(block, stored->second.at(index));
    if (const auto known = block.elements.find({value, index}); known != block.elements.end()) return known->second;
    Op op = *definitions_[number(value)];
    if (op.code == OpCode::Load) return load(block, {op.inputs[0], compose(op.as<Access>().index, index)});
    if (op.code == OpCode::Remap) return element(block, op.inputs[0], compose(op.as<Mapping>().index, index));
    if (op.code == OpCode::Gather) {
      op = gather(block, op, index);
    } else {
      for (TensorId& input : op.inputs) input = element(block, input, index);
      rewrite_expressions(op, [&](const Sym& formula) { return substitute_axes(formula, index); });
    }
    const TensorId result = append(program_, block.body, std::move(op), program_[value].dtype);
    program_[result].name = program_[value].name;
    return block.elements[{value, index}] = result;
  }

  Program& program_;
  std::vector<bool> stored_;
  std::vector<const Op*> definitions_;
  std::unordered_map<TensorId, MemoryElement> memory_;  ///< Of the values that have been materialised so far.
  std::unordered_map<TensorId, Gathered> gathers_;
  Region* out_ = nullptr;
};

}  // namespace

void form_blocks(Program& program) {
  program.body = BlockFormer(program).form(program.body);
  program.stage = Stage::Tile;
}

}  // namespace tw
