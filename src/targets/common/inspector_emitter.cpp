#include "targets/common/inspector_emitter.h"

#include <algorithm>

#include "passes/analysis/addressing.h"
#include "targets/common/statements.h"

namespace tw {
namespace {

class InspectorEmitter {
 public:
  InspectorEmitter(const Program& program, const Inspection& inspection, Names& names, SourceWriter& out)
      : program_(program), inspection_(inspection), names_(names), out_(out) {}

  void emit(const Region& region) {
    for (const Op& op : region) {
      if (!inspection_.needs(op)) continue;
      inspection_.runs(op) ? emit_known(op) : emit_touches(op);
    }
  }

 private:
  void emit_known(const Op& op) {
    switch (op.code) {
      case OpCode::Declare: out_.line("i64 ", names_(op.result), "[1] = {};"); return;
      case OpCode::Block:
        out_.line(names_(sink_of(op).target), "[0] = ", names_(op.regions[0][0].as<Formula>().value), ';');
        return;
      case OpCode::Check: give_up_unless(op.as<Assertion>().condition); return;
      case OpCode::ReadScalar: guard_read(op); [[fallthrough]];
      case OpCode::Let: out_.line(scalar_definition(program_, op, names_)); return;
      case OpCode::For: out_.open(loop_header(op.as<Loop>().index, op.as<Loop>().trips, names_)); break;
      default: out_.open("if (", names_(op.as<Formula>().value), ')');
    }
    emit(op.regions[0]);
    out_.close();
    if (op.code == OpCode::For) return;
    out_.open("else");
    emit(op.regions[1]);
    out_.close();
  }

  /// The iteration's own check of this index may be one that the scalar part cannot make.
  void guard_read(const Op& op) {
    const Shape& shape = program_[op.inputs[0]].shape;
    for (std::size_t dim = 0; dim < shape.size(); ++dim) {
      const std::string index = names_(op.as<Binding>().values[dim]);
      out_.line("if (", index, " < 0 || ", index, " >= ", names_(shape[dim]), ") return false;");
    }
  }

  void give_up_unless(const Sym& condition) { out_.line("if (!(", names_(condition), ")) return false;"); }

  void emit_touches(const Op& op) {
    const std::vector<TensorId>& watched = inspection_.watched();
    const auto list = [&](const std::vector<Sym>& values) {
      return join(values, ", ", [&](const Sym& value) { return names_(value); });
    };
    for (const Footprint& access : footprints(program_, op)) {
      const auto position = std::ranges::find(watched, access.tensor);
      if (position == watched.end()) continue;
      const Inspection::Bounds bounds = inspection_.bounds_of(access);
      out_.line("if (", names_(bounds.exists), ") touch<", bounds.low.size(), ">(boxes[", position - watched.begin(),
                "], {", list(bounds.low), "}, {", list(bounds.high), "});");
    }
  }

  const Program& program_;
  const Inspection& inspection_;
  Names& names_;
  SourceWriter& out_;
};

}  // namespace

void emit_inspector(const Program& program, const Inspection& inspection, const Region& body, Names& names,
                    SourceWriter& out) {
  InspectorEmitter(program, inspection, names, out).emit(body);
}

}  // namespace tw
