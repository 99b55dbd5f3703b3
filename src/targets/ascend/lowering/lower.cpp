#include "targets/ascend/lowering/lower.h"

#include <algorithm>
#include <utility>

#include "abi.h"
#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "targets/ascend/graph/stages.h"
#include "targets/ascend/lowering/scalar_text.h"
#include "targets/ascend/lowering/transfers.h"
#include "targets/common/statements.h"

namespace tw::ascend {
namespace {

using Kind = Statement::Kind;

class CoreLowering {
 public:
  CoreLowering(const Plan& plan, Units unit, const std::set<MemoryId>& written, Names& names, TileBudgets& budgets,
               Lowered& lowered)
      : plan_(plan),
        program_(plan.program),
        unit_(unit),
        slabs_(lowered.slabs),
        out_(plan.chip, names, lowered.cores.emplace_back(), lowered.remarks),
        context_{
            program_,
            plan.work,
            plan.sizes,
            written,
            budgets,
            out_,
            TileCache(program_),
            [this](int message, const auto& values, Statement tiles) { fail(message, values, std::move(tiles)); }} {}

  void run() {
    const bool is_mixed = plan_.units == kBoth;
    const auto define = [&](const std::string& name, std::string_view value, bool varies = false) {
      out_.add(cat(varies ? "" : "const ", "i64 ", name, " = ", value, ';'), name);
    };
    define("group", "get_block_idx()");
    define("subblock", "get_subblockid()");
    define("vector_core", is_mixed ? "2 * group + subblock" : "group");
    define("core", !is_mixed ? "group" : unit_ == kCube ? "3 * group" : "3 * group + 1 + subblock");
    for (const char* counter : {"chip_tasks", "group_tasks"}) define(counter, "0", true);
    for (const char* counter : {"chip_epoch", "group_epoch"}) define(counter, "1", true);
    scope([&] { lower(program_.body); });
  }

 private:
  /// Where a core goes when a check fails, and how it tells the others.
  struct Exit {
    std::string label;
    std::string notice;
  };

  void scope(const Assembler::Body& body) { out_.nest({.kind = Kind::Branch, .always_runs = true}, body); }

  [[nodiscard]] bool is_on_chip() const { return scope_ == ExecutionScope::Device; }

  [[nodiscard]] std::string counter(std::string_view name) const {
    return cat(is_on_chip() ? "chip_" : "group_", name);
  }

  void lower(const Region& region) {
    for (auto op = region.begin(); op != region.end(); ++op) {
      if (op->code != OpCode::Declare && op->code != OpCode::Let) out_.locate(op->where);
      if (op + 1 != region.end() && propagates_failure(op[1])) {
        propagate_failure([&] { lower(*op); });
        ++op;
      } else {
        lower(*op);
      }
    }
  }

  /// Runs the body and a barrier, where all stop if any has failed. The flag holds the epoch that failed, so that a
  /// slow core never takes a later failure for this one.
  void propagate_failure(const Assembler::Body& body) {
    const std::string flag = cat("failure_flag(workspace, ", is_on_chip() ? "0" : "1 + group", ')');
    const std::string epoch = counter("epoch");
    const Exit outer = std::exchange(exit_, {out_.names().fresh("failed"), cat("publish(", flag, ", ", epoch, ");")});
    scope(body);
    out_.add(cat(std::exchange(exit_, outer).label, ":;"));
    lower_barrier();
    out_.branch(cat("read_afresh<i64>(", flag, ") == ", epoch, "++"), [&] { leave(); });
  }

  void leave() {
    if (!exit_.notice.empty()) out_.add(exit_.notice);
    out_.add({.kind = Kind::Exit, .text = cat("goto ", exit_.label, ';')});
  }

  void fail(int message, const std::vector<std::string>& values, Statement statement) {
    statement.text = cat("record_failure(records, ticket, core, ", join(position_), ", ", message,
                         values.empty() ? "" : ", ", join(values), ");");
    out_.add(std::move(statement));
    leave();
  }

