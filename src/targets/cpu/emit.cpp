#include "targets/cpu/emit.h"

#include <algorithm>

#include "ir/parameters.h"
#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/matmuls.h"
#include "passes/analysis/workload.h"
#include "targets/common/inspector_emitter.h"
#include "targets/common/statements.h"
#include "targets/cpu/blocks.h"

namespace tw::cpu {
namespace {

bool takes_scratch(const Op& op) {
  return op.code == OpCode::Declare && op.as<Storage>().space == MemorySpace::Scratch &&
         op.as<Storage>().reuses == TensorId::None;
}

class CpuEmitter {
 public:
  CpuEmitter(const Program& program, bool is_traced)
      : program_(program),
        names_(program),
        prefetches_(plan_prefetches(program)),
        blocks_(blocks_of(program)),
        is_traced_(is_traced) {}

  Source emit_source() {
    out_.open(
        R"(extern "C" __attribute__((visibility("default"))) bool tilewright_main(const Argument* arguments, Context* context))");
    emit_parameters();
    emit(program_.body);
    out_.line("return true;");
    out_.close();
    std::string includes;
    for (const std::string& header : needs_.headers) includes += cat("#include \"", header, "\"\n");
    return {cat(includes, "\nnamespace tl {\n\n", out_.text(), "\n}  // namespace tl\n"),
            {needs_.support.begin(), needs_.support.end()}};
  }

  Listing list() {
    std::string text = emit_source().kernel;
    const std::string_view preamble(text.data(), text.find(out_.text()));
    std::vector<const Op*> owners(std::ranges::count(preamble, '\n'));
    owners.insert(owners.end(), out_.owners().begin(), out_.owners().end());
    owners.resize(std::ranges::count(text, '\n'));
    return {std::move(text), std::move(owners), names_};
  }

 private:
  void emit_parameters() {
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
          if (is_own_symbol(program_, value))
            out_.line("const i64 ", names_(value), " = ", argument, '.', field, '[', dim, "];");
        }
      }
    }
  }

  void emit(const Region& region) {
    if (std::ranges::any_of(region, takes_scratch)) out_.line("Scratch scratch(context);");
    for (const Op& op : region) emit(op);
  }

  void emit(const Op& op) {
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
      case OpCode::Condition: out_.line(condition_statement(op, names_)); break;
      case OpCode::If: emit_branch(op, names_, out_, [&](const Region& side) { emit(side); }); break;
      case OpCode::For: {
        if (op.as<Loop>().parallel) {
          emit_parallel_loop(op);
          break;
        }
        out_.open(loop_header(op.as<Loop>(), names_));
        emit_iteration(op);
        out_.close();
        break;
      }
      default: internal_error(cat("the execute graph has a ", info(op.code).name, " outside a block"));
    }
  }

  void emit_declaration(const Op& op) {
    const Tensor& tensor = program_[op.result];
    const auto& storage = op.as<Storage>();
    const std::string name = names_(op.result);
    const std::string pointer = cat(tensor.dtype, "* const ", name, " = ");
    if (storage.space == MemorySpace::Stack) {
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

  void emit_iteration(const Op& loop) {
    out_.line(kInterruptCheck);
    emit(loop.regions[0]);
  }

  void emit_parallel_loop(const Op& op) {
    const auto& loop = op.as<Loop>();
    const std::string work = join(std::vector{loop.trips, loop.work, loop.inner_trips}, ", ",
                                  [&](const Sym& value) { return names_(value); });
    if (loop.inspected) {
      emit_inspected_loop(op, work);
      return;
    }
    const std::string index = names_(loop.index);
    out_.open("if (!parallel_for(context, {", work, "}, [=](Context* context, i64 begin, i64 end) TL_LAMBDA");
    out_.open("for (i64 ", index, " = begin; ", index, " < end; ++", index, ')');
    emit_iteration(op);
    out_.close();
    out_.line("return true;");
    out_.close(")) return false;");
  }

  /// Inside both functions, the names of the carried integers stand for the iteration's copies of them.
  void emit_inspected_loop(const Op& op, const std::string& work) {
    const Inspection inspection(program_, op);
    const std::vector<TensorId>& carried = inspection.carried();
    const std::string index = names_(op.as<Loop>().index);
    const auto rename_carried = [&] {
      for (std::size_t slot = 0; slot < carried.size(); ++slot)
        out_.line("i64* const ", names_(carried[slot]), " = state + ", slot, ';');
    };
    out_.open();
    out_.line("i64 carried[kMostCarried] = {", join(carried, ", ", [&](TensorId id) { return cat(names_(id), "[0]"); }),
              "};");
    out_.open("const auto inspector = [=](i64 ", index, ", i64* state, Box* boxes) TL_LAMBDA");
    rename_carried();
    emit_inspector(program_, inspection, op.regions[0], names_, out_);
    out_.line("return true;");
    out_.close(";");
    out_.open("const auto step = [=](Context* context, i64 ", index, ", i64* state) TL_LAMBDA");
    rename_carried();
    emit_iteration(op);
    out_.line("return true;");
    out_.close(";");
    out_.line("if (!inspect_and_execute(context, {", work, "}, ", inspection.watched().size(), ", ", carried.size(),
              ", carried, inspector, step)) return false;");
    for (std::size_t slot = 0; slot < carried.size(); ++slot)
      out_.line(names_(carried[slot]), "[0] = carried[", slot, "];");
    out_.close();
  }

  void emit_block(const Op& block) {
    // The C++ compiler's time grows faster than the size of a function, so a long kernel is many small ones.
    constexpr std::size_t kMostInlineBlocks = 24;
    const bool outlined = blocks_.size() > kMostInlineBlocks;
    if (outlined) out_.open("if (!outlined([=]() TL_LAMBDA");
    if (is_traced_) open_tracing(block);
    const Output output{out_, names_, needs_, prefetches_};
    if (is_matmul(block) && MatmulOperands(program_, block).computes_right) {
      emit_dot_block(program_, block, output);
    } else {
      (has_engine(block) ? emit_engine_block : emit_vector_block)(program_, block, output);
    }
    if (is_traced_) out_.close();
    if (!outlined) return;
    out_.line("return true;");
    out_.close(")) return false;");
  }

  void open_tracing(const Op& block) {
    const Workload workload = workload_of(program_, block);
    const std::string points = names_(workload.points);
    needs_.headers.insert("cpu/tracing.h");
    out_.open();
    out_.line("const TracedBlock traced(context, ", std::ranges::find(blocks_, &block) - blocks_.begin(), ", ", points,
              ", ", names_(workload.flops), ");");
    for (const auto& [parameter, is_write, elements] : workload.traffic)
      out_.line(is_write ? "traced.writes(" : "traced.reads(", parameter, ", ", names_(elements), ");");
  }

  const Program& program_;
  Names names_;
  SourceWriter out_;
  Prefetches prefetches_;
  std::vector<const Op*> blocks_;
  bool is_traced_;
  Needs needs_{.headers = {"cpu/loops.h"}};
};

}  // namespace

Source emit(const Program& program) { return CpuEmitter(program, false).emit_source(); }

Source emit_traced(const Program& program) { return CpuEmitter(program, true).emit_source(); }

Listing list(const Program& program) { return CpuEmitter(program, false).list(); }

}  // namespace tw::cpu
