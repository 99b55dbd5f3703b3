#include "passes/tile/inline_unpacking.h"

#include <algorithm>
#include <map>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/dependence.h"
#include "passes/analysis/materialisation.h"
#include "passes/analysis/matmuls.h"
#include "passes/analysis/op_key.h"
#include "passes/common/editing.h"
#include "passes/common/remove_dead_code.h"

namespace tw {
namespace {

/// Every part is computed for every element.
constexpr int kMostCost = 48;
constexpr std::size_t kLongestBody = 128;
constexpr std::size_t kMostOpsPassed = 64;

/// Blocks over one domain that fill a tensor between them.
struct Concat {
  std::vector<const Op*> parts;  ///< In the order of their places.
  int dim = 0;
  bool alternates = false;  ///< Otherwise each part is a run along that dim.
};

/// The last blocks that wrote the tensor, if what they read is unchanged at the end of the matmul.
std::vector<const Op*> find_writers(const Program& program, std::span<const Op> before, const Op& matmul,
                                    TensorId tensor) {
  std::vector<Footprint> written{footprints(program, matmul).back()};
  std::vector<const Op*> writers;
  before = before.last(std::min(before.size(), kMostOpsPassed));
  for (auto op = before.rbegin(); op != before.rend() && op->result != tensor; ++op) {
    std::vector<Footprint> touched = footprints(program, *op);
    const auto writes_it = [&](const Footprint& access) {
      return access.writes() && memory_of(program, access.tensor) == memory_of(program, tensor);
    };
    if (std::ranges::any_of(touched, writes_it)) {
      if (op->code != OpCode::Block || !is_plain_store(sink_of(*op)) || sink_of(*op).target != tensor ||
          std::ranges::count_if(touched, &Footprint::writes) != 1 ||
          std::ranges::count(touched, tensor, &Footprint::tensor) != 1 ||
          (!writers.empty() && op->as<Domain>().extents != writers[0]->as<Domain>().extents) ||
          conflict(program, std::span(touched).first(touched.size() - 1), written))
        break;
      writers.push_back(&*op);
    }
    std::ranges::copy_if(touched, std::back_inserter(written), &Footprint::writes);
  }
  return writers;
}

/// Whether all the blocks load one element that differs at each of their points.
bool share_a_load(const Program& program, std::span<const Op* const> blocks) {
  const unsigned all_axes = (1U << blocks[0]->as<Domain>().extents.size()) - 1;
  return std::ranges::any_of(footprints(program, *blocks[0]), [&](const Footprint& load) {
    unsigned axes = 0;
    for (const Sym& index : load.index) axes |= index.axes();
    return !load.writes() && axes == all_axes && std::ranges::all_of(blocks, [&](const Op* block) {
      return std::ranges::count(footprints(program, *block), load) > 0;
    });
  });
}

/// Where a part of such a concat stores, or nothing if the blocks cannot fill the shape in that way.
std::optional<Index> place_of(const Concat& concat, const Shape& shape, const Shape& extents, int count, int part) {
  Index index;
  Shape filled;
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    const Sym length = dim == concat.dim ? floor_div(shape[dim], count) : shape[dim];
    if (dim == concat.dim && length * count != shape[dim]) return std::nullopt;
    const Sym& along = index.emplace_back(length == 1 ? Sym(0) : Sym::axis(static_cast<int>(filled.size())));
    if (length != 1) filled.push_back(length);
    if (dim == concat.dim) index.back() = concat.alternates ? along * count + part : along + length * part;
  }
  return filled == extents ? std::optional(index) : std::nullopt;
}

std::optional<Concat> as_concat(const Shape& shape, std::span<const Op* const> writers) {
  const int count = static_cast<int>(writers.size());
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    for (const bool alternates : {true, false}) {
      Concat concat{.dim = dim, .alternates = alternates};
      for (int part = 0; part < count; ++part) {
        const std::optional<Index> place = place_of(concat, shape, writers[0]->as<Domain>().extents, count, part);
        const auto writer =
            std::ranges::find_if(writers, [&](const Op* block) { return place == sink_of(*block).as<Access>().index; });
        if (writer != writers.end()) concat.parts.push_back(*writer);
      }
      if (std::ssize(concat.parts) == count) return concat;
    }
  }
  return std::nullopt;
}

/// The ops that give what the load would, the last with its result.
class Inliner {
 public:
  Inliner(Program& program, const Op& load) : program_(program), load_(load) {}