  void lower_barrier() {
    std::string text;
    if (is_on_chip()) {
      text = cat("SYNCALL<SyncCoreType::",
                 plan_.units == kBoth ? "Mix"
                 : unit_ == kCube     ? "AICOnly"
                                      : "AIVOnly",
                 ">();");
    } else if (plan_.chip.family->has_registers) {
      text = unit_ == kCube ? "wait_intra_block(PIPE_S, 0);\nwait_intra_block(PIPE_S, 16);\n"
                              "set_intra_block(PIPE_FIX, 1);\nset_intra_block(PIPE_FIX, 17);"
                            : "set_intra_block(PIPE_MTE3, 0);\nwait_intra_block(PIPE_S, 1);";
    } else {
      text = unit_ == kCube ? "wait_flag_dev(0);\nffts_cross_core_sync(PIPE_FIX, within_group(1));"
                            : "ffts_cross_core_sync(PIPE_MTE3, within_group(0));\nwait_flag_dev(1);";
    }
    out_.add({.kind = Kind::CoreBarrier, .text = std::move(text)});
  }

  /// No tile stays in UB across a loop's or a branch's edge.
  void lower_inner(const Region& region) {
    context_.cache.forget_all();
    lower(region);
    context_.cache.forget_all();
  }

  void lower(const Op& op) {
    switch (op.code) {
      case OpCode::Declare: declare(op); break;
      case OpCode::Let:
      case OpCode::ReadScalar: bind(op); break;
      case OpCode::Block: lower_block(op); break;
      case OpCode::Barrier: lower_barrier(); break;
      case OpCode::Check: {
        const auto& assertion = op.as<Assertion>();
        std::vector<std::string> values;
        for (const Sym& value : assertion.values) values.push_back(out_.text_of(value));
        out_.branch(cat("!(", out_.text_of(assertion.condition), ')'), [&] { fail(assertion.message, values, {}); });
        break;
      }
      case OpCode::Condition: out_.add(condition_statement(op, out_.names()), "more"); break;
      case OpCode::If:
        out_.branch(
            out_.text_of(op.as<Formula>().value), [&] { lower_inner(op.regions[0]); },
            [&] { lower_inner(op.regions[1]); });
        break;
      case OpCode::For:
        if (op.as<Loop>().parallel) {
          lower_parallel_loop(op);
        } else if (const auto& loop = op.as<Loop>(); loop.initiation_interval > 0) {
          lower_pipelined_loop(op, out_.text_of(max(loop.trips, 0)), [](const std::string& turn) { return turn; });
        } else if (loop.conditional) {
          out_.nest({.kind = Kind::Loop, .text = loop_header(loop, out_.names()), .repeats = true},
                    [&] { lower_inner(op.regions[0]); });
        } else {
          out_.loop(op.as<Loop>().index, op.as<Loop>().trips, op.as<Loop>().independent,
                    [&] { lower_inner(op.regions[0]); });
        }
        break;
      default: internal_error(cat("the execute graph has a ", info(op.code).name, " outside a block"));
    }
  }

  void lower_block(const Op& block) {
    out_.enter_block(block);
    const OpCode sink = sink_of(block).code;
    (sink == OpCode::MatmulInto ? lower_matmul
     : sink == OpCode::SortInto ? lower_sort
                                : lower_vector_block)(context_, block);
  }

