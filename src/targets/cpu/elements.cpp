#include "targets/cpu/elements.h"

#include <algorithm>

#include "ir/printer.h"
#include "passes/analysis/lane_offsets.h"
#include "support/text.h"
#include "targets/common/literals.h"
#include "targets/cpu/lane_positions.h"

namespace tw::cpu {
namespace {

std::string constant(DType dtype, const Literal& literal) {
  if (is_float(dtype)) return cat("splat<", compute_type(dtype), ">(", real_literal(literal.real), ')');
  if (dtype == DType::Bool) return cat("splat<i32>(", -literal.integer, ')');
  return cat("splat<", compute_type(dtype), ">(", Sym(literal.integer), ')');
}

/// The header that defines an elementwise op, where simd.h does not.
std::string_view header_for(OpCode code) {
  using enum OpCode;
  for (const OpCode common : {Exp, Exp2, Log, Log2, Log10, Tanh, Sigmoid, Erf}) {
    if (code == common) return "cpu/math.h";
  }
  const bool special = (code >= Cbrt && code <= Erfc) || code == Pow || code == Atan2 || code == Hypot;
  return special ? "cpu/special.h" : "cpu/loops.h";
}

}  // namespace

std::string identity_of(Combiner combiner, DType dtype) { return constant(dtype, identity_literal(combiner, dtype)); }

Elements::Elements(const Program& program, const Op& block, const LoopNest& nest, Names& names, Needs& needs)
    : program_(program), body_(block.regions[0]), nest_(nest), names_(names), needs_(needs) {
  for (const Op& op : block.regions[0]) {
    if (op.result != TensorId::None && varies(op)) varying_.insert(op.result);
  }
  if (nest.lanes) lookups_ = find_lookups(program, body_, [&](TensorId value) { return varying_.contains(value); });
}

bool Elements::varies(const Op& op) const {
  if (op.result == TensorId::None) return true;
  if (nest_.positions.contains(&op) && (!nest_.lanes || mentions(nest_.positions.at(&op), nest_.lanes->index)))
    return true;
  return std::ranges::any_of(op.inputs, [&](TensorId input) { return varying_.contains(input); });
}

void Elements::define(const Op& op, SourceWriter& out) {
  const auto lookup =
      std::ranges::find_if(lookups_, [&](const Lookup& each) { return std::ranges::count(each.chain, &op) > 0; });
  if (lookup == lookups_.end()) assign(op, out);
  if (lookup == lookups_.end() || lookup->chain.back() != &op) return;
  needs_.headers.insert("cpu/permutes.h");
  const SourceWriter::OnBehalf owner(out, op);
  const std::string code = names_(lookup->code);
  out.open("const auto ", names_(op.result), " = look_up<", lookup->cost, ">(", code, ", [&](Vec<i32> ", code,
           ") TL_LAMBDA");
  for (const Op* step : lookup->chain) assign(*step, out);
  const std::string& result = names_(op.result);
  out.line("return ", lookup->stored_as ? cat("cast<", *lookup->stored_as, ", f32>(", result, ')') : result, ';');
  out.close(");");
}

void Elements::assign(const Op& op, SourceWriter& out) {
  const SourceWriter::OnBehalf owner(out, op);
  const std::string text = expression(op);
  out.line("const auto ", names_(op.result), " = ", text, ';');
}

std::string Elements::expression(const Op& op) {
  switch (op.code) {
    case OpCode::Constant: return constant(program_[op.result].dtype, op.as<Literal>());
    case OpCode::IndexValue: return lane_positions(nest_.positions.at(&op), compute_type(program_[op.result].dtype));
    case OpCode::Load: return load(op);
    case OpCode::Copy: return names_(op.inputs[0]);
    default: return elementwise(op);
  }
}

std::string Elements::elementwise(const Op& op) {
  needs_.headers.emplace(header_for(op.code));
  const DType to = program_[op.result].dtype;
  if (const std::optional<Sym> remainder = masked_position(op)) return lane_positions(*remainder, to);
  const DType from = program_[op.inputs[0]].dtype;
  const std::string inputs = join(op.inputs, ", ", [&](TensorId input) { return names_(input); });
  if (op.code == OpCode::Exp && to == DType::F32 && std::holds_alternative<Literal>(op.attributes)) {
    return cat("exp_of_nonpositive(", inputs, ')');
  }
  if (op.code == OpCode::Bitcast) return cat("bitcast<", to, ", ", from, ">(", inputs, ')');
  if (op.code == OpCode::Cast) {
    const auto& [rounding, saturate] = op.as<Conversion>();
    const bool plain = rounding == Rounding::Default && !saturate;
    const std::string mode = plain ? "" : cat(", Rounding::", rounding, saturate ? ", true" : "");
    return cat("cast<", to, ", ", from, mode, ">(", inputs, ')');
  }
  const std::string call = cat(info(op.code).name, '(', inputs, ')');
  return is_integer(to) && to != compute_type(to) ? cat("wrap<", to, ">(", call, ')') : call;
}

std::string Elements::lane_positions(const Sym& position, DType dtype) {
  if (!nest_.lanes) return cat("splat<", dtype, ">(", names_(position), ')');
  if (!slope_in_vector(position, nest_.lanes->index)) needs_.headers.insert("cpu/permutes.h");
  return positions_in_vector(position, nest_.lanes->index, dtype, names_);
}

/// The low bits of a position are a remainder, which may be the same in every vector.
std::optional<Sym> Elements::masked_position(const Op& op) const {
  const DType dtype = program_[op.result].dtype;
  if (op.code != OpCode::And || !nest_.lanes || dtype != compute_type(dtype)) return std::nullopt;
  const Op& position = *std::ranges::find(body_, op.inputs[0], &Op::result);
  const Op& mask = *std::ranges::find(body_, op.inputs[1], &Op::result);
  if (position.code != OpCode::IndexValue || mask.code != OpCode::Constant || !varies(position)) return std::nullopt;
  const std::int64_t bits = mask.as<Literal>().integer;
  if (bits < 0 || bits >= kMostLanes || (bits & (bits + 1)) != 0) return std::nullopt;
  const Sym remainder = floor_mod(nest_.positions.at(&position), bits + 1);
  return lane_offsets(remainder, nest_.lanes->index) ? std::optional(remainder) : std::nullopt;
}

Sym Elements::indirect_stride(const Op& op, std::size_t index) const {
  return strides_of(program_[memory(op)])[op.as<Access>().indirect_dims[index]];
}

bool Elements::has_varying_index(const Op& op) const {
  return std::ranges::any_of(op.indirect_inputs(), [&](TensorId index) { return varying_.contains(index); });
}

bool Elements::is_scattered(const Op& op) const { return !nest_.lane_step(op) || has_varying_index(op); }

std::string Elements::pointer(const Op& op) {
  std::string text = names_(memory(op));
  if (const Sym& position = nest_.positions.at(&op); position != 0) text += cat(" + (", names_(position), ')');
  for (std::size_t index = 0; index < op.indirect_inputs().size(); ++index) {
    text += cat(" + static_cast<i64>(", names_(op.indirect_inputs()[index]), "[0]) * (",
                names_(indirect_stride(op, index)), ')');
  }
  return text;
}

std::string Elements::offsets(const Op& op) {
  std::string text = lane_positions(nest_.positions.at(&op), DType::I64);
  for (std::size_t index = 0; index < op.indirect_inputs().size(); ++index) {
    text += cat(" + convert<i64>(", names_(op.indirect_inputs()[index]), ") * static_cast<i64>(",
                names_(indirect_stride(op, index)), ')');
  }
  return text;
}

std::optional<std::string> Elements::shuffled_load(const Op& op) {
  if (!nest_.lanes || has_varying_index(op)) return std::nullopt;
  const Sym& position = nest_.positions.at(&op);
  const Sym& index = nest_.lanes->index;
  const std::optional<Sym> step = nest_.lane_step(op);
  if (step && (*step == 0 || *step == 1 || *step == 2 || !is_shuffled(position, index))) return std::nullopt;
  const std::optional<Distances> distances = distances_in_vector(position, index, names_);
  if (!distances) return std::nullopt;
  needs_.headers.insert("cpu/permutes.h");
  const std::string start = pointer(op);
  if (const std::optional<LaneOffsets> offsets = lane_offsets(position, index))
    return cat("load_pattern<", to_text(*offsets), ">(", start, ", lanes)");
  return cat("load_near<", creeps(position, index) ? "true" : "false", ">(", start, ", ", distances->vector,
             ", lanes)");
}

std::string Elements::load(const Op& op) {
  if (const std::optional<std::string> text = shuffled_load(op)) return *text;
  if (is_scattered(op)) return cat("gather(", names_(memory(op)), ", ", offsets(op), ", lanes)");
  const Sym step = nest_.lane_step(op).value_or(0);
  const std::string start = pointer(op);
  if (step == 0) return cat("load_one(", start, ')');
  if (step == 2) return cat("load_every_other(", start, ", lanes)");
  return step == 1 ? cat("load(", start, ", lanes)") : cat("load_strided(", start, ", ", names_(step), ", lanes)");
}

std::string Elements::store(const Op& op, const std::string& value, bool exact) {
  exact = exact || std::ranges::any_of(lookups_, [&](const Lookup& lookup) {
            return lookup.stored_as && lookup.chain.back()->result == op.inputs[0];
          });
  const Combiner combiner = op.code == OpCode::Store ? op.as<Access>().combiner : Combiner::None;
  const Sym step = nest_.lane_step(op).value_or(0);
  // Only a reduction writes once for all the lanes; the lanes of a scatter take turns.
  if (is_scattered(op) || (step == 0 && op.code == OpCode::Store && nest_.lanes)) {
    return cat("scatter<", combiner, ">(", names_(op.target), ", ", offsets(op), ", ", value, ", lanes);");
  }
  const std::string stored = combiner == Combiner::None ? value : cat(combiner, "::apply(", load(op), ", ", value, ')');
  const std::string start = pointer(op);
  if (step == 0) return cat("store_one(", start, ", ", stored, ");");
  if (step != 1) return cat("store_strided(", start, ", ", names_(step), ", ", stored, ", lanes);");
  return cat(exact && combiner == Combiner::None ? "store_exact(" : "store(", start, ", ", stored, ", lanes);");
}

}  // namespace tw::cpu
