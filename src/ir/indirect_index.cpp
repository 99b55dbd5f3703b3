#include "ir/indirect_index.h"

namespace tw {
namespace {

using enum OpCode;

class Expander {
 public:
  Expander(const Program& program, const std::map<SymbolId, TensorId>& elements,
           const std::function<TensorId(Op, DType)>& append)
      : program_(program), elements_(elements), append_(append) {}

  [[nodiscard]] bool is_direct(const Sym& value) const {
    bool direct = true;
    for_each_symbol(value, [&](const Sym& symbol) { direct &= !elements_.contains(symbol.id()); });
    return direct;
  }

  /// The sum of the terms that mention no element.
  [[nodiscard]] Sym direct_part(const Sym& value) const {
    if (value.kind() != Sym::Kind::Sum) return is_direct(value) ? value : 0;
    Sym part = value.offset();
    for (std::size_t term = 0; term < value.operands().size(); ++term) {
      if (is_direct(value.operands()[term])) part = part + value.operands()[term] * value.coefficients()[term];
    }
    return part;
  }

  /// As I64.
  TensorId compute(const Sym& value) {
    const auto known = computed_.find(value);
    return known != computed_.end() ? known->second : computed_[value] = expand(value);
  }

 private:
  TensorId expand(const Sym& value) {
    if (is_direct(value)) return append_({.code = IndexValue, .attributes = Formula{value}}, DType::I64);
    switch (value.kind()) {
      case Sym::Kind::Symbol: return widen(elements_.at(value.id()));
      case Sym::Kind::Sum: return sum(value);
      case Sym::Kind::Product: return fold(Mul, value.operands());
      case Sym::Kind::FloorDiv: return fold(FloorDiv, value.operands());
      case Sym::Kind::Min: return fold(Min, value.operands());
      case Sym::Kind::Max: return fold(Max, value.operands());
      default: break;
    }
    const Op compare{.code = value.kind() == Sym::Kind::IsZero ? Eq : Le,
                     .inputs = {compute(0), compute(value.operands()[0])}};
    return widen(append_(compare, DType::Bool));
  }

  TensorId widen(TensorId tensor) {
    if (program_[tensor].dtype == DType::I64) return tensor;
    return append_({.code = Cast, .inputs = {tensor}, .attributes = Conversion{}}, DType::I64);
  }

  TensorId apply(OpCode code, TensorId a, TensorId b) { return append_({.code = code, .inputs = {a, b}}, DType::I64); }

  TensorId fold(OpCode code, std::span<const Sym> operands) {
    TensorId total = compute(operands[0]);
    for (const Sym& operand : operands.subspan(1)) total = apply(code, total, compute(operand));
    return total;
  }

  TensorId sum(const Sym& value) {
    const Sym direct = direct_part(value);
    TensorId total = direct == 0 ? TensorId::None : compute(direct);
    for (std::size_t position = 0; position < value.operands().size(); ++position) {
      if (is_direct(value.operands()[position])) continue;
      TensorId term = compute(value.operands()[position]);
      if (const std::int64_t factor = value.coefficients()[position]; factor != 1)
        term = apply(Mul, term, compute(factor));
      total = total == TensorId::None ? term : apply(Add, total, term);
    }
    return total;
  }

  const Program& program_;
  const std::map<SymbolId, TensorId>& elements_;
  const std::function<TensorId(Op, DType)>& append_;
  std::map<Sym, TensorId> computed_;
};

}  // namespace

IndirectIndex expand_indirect_index(const Program& program, std::span<const Sym> index,
                                    const std::map<SymbolId, TensorId>& elements,
                                    const std::function<TensorId(Op, DType)>& append) {
  Expander expander(program, elements, append);
  IndirectIndex expanded;
  for (int dim = 0; dim < std::ssize(index); ++dim) {
    const Sym rest = index[dim] - expanded.access.index.emplace_back(expander.direct_part(index[dim]));
    if (rest == 0) continue;
    expanded.access.indirect_dims.push_back(dim);
    expanded.inputs.push_back(rest.is_symbol() ? elements.at(rest.id()) : expander.compute(rest));
  }
  return expanded;
}

}  // namespace tw