  /// Every core counts the tasks, so that all agree on who is next and on the order of failures.
  void lower_parallel_loop(const Op& op) {
    const auto& loop = op.as<Loop>();
    const ExecutionScope inner = loop.parallel.value();
    const bool on_vector_cores = inner == ExecutionScope::VectorCore;
    const std::string tasks = counter("tasks");
    const std::string first = out_.names().fresh("first_task");
    out_.add(cat("const i64 ", first, " = ", tasks, ';'), first);
    out_.add(cat(tasks, " += ", out_.text_of(max(loop.trips, 0)), ';'), tasks);
    if (inner == (unit_ == kCube ? ExecutionScope::VectorCore : ExecutionScope::CubeCore)) return;

    const bool on_chip = is_on_chip();
    const std::string member = on_vector_cores ? (on_chip ? "vector_core" : "subblock") : (on_chip ? "group" : "0");
    const std::string members = on_vector_cores ? (on_chip ? "vector_cores" : "2") : (on_chip ? "groups" : "1");
    const std::string index = out_.text_of(loop.index);
    std::string& order = position_[on_chip ? 0 : 1];
    const std::string outer_order = std::exchange(order, cat("2 * (", first, " + ", index, ") + 1"));
    const ExecutionScope outer = std::exchange(scope_, inner);
    const std::string start = cat("first_iteration(", member, ", ", members, ", ", first, ')');
    if (loop.initiation_interval > 0) {
      const std::string own = out_.define(DType::I64, start);
      lower_pipelined_loop(op, cat('(', out_.text_of(max(loop.trips, 0)), " - ", own, " + groups - 1) / groups"),
                           [&](const std::string& turn) { return cat(own, " + ", turn, " * groups"); });
    } else {
      out_.nest({.kind = Kind::Loop,
                 .text = cat("for (i64 ", index, " = ", start, "; ", index, " < ", out_.text_of(loop.trips), "; ",
                             index, " += ", members, ')'),
                 .repeats = !provably_le(loop.trips, 1),
                 .is_independent = true},
                [&] { lower_inner(op.regions[0]); });
    }
    scope_ = outer;
    order = outer_order;
  }

  /// These cores take `count` turns at the loop's body. Between two barriers they run every stage whose time it is.
  void lower_pipelined_loop(const Op& op, const std::string& count,
                            const std::function<std::string(const std::string& turn)>& index_of) {
    const int interval = op.as<Loop>().initiation_interval;
    const Stages stages(op.regions[0]);
    const std::string turns = out_.define(DType::I64, count);
    const std::string step = out_.names().fresh("step");
    const auto run = [&](int stage) {
      const std::string turn = stage < interval ? step : cat('(', step, " - ", stage / interval, ')');
      out_.nest({.kind = Kind::Branch, .text = cat("if (is_turn(", turn, ", ", turns, "))"), .is_independent = true},
                [&] {
                  const std::string index = out_.text_of(op.as<Loop>().index);
                  out_.add(cat("const i64 ", index, " = ", index_of(turn), ';'), index);
                  lower_stage(op.regions[0], {stages, stage, turn}, 0);
                });
    };
    const std::string header = cat("for (i64 ", step, " = 0; ", step, " < count_steps(", turns, ", ",
                                   (stages.count() - 1) / interval, "); ++", step, ')');
    out_.nest({.kind = Kind::Loop, .text = header}, [&] {
      for (int slot = 0; slot < interval; ++slot) {
        std::vector<int> due;
        for (int stage = slot; stage < stages.count(); stage += interval) due.push_back(stage);
        // The oldest iteration goes first if that decides which failure is reported.
        if (stages.checking_stage(stages.count() - 1) > 0 || stages.propagates(stages.count() - 1))
          std::ranges::reverse(due);
        const auto run_all = [&] { std::ranges::for_each(due, run); };
        if (std::ranges::any_of(due, [&](int stage) { return stages.propagates(stage); })) {
          propagate_failure(run_all);
          continue;
        }
        run_all();
        lower_barrier();
      }
    });
  }

  struct StageOfTurn {
    const Stages& stages;
    int stage;
    std::string turn;
  };

  /// The stage's work, with the scalars that lead up to it and the checks that it makes. `at` is the stage in which the
  /// region starts, and the result the one in which it ends.
  int lower_stage(const Region& region, const StageOfTurn& wanted, int at) {
    context_.cache.forget_all();
    for (const Op& op : region) {
      const bool checks = at < wanted.stages.count() && wanted.stages.checking_stage(at) == wanted.stage;
      if (op.code == OpCode::Barrier) {
        ++at;
      } else if (op.code == OpCode::If) {
        const int start = at;
        out_.branch(
            out_.text_of(op.as<Formula>().value), [&] { at = lower_stage(op.regions[0], wanted, start); },
            [&] { lower_stage(op.regions[1], wanted, start); });
      } else if (op.code == OpCode::Declare) {
        if (checks || at <= wanted.stage) declare(op, wanted.turn);
      } else if (plan_.work.units(op) != kScalar ? at == wanted.stage
                                                 : checks || (at <= wanted.stage && op.code != OpCode::Check)) {
        if (op.code != OpCode::Let) out_.locate(op.where);
        lower(op);
      }
    }
    return at;
  }

