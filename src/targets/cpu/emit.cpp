#include "targets/cpu/emit.h"

#include <algorithm>

#include "passes/addressing.h"
#include "passes/workload.h"
#include "targets/common/kernel_emitter.h"
#include "targets/common/scout_emitter.h"
#include "targets/cpu/blocks.h"

namespace tw::cpu {
namespace {

class CpuEmitter final : public KernelEmitter {
 public:
  CpuEmitter(const Program& program, bool is_traced)
      : KernelEmitter(program),
        prefetches_(plan_prefetches(program)),
        blocks_(blocks_of(program)),
        is_traced_(is_traced) {}

  Source emit_source() {
    out_.open(
        R"(extern "C" __attribute__((visibility("default"))) bool tilewright_main(const Argument* arguments, Context* context))");
    emit_body();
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
  void emit_iteration(const Op& loop) override {
    out_.line("if (is_interrupted(context)) return fail(context, Fault::kInterrupted);");
    emit(loop.regions[0]);
  }

  void emit_parallel_loop(const Op& op) override {
    const auto& loop = op.as<Loop>();
    const std::string work = join(std::vector{loop.trips, loop.work, loop.inner_trips}, ", ",
                                  [&](const Sym& value) { return names_(value); });
    if (loop.runs_ahead) {
      emit_run_ahead(op, work);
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
  void emit_run_ahead(const Op& op, const std::string& work) {
    const Scouting scouting(program_, op);
    const std::vector<TensorId>& carried = scouting.carried();
    const std::string index = names_(op.as<Loop>().index);
    const auto rename_carried = [&] {
      for (std::size_t slot = 0; slot < carried.size(); ++slot)
        out_.line("i64* const ", names_(carried[slot]), " = state + ", slot, ';');
    };
    out_.open();
    out_.line("i64 carried[kMostCarried] = {", join(carried, ", ", [&](TensorId id) { return cat(names_(id), "[0]"); }),
              "};");
    out_.open("const auto scout = [=](i64 ", index, ", i64* state, Box* boxes) TL_LAMBDA");
    rename_carried();
    emit_scout(program_, scouting, op.regions[0], names_, out_);
    out_.line("return true;");
    out_.close(";");
    out_.open("const auto step = [=](Context* context, i64 ", index, ", i64* state) TL_LAMBDA");
    rename_carried();
    emit_iteration(op);
    out_.line("return true;");
    out_.close(";");
    out_.line("if (!run_ahead(context, {", work, "}, ", scouting.watched().size(), ", ", carried.size(),
              ", carried, scout, step)) return false;");
    for (std::size_t slot = 0; slot < carried.size(); ++slot)
      out_.line(names_(carried[slot]), "[0] = carried[", slot, "];");
    out_.close();
  }

  void emit_block(const Op& block) override {
    // The C++ compiler's time grows faster than the size of a function, so a long kernel is many small ones.
    constexpr std::size_t kMostInlineBlocks = 24;
    const bool outlined = blocks_.size() > kMostInlineBlocks;
    if (outlined) out_.open("if (!outlined([=]() TL_LAMBDA");
    if (is_traced_) open_tracing(block);
    (has_engine(block) ? emit_engine_block : emit_vector_block)(program_, block, {out_, names_, needs_, prefetches_});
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
