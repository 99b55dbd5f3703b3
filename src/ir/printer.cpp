#include "ir/printer.h"

#include <algorithm>
#include <cctype>
#include <unordered_set>

#include "ir/keywords.h"
#include "support/json.h"
#include "support/text.h"

namespace tw {
namespace {

std::string name_or_quoted(const std::string& name) {
  const auto is_in_word = [](unsigned char letter) {
    return letter < 128 && (std::isalnum(letter) != 0 || letter == '_');
  };
  const bool is_word = !name.empty() && std::ranges::all_of(name, is_in_word) && (name[0] < '0' || name[0] > '9');
  return is_word ? name : json_string(name);
}

std::string hints_text(const Op& op) {
  if (!op.hints) return "";
  std::string text;
  for (const auto& [name, hint] :
       {std::pair("vector_tile", op.hints->vector), std::pair("matrix_tile", op.hints->matrix)}) {
    if (hint.lengths.empty()) continue;
    text += cat(' ', name, " [", join(hint.lengths), ']');
    if (hint.strength != TileHint::Strength::Suggested) text += cat(' ', keyword(kHintStrengths, hint.strength));
  }
  return text;
}

class Printer {
 public:
  Printer(const Program& program, Names& names) : program_(program), names_(names) {}

  std::string print() {
    text_ = cat("kernel ", name_or_quoted(program_.name), "  # ", program_.stage, " graph\n");
    for (const Parameter& parameter : program_.parameters) {
      if (parameter.kind == Parameter::Kind::Integer) {
        text_ += cat("  integer ", definition(parameter.symbol), '\n');
        continue;
      }
      const Tensor& tensor = program_[parameter.tensor];
      std::string line =
          cat(parameter.kind == Parameter::Kind::Result ? "  result " : "  argument ", typed(parameter.tensor));
      if (!tensor.strides.empty()) line += cat(" strides ", list(tensor.strides));
      if (tensor.alias_class != 0) line += cat(" alias class ", tensor.alias_class);
      for (const Sym& dim : tensor.shape) print_unusual_bounds(dim, 0);
      for (const Sym& stride : tensor.strides) print_unusual_bounds(stride, std::nullopt);
      text_ += line + '\n';
    }
    print(program_.body, "  ");
    return text_;
  }

  std::string attributes_of(const Op& op) {
    return std::visit([&](const auto& attributes) { return describe(op, attributes); }, op.attributes) + hints_text(op);
  }

 private:
  void print_unusual_bounds(const Sym& value, const std::optional<Sym>& usual_lower) {
    if (!value.is_symbol() || defined_.contains(value.id())) return;
    const std::string text = definition(value);
    if (value.lower() != usual_lower || value.upper()) text_ += cat("  symbol ", text, '\n');
  }

  /// A new symbol, with its bounds. One that names what passes have removed is given as a constant.
  std::string definition(const Sym& symbol) {
    const auto text_of = [&](const std::optional<Sym>& bound, std::optional<std::int64_t> constant) {
      bool is_defined = bound.has_value();
      if (bound) for_each_symbol(*bound, [&](const Sym& each) { is_defined &= defined_.contains(each.id()); });
      return is_defined ? names_(*bound) : constant ? cat(Sym(*constant)) : "";
    };
    const std::string name = names_(symbol);
    const std::string range =
        cat(text_of(symbol.lower(), bounds(symbol).low), "..", text_of(symbol.upper(), bounds(symbol).high));
    defined_.insert(symbol.id());
    return range == ".." ? name : cat(name, " in ", range);
  }