  void bind(const Op& op) {
    const auto& binding = op.as<Binding>();
    Statement statement{.defines = out_.text_of(binding.symbols[0])};
    std::string value;
    if (op.code == OpCode::Let) {
      value = out_.text_of(binding.values[0]);
    } else if (const TensorId tensor = op.inputs[0]; plan_.work.is_in_register(tensor)) {
      value = out_.names()(tensor);
    } else {
      value = scalar_read(context_, statement, tensor, out_.text_of(address(program_[tensor], binding.values)));
      if (program_[tensor].dtype == DType::Bool) value += " != 0";
    }
    statement.text = cat("const i64 ", statement.defines, " = ", value, ';');
    out_.add(std::move(statement));
  }

  /// In a pipelined loop, `turn` chooses among the tensor's copies.
  void declare(const Op& op, const std::string& turn = "") {
    const Tensor& tensor = program_[op.result];
    const std::string name = out_.names()(op.result);
    if (plan_.work.is_in_register(op.result)) {
      out_.add(cat(scalar_type(compute_type(tensor.dtype)), ' ', name, "{};"), name);
      return;
    }
    constexpr std::int64_t kBytesIfDataDecides = 32 << 20;
    const Sym room = op.as<Storage>().workspace_bytes.value_or(kBytesIfDataDecides);
    if (op.as<Storage>().checks_size()) {
      const std::string bytes = out_.text_of(product(tensor.shape) * info(tensor.dtype).bytes);
      out_.branch(cat(bytes, " > ", room), [&] { fail(tl::Fault::kOutOfMemory, {bytes, cat(room)}, {}); });
    }
    const Owner owner = is_on_chip()                           ? Owner::Chip
                        : scope_ == ExecutionScope::VectorCore ? Owner::VectorCore
                                                               : Owner::Group;
    const int copies = op.as<Storage>().copies;
    if (owner == Owner::VectorCore) context_.own.insert(op.result);
    if (std::ranges::count(slabs_, name, &Slab::name) == 0) slabs_.push_back({name, room * copies, owner, op.result});
    std::string copy =
        owner == Owner::Chip ? "" : cat(" + ", owner == Owner::Group ? "group" : "vector_core", " * ", name, "_bytes");
    if (copies > 1) copy += cat(" + ", turn, " % ", copies, " * (", out_.text_of(room), ')');
    out_.add({.text = cat("const auto ", name, " = part_of<", element_type(tensor.dtype, plan_.chip), ">(workspace, ",
                          name, "_at", copy, ");"),
              .defines = name,
              .declares = memory_of(program_, op.result)});
  }

  const Plan& plan_;
  const Program& program_;
  Units unit_;
  std::vector<Slab>& slabs_;
  Assembler out_;
  Context context_;
  ExecutionScope scope_ = ExecutionScope::Device;
  Exit exit_{"done", ""};
  /// Where the current code comes in the order of the program: even between parallel loops, and odd in them.
  std::array<std::string, 2> position_{"2 * chip_tasks", "2 * group_tasks"};
};

}  // namespace

Lowered lower_program(const Plan& plan, Names& names, TileBudgets& budgets) {
  std::set<MemoryId> written;
  walk(plan.program.body, [&](const Op& op) {
    if (op.target != TensorId::None) written.insert(memory_of(plan.program, op.target));
  });
  Lowered lowered;
  for (const Units unit : {kCube, kVector}) {
    if ((plan.units & unit) != 0) CoreLowering(plan, unit, written, names, budgets, lowered).run();
  }
  return lowered;
}

}  // namespace tw::ascend
