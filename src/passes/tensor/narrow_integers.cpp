#include "passes/tensor/narrow_integers.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "ir/walk.h"
#include "passes/common/editing.h"
#include "passes/common/remove_dead_code.h"
#include "passes/tensor/simplify.h"

namespace tw {
namespace {

using enum OpCode;

bool accumulates(Combiner combiner) { return combiner == Combiner::Sum || combiner == Combiner::Prod; }

bool is_wide_reduction(const Program& program, const Op& op) {
  return (op.code == Reduce || op.code == Scan) && program[op.result].dtype == DType::I64;
}

bool keeps_low_bits(const Program& program, const Op& op) {
  return op.code == Cast && !op.as<Conversion>().saturate && !is_float(program[op.inputs[0]].dtype) &&
         is_integer(program[op.result].dtype);
}

/// Whether the low 32 bits of what the op makes or writes follow from those of its operands.
bool wraps(const Program& program, const Op& op) {
  switch (op.code) {
    case Copy:
    case Neg:
    case Not:
    case Add:
    case Sub:
    case Mul:
    case And:
    case Or:
    case Xor:
    case Select:
    case Constant:
    case IndexValue:
    case Declare:
    case Remap:
    case Gather:
    case Load: return true;
    case Store: return op.as<Access>().combiner == Combiner::None || accumulates(op.as<Access>().combiner);
    case Reduce:
    case Scan: return accumulates(op.as<Reduction>().combiner);
    default: return keeps_low_bits(program, op);
  }
}

bool is_position(const Op& op, std::size_t input) {
  return input >= 1 && (op.code == Gather || op.code == Load || op.code == Store);
}

TensorId output_of(const Op& op) { return op.result != TensorId::None ? op.result : op.target; }

/// For each tensor, whether anything depends on its high 32 bits.
std::vector<bool> high_bits_needed(const Program& program) {
  std::vector<std::vector<TensorId>> sources(program.tensors.size());
  std::vector<TensorId> pending;
  for (const Parameter& parameter : program.parameters) {
    if (parameter.kind != Parameter::Kind::Integer) pending.push_back(parameter.tensor);
  }
  walk(program.body, [&](const Op& op) {
    const TensorId output = output_of(op);
    const bool passes_on = wraps(program, op);
    if (output != TensorId::None && !passes_on) pending.push_back(output);
    if (keeps_low_bits(program, op) && info(program[output].dtype).bytes <= 4) return;
    for (std::size_t input = 0; input < op.inputs.size(); ++input) {
      const bool follows = passes_on && program[output].dtype == DType::I64 && !is_position(op, input);
      (follows ? sources[number(output)] : pending).push_back(op.inputs[input]);
    }
  });
  std::vector<bool> needed(program.tensors.size());
  while (!pending.empty()) {
    const std::size_t tensor = number(pending.back());
    pending.pop_back();
    if (needed[tensor]) continue;
    needed[tensor] = true;
    pending.insert(pending.end(), sources[tensor].begin(), sources[tensor].end());
  }
  return needed;
}

class Narrower {
 public:
  explicit Narrower(Program& program)
      : program_(program), needed_(high_bits_needed(program)), widened_from_(program.tensors.size(), TensorId::None) {}

  Region narrow(Region region) {
    Region out;
    for (Op& op : region) {
      for (Region& inner : op.regions) inner = narrow(std::move(inner));
      add(std::move(op), out);
    }
    return out;
  }

 private:
  void add(Op op, Region& out) {
    const TensorId output = output_of(op);
    if (keeps_low_bits(program_, op) && info(program_[op.inputs[0]].dtype).bytes <= 4) {
      widened_from_[number(output)] = op.inputs[0];
    }
    if (can_be_narrow(op)) {
      program_[output].dtype = DType::I32;
      if (op.code == Constant) op.as<Literal>().integer = static_cast<std::int32_t>(op.as<Literal>().integer);
      for (std::size_t input = 0; input < op.inputs.size(); ++input) {
        if (op.code != Cast && !is_position(op, input)) op.inputs[input] = low_half(op.inputs[input], op.where, out);
      }
    } else if (is_short_sum(op)) {
      op.inputs[0] = low_half(op.inputs[0], op.where, out);
      const Location where = op.where;
      const TensorId total = append(program_, out, std::move(op), DType::I32, program_[output].shape);
      op = {.code = Cast, .inputs = {total}, .result = output, .attributes = Conversion{}, .where = where};
    }
    out.push_back(std::move(op));
  }

  /// Memory is declared before it is used, so by now it has its final dtype.
  [[nodiscard]] bool can_be_narrow(const Op& op) const {
    if (op.code == Store) return program_[op.target].dtype == DType::I32;
    if (op.result == TensorId::None || program_[op.result].dtype != DType::I64) return false;
    return !needed_[number(op.result)] && (op.code != Load || program_[op.inputs[0]].dtype == DType::I32);
  }

  /// Whether it adds too few elements of 8 or 16 bits to overflow 32.
  [[nodiscard]] bool is_short_sum(const Op& op) const {
    if (!is_wide_reduction(program_, op) || op.as<Reduction>().combiner != Combiner::Sum) return false;
    const TensorId source = widened_from_[number(op.inputs[0])];
    if (source == TensorId::None || info(program_[source].dtype).bytes > 2) return false;
    Sym count = 1;
    for (const int axis : op.as<Reduction>().axes) count = count * program_[source].shape[axis];
    const int bits = program_[source].dtype == DType::Bool ? 1 : 8 * info(program_[source].dtype).bytes;
    return provably_le(count, std::int64_t{1} << (31 - bits));
  }

  TensorId low_half(TensorId value, const Location& where, Region& out) {
    if (program_[value].dtype != DType::I64) return value;
    const TensorId source = widened_from_[number(value)];
    Op cast{.code = Cast,
            .inputs = {source != TensorId::None ? source : value},
            .attributes = Conversion{},
            .where = where};
    return append(program_, out, std::move(cast), DType::I32, program_[value].shape);
  }

  Program& program_;
  std::vector<bool> needed_;
  std::vector<TensorId> widened_from_;
};

}  // namespace

void narrow_integers(Program& program) {
  bool has_wide_reduction = false;
  walk(program.body, [&](const Op& op) { has_wide_reduction = has_wide_reduction || is_wide_reduction(program, op); });
  if (!has_wide_reduction) return;
  program.body = Narrower(program).narrow(std::move(program.body));
  simplify(program);
  remove_dead_code(program);
}

}  // namespace tw