  void print(const Region& region, const std::string& indent) {
    for (const Op& op : region) {
      text_ += indent;
      if (op.result != TensorId::None) text_ += cat(typed(op.result), " = ");
      if (!op.results.empty())
        text_ += cat(join(op.results, ", ", [&](TensorId result) { return typed(result); }), " = ");
      text_ += info(op.code).name;
      if (op.target != TensorId::None) text_ += cat(' ', names_(op.target), " <-");
      if (!op.inputs.empty() && op.code != OpCode::For)
        text_ += cat(' ', join(op.inputs, ", ", [&](TensorId input) { return names_(input); }));
      text_ += attributes_of(op);
      if (op.where && (!last_line_ || op.where->line != last_line_->line || op.where->label != last_line_->label)) {
        text_ +=
            cat("  # line ", op.where->line, op.where->label.empty() ? "" : cat(", ", json_string(op.where->label)));
        last_line_ = op.where;
      }
      text_ += '\n';
      for (const Region& inner : op.regions) {
        if (&inner != op.regions.data() && !inner.empty()) text_ += cat(indent, "else\n");
        print(inner, indent + "  ");
      }
    }
  }

  std::string list(const std::vector<Sym>& values) {
    return cat('[', join(values, ", ", [&](const Sym& value) { return names_(value); }), ']');
  }

  std::string typed(TensorId id) {
    const Tensor& tensor = program_[id];
    std::string text = cat(names_(id), ": ", tensor.dtype);
    return tensor.shape.empty() ? text : text + list(tensor.shape);
  }

