#include "targets/common/statements.h"

#include "passes/analysis/addressing.h"

namespace tw {

std::string scalar_definition(const Program& program, const Op& op, Names& names) {
  const auto& binding = op.as<Binding>();
  std::string value;
  if (op.code == OpCode::Let) {
    value = names(binding.values[0]);
  } else {
    const Tensor& memory = program[op.inputs[0]];
    const std::string offset = names(address(memory, binding.values));
    value =
        cat("static_cast<i64>(", names(op.inputs[0]), '[', offset, "])", memory.dtype == DType::Bool ? " != 0" : "");
  }
  return cat("const i64 ", names(binding.symbols[0]), " = ", value, ';');
}

std::string loop_header(const Sym& index, const Sym& trips, Names& names) {
  const std::string name = names(index);
  return cat("for (i64 ", name, " = 0; ", name, " < ", names(trips), "; ++", name, ')');
}

std::string loop_header(const Loop& loop, Names& names) {
  if (!loop.conditional) return loop_header(loop.index, loop.trips, names);
  const std::string name = names(loop.index);
  return cat("for (i64 ", name, " = 0, more = 1; more != 0 && ", name, " < ", names(loop.trips), "; ++", name, ')');
}

std::string condition_statement(const Op& op, Names& names) {
  return cat("more = ", names(op.as<Formula>().value), ';');
}

std::string failure_call(const Assertion& assertion, Names& names, std::string_view witness) {
  std::string call = cat("fail(context, ", assertion.message, witness.empty() ? "" : ", ", witness);
  for (const Sym& value : assertion.values) call += cat(", ", names(value));
  return call + ')';
}

void emit_branch(const Op& op, Names& names, SourceWriter& out, const std::function<void(const Region&)>& emit_side) {
  out.open("if (", names(op.as<Formula>().value), ')');
  emit_side(op.regions[0]);
  out.close();
  if (op.regions[1].empty()) return;
  out.open("else");
  emit_side(op.regions[1]);
  out.close();
}

}  // namespace tw
