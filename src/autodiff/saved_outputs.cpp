#include "autodiff/saved_outputs.h"

#include <algorithm>

#include "autodiff/emitter.h"
#include "autodiff/memory_use.h"
#include "passes/analysis/addressing.h"

namespace tw::autodiff {
namespace {

using enum OpCode;

/// `exp(exponents)`, over its sum along `axes`.
struct Normalised {
  TensorId exponents;
  std::vector<int> axes;
  Index broadcast;  ///< From the sum to the whole shape.
};

class Matcher {
 public:
  explicit Matcher(const Program& program) : program_(program), definitions_(definitions(program)) {}

  [[nodiscard]] std::optional<Normalised> match(const Op& store) const {
    if (!is_plain_store(store) || !is_precise(store.target)) return std::nullopt;
    TensorId value = store.inputs[0];
    if (const Op* cast = made_by(value, Cast);
        cast != nullptr && program_[value].dtype == program_[store.target].dtype) {
      const auto& conversion = cast->as<Conversion>();
      if (conversion.rounding == Rounding::Default && !conversion.saturate) value = cast->inputs[0];
    }
    if (program_[value].dtype != compute_type(program_[store.target].dtype)) return std::nullopt;
    if (const Op* quotient = made_by(value, Div)) return match(quotient->inputs[0], quotient->inputs[1], false);
    const Op* product = made_by(value, Mul);
    if (product == nullptr) return std::nullopt;
    const std::optional<Normalised> found = match(product->inputs[0], product->inputs[1], true);
    return found ? found : match(product->inputs[1], product->inputs[0], true);
  }

 private:
  /// PyTorch's own backward starts from a result of 16 bits too.
  [[nodiscard]] bool is_precise(TensorId output) const {
    return is_float(program_[output].dtype) && info(program_[output].dtype).bytes > 1;
  }

  [[nodiscard]] const Op* made_by(TensorId value, OpCode code) const {
    const Op* op = definitions_[number(value)];
    return op != nullptr && op->code == code ? op : nullptr;
  }

  /// `x`, of `where(x == 0, c, x)`. Where all weights are 0, so are the result and its gradient.
  [[nodiscard]] TensorId without_guard(TensorId total) const {
    const Op* guard = made_by(total, Select);
    const Op* test = guard != nullptr ? made_by(guard->inputs[0], Eq) : nullptr;
    if (test == nullptr || test->inputs[0] != guard->inputs[2]) return total;
    const Op* zero = made_by(test->inputs[1], Constant);
    return zero != nullptr && zero->as<Literal>().real == 0 ? guard->inputs[2] : total;
  }

  [[nodiscard]] std::optional<Normalised> match(TensorId weights, TensorId scale, bool is_reciprocal) const {
    const Op* exp = made_by(weights, Exp);
    const Op* broadcast = made_by(scale, Remap);
    if (exp == nullptr || broadcast == nullptr) return std::nullopt;
    TensorId total = broadcast->inputs[0];
    if (is_reciprocal) {
      const Op* quotient = made_by(total, Div);
      const Op* one = quotient != nullptr ? made_by(quotient->inputs[0], Constant) : nullptr;
      if (one == nullptr || one->as<Literal>().real != 1) return std::nullopt;
      total = quotient->inputs[1];
    }
    const Op* sum = made_by(without_guard(total), Reduce);
    if (sum == nullptr || sum->inputs[0] != weights || sum->as<Reduction>().combiner != Combiner::Sum)
      return std::nullopt;
    const Index& index = broadcast->as<Mapping>().index;
    for (int dim = 0; dim < std::ssize(index); ++dim) {
      if (program_[total].shape[dim] != 1 && index[dim] != Sym::axis(dim)) return std::nullopt;
    }
    return Normalised{exp->inputs[0], sum->as<Reduction>().axes, index};
  }

  const Program& program_;
  std::vector<const Op*> definitions_;
};

/// Whether the region has a store that matches, and that no iteration overwrites.
bool stores_normalised(const Program& program, const Matcher& matcher, const Region& region, TensorId output) {
  return std::ranges::any_of(region, [&](const Op& op) {
    if (op.code != For) return op.target == output && matcher.match(op);
    return !op.as<Loop>().conditional && stores_normalised(program, matcher, op.regions[0], output) &&
           is_independent_in(program, op, output);
  });
}

}  // namespace

std::vector<Residual> find_saved_outputs(const Program& program) {
  const Matcher matcher(program);
  const std::vector<int> uses = count_uses(program);
  std::vector<Residual> found;
  for (int position = 0; position < std::ssize(program.parameters); ++position) {
    const TensorId output = program.parameters[position].tensor;
    if (output == TensorId::None || uses[number(output)] != 1 ||
        !stores_normalised(program, matcher, program.body, output))
      continue;
    const Tensor& tensor = program[output];
    found.push_back(
        {.like = {tensor.dtype, tensor.shape, "saved_" + tensor.name}, .group = output, .output = position});
  }
  return found;
}

void save_output(Program& program, TensorId output, TensorId memory) {
  for_each_region(program.body, [&](Region& region) {
    const auto store = std::ranges::find(region, output, &Op::target);
    if (store != region.end()) region.insert(store, Op(*store))->target = memory;
  });
}

void load_output(Program& program, TensorId output, TensorId memory) {
  for_each_region(program.body, [&](Region& region) {
    for (auto store = region.begin(); store != region.end(); ++store) {
      const std::optional<Normalised> found = store->target == output ? Matcher(program).match(*store) : std::nullopt;
      if (!found) continue;
      Region added;
      Emitter emitter(program, added, store->where);
      const Shape shape = emitter.shape(found->exponents);
      const DType dtype = compute_type(emitter.dtype(found->exponents));
      const Value y{&emitter, emitter.cast(emitter.load(memory, store->as<Access>().index, shape), dtype)};
      const Value t{&emitter, emitter.cast(found->exponents, dtype)};
      // With `y` constant, this has the same derivative by `t`.
      const Value mean{&emitter, emitter.remap(emitter.sum((y * t).id, found->axes), found->broadcast, shape)};
      store->inputs[0] = emitter.detach(y.id, (y * (t - mean)).id);
      region.insert(store, added.begin(), added.end());
      return;
    }
  });
}

}  // namespace tw::autodiff