  static std::string describe(const Op& /*op*/, std::monostate /*none*/) { return ""; }
  std::string describe(const Op& op, const Literal& literal) {
    return cat(op.code == OpCode::Exp ? " below " : " ",
               is_float(program_[op.result].dtype) ? cat(literal.real) : cat(literal.integer));
  }
  std::string describe(const Op& /*op*/, const Formula& formula) { return cat(' ', names_(formula.value)); }
  static std::string describe(const Op& /*op*/, const Conversion& conversion) {
    return cat(conversion.rounding == Rounding::Default ? "" : cat(' ', conversion.rounding),
               conversion.saturate ? " saturating" : "");
  }
  std::string describe(const Op& /*op*/, const Storage& storage) {
    std::string text = storage.zeroed ? " zeroed" : "";
    if (storage.space != MemorySpace::Scratch) text += cat(' ', keyword(kMemorySpaces, storage.space));
    if (storage.workspace_bytes) text += cat(" bytes ", names_(*storage.workspace_bytes));
    if (storage.copies > 1) text += cat(" copies ", storage.copies);
    if (storage.shared_bytes > 0) {
      text += cat(storage.space == MemorySpace::Shared ? "" : " or shared", " bytes ", storage.shared_bytes, " at ",
                  storage.shared_offset);
    }
    return storage.reuses == TensorId::None ? text : cat(text, " reusing ", names_(storage.reuses));
  }
  static std::string describe(const Op& /*op*/, const Synchronisation& barrier) {
    return cat(' ', keyword(kExecutionScopes, barrier.scope), barrier.propagates_failure ? " propagating failure" : "");
  }
  std::string describe(const Op& op, const Mapping& mapping) {
    const std::string text = cat(" at ", list(mapping.index));
    return mapping.valid == program_[op.result].shape ? text : cat(text, " valid ", list(mapping.valid));
  }
  static std::string describe(const Op& /*op*/, const Along& along) {
    return cat(" along ", along.axis, along.descending ? " descending" : "");
  }
  static std::string describe(const Op& /*op*/, const Reduction& reduction) {
    return cat(' ', reduction.combiner, " over [", join(reduction.axes), ']');
  }
  std::string describe(const Op& op, const Access& access) {
    std::string text = cat(" at ", list(access.index));
    if (!access.indirect_dims.empty()) text += cat(" indirect [", join(access.indirect_dims), ']');
    if (access.combiner != Combiner::None) text += cat(" by ", access.combiner);
    if (access.adds != 0) text += access.adds == 1 ? " adding" : cat(" adding if ", names_(access.adds));
    if (op.code == OpCode::SortInto)
      text += cat(" first ", names_(access.count), access.descending ? " descending" : "");
    return access.packing ? text + describe(op, *access.packing) : text;
  }
  static std::string describe(const Op& /*op*/, const Packing& packing) {
    const auto factors = [](std::string_view name, const std::vector<Packing::Factor>& all) {
      const auto each = [](const Packing::Factor& factor) { return cat(factor.dtype, " per ", factor.group); };
      return all.empty() ? "" : cat(' ', name, " [", join(all, ", ", each), ']');
    };
    return cat(" bits ", packing.bits, " zero ", packing.zero_point,
               packing.table.empty() ? "" : cat(" table [", join(packing.table), ']'), factors("scale", packing.scale),
               factors("offset", packing.offset));
  }
  std::string describe(const Op& /*op*/, const Binding& binding) {
    const std::string values = binding.values.empty() ? "" : cat(' ', list(binding.values));
    return cat(values, " as [", join(binding.symbols, ", ", [&](const Sym& symbol) { return definition(symbol); }),
               ']');
  }
  std::string describe(const Op& op, const Assertion& assertion) {
    const std::string condition = op.code == OpCode::Check ? cat(' ', names_(assertion.condition)) : "";
    const Message& message = program_.messages[assertion.message];
    const bool fills_all = message.fields == assertion.values.size() + (op.inputs.size() == 2 ? 1 : 0);
    return cat(condition, " else ", keyword(kErrorKinds, message.kind), ' ', json_string(message.text), ' ',
               list(assertion.values), fills_all ? "" : cat(" fields ", message.fields));
  }
  std::string describe(const Op& /*op*/, const Probe& probe) {
    return cat(" probe ", probe.id, ' ', list(probe.values));
  }
  std::string describe(const Op& op, const Loop& loop) {
    std::string text = cat(' ', names_(loop.index));
    defined_.insert(loop.index.id());
    if (loop.trips != Loop::kUnbounded) text += cat(" < ", names_(loop.trips));
    if (loop.origin != Loop::Origin::User) text += cat(' ', keyword(kLoopOrigins, loop.origin));
    if (loop.inspected) text += " inspected";
    if (loop.independent && !loop.parallel) text += " independent";
    if (loop.parallel == ExecutionScope::Thread) {
      text += cat(" parallel, work ", names_(loop.work));
    } else if (loop.parallel) {
      text += cat(" parallel on ", keyword(kExecutionScopes, *loop.parallel));
    }
    if (loop.parallel && loop.inner_trips != 0) text += cat(" ways ", names_(loop.inner_trips));
    if (loop.initiation_interval > 0) text += cat(" pipelined interval ", loop.initiation_interval);
    for (std::size_t position = 0; position < op.arguments.size(); ++position) {
      text += cat(position == 0 ? " carrying " : ", ", names_(op.arguments[position]), " = ");
      text += names_(op.inputs[position]);
    }
    return text;
  }
  std::string describe(const Op& /*op*/, const Domain& domain) {
    std::string text = cat(' ', list(domain.extents));
    for (std::size_t axis = 0; axis < domain.extents.size(); ++axis) {
      if (domain.reduces(axis)) text += cat(" reducing a", axis);
    }
    const auto length = [](std::int64_t forced) { return forced == Domain::kWhole ? "whole" : cat(forced); };
    return domain.forced_tile.empty() ? text : cat(text, " tile [", join(domain.forced_tile, ", ", length), ']');
  }

  const Program& program_;
  Names& names_;
  std::string text_;
  Location last_line_;
  std::unordered_set<SymbolId> defined_;
};

}  // namespace

std::string to_string(const Program& program) {
  Names names(program, Names::Locals::Named);
  return Printer(program, names).print();
}

std::string attributes_text(const Program& program, const Op& op, Names& names) {
  return Printer(program, names).attributes_of(op);
}

std::string to_string(Stage stage) { return std::string(keyword(kStages, stage)); }
std::string to_string(Combiner combiner) { return std::string(keyword(kCombiners, combiner)); }
std::string to_string(Rounding rounding) { return std::string(keyword(kRoundings, rounding)); }

}  // namespace tw
