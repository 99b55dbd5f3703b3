#include "ir/printer.h"

#include <array>

#include "support/text.h"

namespace tw {
namespace {

class Printer {
 public:
  Printer(const Program& program, Names& names) : program_(program), names_(names) {}

  std::string print() {
    text_ = cat("kernel ", program_.name, "  # ", program_.stage, " graph\n");
    for (const Parameter& parameter : program_.parameters) {
      if (parameter.kind == Parameter::Kind::Integer) {
        text_ += cat("  integer ", names_(parameter.symbol), '\n');
        continue;
      }
      const Tensor& tensor = program_[parameter.tensor];
      text_ += cat(parameter.kind == Parameter::Kind::Result ? "  result " : "  argument ", typed(parameter.tensor));
      if (!tensor.strides.empty()) text_ += cat(" strides ", list(tensor.strides));
      if (tensor.alias_class != 0) text_ += cat(" alias class ", tensor.alias_class);
      text_ += '\n';
    }
    print(program_.body, "  ");
    return text_;
  }

  std::string attributes_of(const Op& op) {
    return std::visit([&](const auto& attributes) { return describe(op, attributes); }, op.attributes);
  }

 private:
  void print(const Region& region, const std::string& indent) {
    for (const Op& op : region) {
      text_ += indent;
      if (op.result != TensorId::None) text_ += cat(typed(op.result), " = ");
      text_ += info(op.code).name;
      if (op.target != TensorId::None) text_ += cat(' ', names_(op.target), " <-");
      if (!op.inputs.empty()) text_ += cat(' ', join(op.inputs, ", ", [&](TensorId input) { return names_(input); }));
      text_ += attributes_of(op);
      if (op.where && (!last_line_ || op.where->line != last_line_->line || op.where->label != last_line_->label)) {
        text_ += cat("  # line ", op.where->line, op.where->label.empty() ? "" : ", ", op.where->label);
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
    return is_float(program_[op.result].dtype) ? cat(' ', literal.real) : cat(' ', literal.integer);
  }
  std::string describe(const Op& /*op*/, const Formula& formula) { return cat(' ', names_(formula.value)); }
  static std::string describe(const Op& /*op*/, const Conversion& conversion) {
    return cat(conversion.rounding == Rounding::Default ? "" : cat(' ', conversion.rounding),
               conversion.saturate ? " saturating" : "");
  }
  std::string describe(const Op& /*op*/, const Storage& storage) {
    return cat(storage.zeroed ? " zeroed" : "", storage.on_stack ? " on the stack" : "",
               storage.reuses == TensorId::None ? "" : cat(" in place of ", names_(storage.reuses)));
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
    if (access.indirect_dim >= 0) text += cat(" indirect in dim ", access.indirect_dim);
    if (access.combiner != Combiner::None) text += cat(" by ", access.combiner);
    if (access.adds != 0) text += cat(" adding if ", names_(access.adds));
    if (op.code == OpCode::SortInto)
      text += cat(" first ", names_(access.count), access.descending ? " descending" : "");
    return text;
  }
  std::string describe(const Op& /*op*/, const Binding& binding) {
    const std::string values = binding.values.empty() ? "" : cat(' ', list(binding.values));
    return cat(values, " as ", list(binding.symbols));
  }
  std::string describe(const Op& op, const Assertion& assertion) {
    const std::string condition = op.code == OpCode::Check ? cat(' ', names_(assertion.condition)) : "";
    return cat(condition, " else \"", program_.messages[assertion.message].text, "\" ", list(assertion.values));
  }
  std::string describe(const Op& /*op*/, const Probe& probe) { return cat(" #", probe.id, ' ', list(probe.values)); }
  std::string describe(const Op& /*op*/, const Loop& loop) {
    std::string text = cat(' ', names_(loop.index));
    text += cat(" < ", names_(loop.trips));
    if (loop.inspected) text += " running ahead,";
    if (loop.parallel) return cat(text, " parallel, work ", names_(loop.work));
    return loop.independent ? text + " independent" : text;
  }
  std::string describe(const Op& /*op*/, const Domain& domain) {
    std::string text = cat(' ', list(domain.extents));
    for (std::size_t axis = 0; axis < domain.extents.size(); ++axis) {
      if (domain.reduces(axis)) text += cat(" sweeping a", axis);
    }
    return text;
  }

  const Program& program_;
  Names& names_;
  std::string text_;
  Location last_line_;
};

}  // namespace

std::string to_string(const Program& program) {
  Names names(program);
  return Printer(program, names).print();
}

std::string attributes_text(const Program& program, const Op& op, Names& names) {
  return Printer(program, names).attributes_of(op);
}

std::string to_string(Stage stage) {
  return std::array{"recorded", "tensor", "tile", "block", "execute"}[static_cast<std::size_t>(stage)];
}

std::string to_string(Combiner combiner) {
  return std::array{"Replace", "Sum", "Prod", "Max", "Min"}[static_cast<std::size_t>(combiner)];
}

std::string to_string(Rounding rounding) {
  constexpr std::array kNames{"Default", "NearestEven", "NearestAway", "Floor", "Ceil", "Trunc", "Odd"};
  return kNames[static_cast<std::size_t>(rounding)];
}

}  // namespace tw
