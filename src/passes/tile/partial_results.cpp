#include "passes/tile/partial_results.h"

#include "passes/analysis/addressing.h"

namespace tw {
namespace {

using enum OpCode;

/// Builds a block over the points of a box.
class BoxBlock {
 public:
  BoxBlock(Program& program, Shape extents, DType dtype, Location where)
      : program_(program), domain_{.extents = std::move(extents)}, dtype_(dtype), where_(std::move(where)) {}

  TensorId add(OpCode code, std::vector<TensorId> inputs, Attributes attributes = {}) {
    return append(program_, body_,
                  {.code = code, .inputs = std::move(inputs), .attributes = std::move(attributes), .where = where_},
                  dtype_);
  }
  TensorId load(TensorId memory, Index index) { return add(Load, {memory}, Access{.index = std::move(index)}); }
  TensorId constant(std::int64_t value) {
    return add(Constant, {},
               is_float(dtype_) ? Literal{.real = static_cast<double>(value)} : Literal{.integer = value});
  }

  Op store(TensorId memory, Index index, TensorId value) {
    body_.push_back(make_store(memory, value, std::move(index), where_));
    return {.code = Block, .attributes = domain_, .regions = {std::move(body_)}, .where = where_};
  }

  /// Over the first axis.
  Op reduce(TensorId memory, Index index, TensorId value, Combiner combiner) {
    domain_.reduction_axes = 1;
    Op block = store(memory, std::move(index), value);
    block.regions[0].back().code = ReduceInto;
    block.regions[0].back().as<Access>().combiner = combiner;
    return block;
  }

 private:
  Program& program_;
  Domain domain_;
  DType dtype_;
  Location where_;
  Region body_;
};

Index after(const Sym& first, Index rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

}  // namespace

PartialResults::PartialResults(Program& program, const Accumulator& accumulator, const Sym& parts, Location where,
                               Region& out)
    : program_(program),
      accumulator_(accumulator),
      dtype_(program[accumulator.tensor].dtype),
      lengths_(lengths_of(accumulator.box)),
      parts_(parts),
      where_(std::move(where)),
      all_(declare(program, out, dtype_, after(parts, lengths_), where_)) {
  for (const auto& [start, length] : accumulator.box) {
    point_.push_back(length == 1 ? Sym(0) : Sym::axis(static_cast<int>(extents_.size())));
    place_.push_back(start + point_.back());
    if (length != 1) extents_.push_back(length);
  }
}

void PartialResults::begin_part(Region& part) {
  own_ = declare(program_, part, dtype_, lengths_, where_);
  program_[own_].name = program_[accumulator_.tensor].name;
  BoxBlock block(program_, extents_, dtype_, where_);
  // A maximum or a minimum may take its initial value any number of times.
  const Combiner combiner = accumulator_.combiner;
  const bool repeats = combiner == Combiner::Max || combiner == Combiner::Min;
  const TensorId initial =
      repeats ? block.load(accumulator_.tensor, place_) : block.constant(combiner == Combiner::Prod ? 1 : 0);
  part.push_back(block.store(own_, point_, initial));
}

void PartialResults::redirect(Op& op) const {
  TensorId& memory = op.code == Load || op.code == ReadScalar ? op.inputs[0] : op.target;
  if (memory != accumulator_.tensor) return;
  memory = own_;
  for (std::size_t dim = 0; dim < lengths_.size(); ++dim) {
    // Every access starts where such a box does.
    Sym& index = op.as<Access>().index[dim];
    if (accumulator_.box[dim].start != 0) index = index - substitute_axes(index, Index(Sym::kMaxAxes, 0));
  }
}

void PartialResults::end_part(const Sym& number, Region& part) {
  BoxBlock block(program_, extents_, dtype_, where_);
  part.push_back(block.store(all_, after(number, point_), block.load(own_, point_)));
}

void PartialResults::combine(Region& out) {
  const TensorId total = declare(program_, out, dtype_, lengths_, where_);
  Index later_axes = identity_index(extents_.size() + 1);
  later_axes.erase(later_axes.begin());
  const Index point = compose(point_, later_axes);
  BoxBlock reduction(program_, after(parts_, extents_), dtype_, where_);
  out.push_back(
      reduction.reduce(total, point, reduction.load(all_, after(Sym::axis(0), point)), accumulator_.combiner));

  BoxBlock block(program_, extents_, dtype_, where_);
  TensorId value = block.load(total, point_);
  if (accumulator_.combiner == Combiner::Prod) {
    value = block.add(Mul, {block.load(accumulator_.tensor, place_), value});
  } else if (accumulator_.combiner == Combiner::Sum) {
    // Unlike adding zero, subtracting it leaves an untouched -0 as it is.
    value = block.add(Sub, {block.load(accumulator_.tensor, place_), block.add(Sub, {block.constant(0), value})});
  }
  out.push_back(block.store(accumulator_.tensor, place_, value));
}

PartialSums::PartialSums(Program& program, const Op& block, const Sym& parts, Region& out)
    : program_(program), sink_(sink_of(block)), dtype_(compute_type(program[sink_.inputs[0]].dtype)), parts_(parts) {
  const auto& domain = block.as<Domain>();
  for (int axis = 0; axis < std::ssize(domain.extents); ++axis) {
    if (!domain.reduces(axis)) {
      extents_.push_back(domain.extents[axis]);
      kept_.push_back(Sym::axis(axis));
    }
    place_.push_back(domain.reduces(axis) ? Sym(0) : Sym::axis(static_cast<int>(kept_.size())));
  }
  all_ = declare(program, out, dtype_, after(parts, extents_), sink_.where);
}

void PartialSums::begin_part(Region& part) {
  of_part_ = declare(program_, part, dtype_, extents_, sink_.where);
  BoxBlock block(program_, extents_, dtype_, sink_.where);
  part.push_back(block.store(of_part_, identity_index(extents_.size()), block.constant(0)));
}

void PartialSums::begin_tile(Op& block, Region& tile) {
  Op& sink = block.regions[0].back();
  sink.target = of_tile_ = declare(program_, tile, dtype_, extents_, sink_.where);
  sink.as<Access>().index = kept_;
}

void PartialSums::end_tile(Region& tile) {
  const Index point = identity_index(extents_.size());
  BoxBlock block(program_, extents_, dtype_, sink_.where);
  tile.push_back(
      block.store(of_part_, point, block.add(Add, {block.load(of_part_, point), block.load(of_tile_, point)})));
}

void PartialSums::end_part(const Sym& number, Region& part) {
  const Index point = identity_index(extents_.size());
  BoxBlock block(program_, extents_, dtype_, sink_.where);
  part.push_back(block.store(all_, after(number, point), block.load(of_part_, point)));
}

void PartialSums::combine(Region& out) {
  BoxBlock block(program_, after(parts_, extents_), dtype_, sink_.where);
  const TensorId value = block.load(all_, identity_index(extents_.size() + 1));
  out.push_back(block.reduce(sink_.target, compose(sink_.as<Access>().index, place_), value, Combiner::Sum));
}

}  // namespace tw
