#include "targets/common/kernel_emitter.h"

#include <algorithm>

#include "ir/walk.h"
#include "passes/addressing.h"

namespace tw {
namespace {

bool takes_scratch(const Op& op) {
  return op.code == OpCode::Declare && !op.as<Storage>().on_stack && op.as<Storage>().reuses == TensorId::None;
}

}  // namespace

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

std::string failure_call(const Assertion& assertion, Names& names, std::string_view witness) {
  std::string call = cat("fail(context, ", assertion.message, witness.empty() ? "" : ", ", witness);
  for (const Sym& value : assertion.values) call += cat(", ", names(value));
  return call + ')';
}

void KernelEmitter::emit_body() {
  emit_parameters();
  emit(program_.body);
  out_.line("return true;");
}

void KernelEmitter::emit_parameters() {
  const std::vector<bool> written = written_tensors(program_);
  for (std::size_t position = 0; position < program_.parameters.size(); ++position) {
    const Parameter& parameter = program_.parameters[position];
    const std::string argument = cat("arguments[", position, ']');
    if (parameter.kind == Parameter::Kind::Integer) {
      out_.line("const i64 ", names_(parameter.symbol), " = *static_cast<const i64*>(", argument, ".data);");
      continue;
    }
    const Tensor& tensor = program_[parameter.tensor];
    const std::string pointer = cat(written[number(parameter.tensor)] ? "" : "const ", tensor.dtype, '*');
    out_.line(pointer, " const ", names_(parameter.tensor), " = static_cast<", pointer, ">(", argument, ".data);");
    if (parameter.kind == Parameter::Kind::Result) continue;
    for (const auto& [field, values] : {std::pair("shape", &tensor.shape), std::pair("strides", &tensor.strides)}) {
      for (std::size_t dim = 0; dim < values->size(); ++dim) {
        const Sym& value = (*values)[dim];
        if (value.is_symbol()) out_.line("const i64 ", names_(value), " = ", argument, '.', field, '[', dim, "];");
      }
    }
  }
}

void KernelEmitter::emit(const Region& region) {
  if (std::ranges::any_of(region, takes_scratch)) out_.line("Scratch scratch(context);");
  for (const Op& op : region) emit(op);
}

void KernelEmitter::emit(const Op& op) {
  const SourceWriter::OnBehalf owner(out_, op);
  if (op.code != OpCode::Declare && op.code != OpCode::Let) out_.locate(op.where);
  switch (op.code) {
    case OpCode::Declare: emit_declaration(op); break;
    case OpCode::Block: emit_block(op); break;
    case OpCode::Let:
    case OpCode::ReadScalar: out_.line(scalar_definition(program_, op, names_)); break;
    case OpCode::Check: {
      const std::string holds = names_(op.as<Assertion>().condition);
      out_.line("if (!(", holds, ")) return ", failure_call(op.as<Assertion>(), names_), ';');
      break;
    }
    case OpCode::If:
      out_.open("if (", names_(op.as<Formula>().value), ')');
      emit(op.regions[0]);
      out_.close();
      if (op.regions[1].empty()) break;
      out_.open("else");
      emit(op.regions[1]);
      out_.close();
      break;
    case OpCode::For: {
      if (op.as<Loop>().parallel) {
        emit_parallel_loop(op);
        break;
      }
      out_.open(loop_header(op.as<Loop>().index, op.as<Loop>().trips, names_));
      emit_iteration(op);
      out_.close();
      break;
    }
    default: internal_error(cat("the execute graph has a ", info(op.code).name, " outside a block"));
  }
}

void KernelEmitter::emit_declaration(const Op& op) {
  const Tensor& tensor = program_[op.result];
  const auto& storage = op.as<Storage>();
  const std::string name = names_(op.result);
  const std::string pointer = cat(tensor.dtype, "* const ", name, " = ");
  if (storage.on_stack) {
    const std::int64_t count = std::max<std::int64_t>(most_bytes(tensor).value_or(0) / info(tensor.dtype).bytes, 1);
    out_.line(tensor.dtype, ' ', name, "_memory[", count, "];");
    out_.line(pointer, name, "_memory;");
  } else if (storage.reuses != TensorId::None) {
    out_.line(pointer, "reinterpret_cast<", tensor.dtype, "*>(", names_(storage.reuses), ");");
  } else {
    out_.line(pointer, "scratch.take<", tensor.dtype, ">(",
              join(tensor.shape, ", ", [&](const Sym& dim) { return names_(dim); }), ");");
    out_.line("if (", name, " == nullptr) return false;");
  }
}

}  // namespace tw