  Region compute(const Concat& concat) {
    const Shape shape = program_[load_.inputs[0]].shape;
    const Index& at = load_.as<Access>().index;
    const Sym count = std::ssize(concat.parts);
    const Sym length = floor_div(shape[concat.dim], count);
    const Sym quotient = floor_div(at[concat.dim], concat.alternates ? count : length);
    const Sym rest = floor_mod(at[concat.dim], concat.alternates ? count : length);
    Index point;
    for (int dim = 0; dim < std::ssize(shape); ++dim) {
      if (dim != concat.dim && shape[dim] != 1) point.push_back(at[dim]);
      if (dim == concat.dim && length != 1) point.push_back(concat.alternates ? quotient : rest);
    }
    const TensorId which =
        add({.code = OpCode::IndexValue, .attributes = Formula{concat.alternates ? rest : quotient}}, DType::I32);
    TensorId chosen = element(*concat.parts[0], point);
    for (std::int64_t part = 1; part < std::ssize(concat.parts); ++part) {
      const TensorId value = element(*concat.parts[part], point);
      const TensorId number = add({.code = OpCode::Constant, .attributes = Literal{.integer = part}}, DType::I32);
      const TensorId is_it = add({.code = OpCode::Eq, .inputs = {which, number}}, DType::Bool);
      chosen = add({.code = OpCode::Select, .inputs = {is_it, value, chosen}}, program_[load_.result].dtype);
    }
    ops_.back().result = load_.result;
    return std::move(ops_);
  }

 private:
  TensorId element(const Op& part, const Index& point) {
    const Region& body = part.regions[0];
    std::map<TensorId, TensorId> copies;
    for (Op op : std::span(body).first(body.size() - 1)) {
      for (TensorId& input : op.inputs) input = copies.contains(input) ? copies[input] : input;
      rewrite_expressions(op, [&](const Sym& value) { return substitute_axes(value, point); });
      copies[op.result] = add(op, program_[op.result].dtype);
    }
    const TensorId value = copies.at(body.back().inputs[0]);
    const DType stored = program_[load_.inputs[0]].dtype;
    if (program_[value].dtype == stored) return value;
    return add({.code = OpCode::Cast, .inputs = {value}, .attributes = Conversion{}}, stored);
  }

  TensorId add(Op op, DType dtype) {
    if (!op.where) op.where = load_.where;
    const TensorId result = append(program_, ops_, std::move(op), dtype);
    const auto [known, is_new] = computed_.try_emplace(key_of(program_, ops_.back()), result);
    if (!is_new) ops_.pop_back();
    return known->second;
  }

  Program& program_;
  const Op& load_;
  Region ops_;
  std::map<OpKey, TensorId> computed_;
};

std::optional<Concat> find_unpacking(const Program& program, std::span<const Op> before, const Op& matmul,
                                     const Op& load) {
  if (load.code != OpCode::Load || load.inputs.size() != 1 || load.result == sink_of(matmul).inputs[0])
    return std::nullopt;
  const Tensor& tensor = program[load.inputs[0]];
  if (provably_le(product(tensor.shape), kMostStoredOperand) ||
      std::ranges::count(program.parameters, load.inputs[0], &Parameter::tensor) > 0)
    return std::nullopt;
  const std::vector<const Op*> writers = find_writers(program, before, matmul, load.inputs[0]);
  int cost = 0;
  for (const Op* writer : writers) cost += point_cost(*writer);
  if (writers.size() < 2 || cost > kMostCost || !share_a_load(program, writers)) return std::nullopt;
  return as_concat(tensor.shape, writers);
}

}  // namespace

void inline_unpacking(Program& program) {
  bool changed = false;
  for_each_region(program.body, [&](Region& region) {
    for (Op& matmul : region) {
      if (!is_matmul(matmul)) continue;
      const std::span<const Op> before(region.data(), &matmul);
      Region& body = matmul.regions[0];
      for (std::ptrdiff_t position = 0; position < std::ssize(body) && body.size() < kLongestBody; ++position) {
        const std::optional<Concat> concat = find_unpacking(program, before, matmul, body[position]);
        if (!concat) continue;
        const Region ops = Inliner(program, body[position]).compute(*concat);
        body.insert(body.erase(body.begin() + position), ops.begin(), ops.end());
        changed = true;
      }
    }
  });
  if (changed) remove_dead_code(program);
}

}  // namespace tw
