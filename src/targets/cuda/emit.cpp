#include <algorithm>

#include "abi.h"
#include "cuda/abi.h"
#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/matmuls.h"
#include "targets/common/statements.h"
#include "targets/cuda/blocks.h"
#include "targets/cuda/plan.h"

namespace tw::cuda {
namespace {

using Field = ArgumentWord::Field;

class Emitter {
 public:
  explicit Emitter(const Program& program)
      : program_(program), plan_(program), names_(program), output_{program, out_, names_} {}

  Source emit_source() {
    out_.open("TL_INLINE bool run(const Arguments& words)");
    out_.line("const CtaGroup group = whole_grid(words.at[gpu::kBarriers]);");
    emit_parameters();
    emit(program_.body);
    out_.line("return true;");
    out_.close();
    const std::size_t count = slab_word(plan_.slabs.size());
    constexpr std::size_t kMostWords = 512;
    if (count > kMostWords)
      throw Error(ErrorKind::Unsupported,
                  cat("the kernel '", program_.name, "' has too many arguments and temporaries for a GPU"));
    const std::string text = cat(
        "#include \"cuda/matmul.h\"\n#include \"cuda/sort.h\"\n\nnamespace tl {\n\nusing Arguments = Words<", count,
        ">;\n\n", out_.text(), "\nTL_KERNEL(tilewright_main, Arguments words) { run(words); }\n\n}  // namespace tl\n");
    return {text, words_, plan_.slabs, plan_.shared_bytes, plan_.barrier_depth};
  }

 private:
  std::string word(std::size_t parameter, Field field, std::size_t dim = 0) {
    words_.push_back({static_cast<int>(parameter), field, static_cast<int>(dim)});
    return cat("words.at[", tl::gpu::kFixedWords + words_.size() - 1, ']');
  }

  [[nodiscard]] std::size_t slab_word(std::size_t slab) const {
    return tl::gpu::kFixedWords + words_.size() + 2 * slab;
  }

  void emit_parameters() {
    const std::vector<bool> written = written_tensors(program_);
    for (std::size_t position = 0; position < program_.parameters.size(); ++position) {
      const Parameter& parameter = program_.parameters[position];
      if (parameter.kind == Parameter::Kind::Integer) {
        out_.line("const i64 ", names_(parameter.symbol), " = ", word(position, Field::Number), ';');
        continue;
      }
      const Tensor& tensor = program_[parameter.tensor];
      const std::string name = names_(parameter.tensor);
      const std::string address = word(position, Field::Address);
      if (plan_.variables.is_variable(parameter.tensor)) {
        out_.line("const f64 ", name, "[1] = {", address, " != 0 ? *reinterpret_cast<const f64*>(", address,
                  ") : same_bits<f64>(", word(position, Field::Number), ")};");
        continue;
      }
      const std::string pointer = cat(written[number(parameter.tensor)] ? "" : "const ", tensor.dtype, '*');
      out_.line(pointer, " const ", name, " = gpu::in_global_memory(reinterpret_cast<", pointer, ">(", address, "));");
      if (parameter.kind == Parameter::Kind::Result) continue;
      for (const auto& [field, values] :
           {std::pair(Field::Dim, &tensor.shape), std::pair(Field::Stride, &tensor.strides)}) {
        for (std::size_t dim = 0; dim < values->size(); ++dim) {
          if ((*values)[dim].is_symbol())
            out_.line("const i64 ", names_((*values)[dim]), " = ", word(position, field, dim), ';');
        }
      }
    }
  }

  void emit(const Region& region) {
    const Op* matmul = nullptr;  // It waits for its epilogue.
    for (const Op& op : region) {
      if (plan_.epilogues.contains(&op)) {
        matmul = &op;
        continue;
      }
      if (plan_.sync_before.contains(&op)) out_.line("group.sync();");
      if (op.code != OpCode::Declare && op.code != OpCode::Let)
        out_.locate(matmul != nullptr && op.code == OpCode::Block ? matmul->where : op.where);
      order_.push_back(cat(++ops_));
      if (matmul != nullptr && op.code == OpCode::Block) {
        emit_matmul_block(output_, *matmul, plan_.matmul_offset, &op, &plan_.epilogues.at(matmul));
        matmul = nullptr;
      } else {
        emit(op);
      }
      order_.pop_back();
    }
  }

  void emit(const Op& op) {
    switch (op.code) {
      case OpCode::Declare: emit_declaration(op.result); break;
      case OpCode::Block: emit_block(op); break;
      case OpCode::Let:
      case OpCode::ReadScalar: out_.line(scalar_definition(program_, op, names_)); break;
      case OpCode::Check: stop_unless(names_(op.as<Assertion>().condition), op.as<Assertion>()); break;
      case OpCode::Condition: out_.line(condition_statement(op, names_)); break;
      case OpCode::If: emit_branch(op, names_, out_, [&](const Region& side) { emit(side); }); break;
      case OpCode::For:
        order_.push_back(names_(op.as<Loop>().index));
        plan_.sharing.at(&op) == Sharing::InOrder ? emit_loop(op) : emit_shared_loop(op);
        order_.pop_back();
        break;
      default: internal_error(cat("the execute graph has a ", info(op.code).name, " outside a block"));
    }
  }

  std::string report(const Assertion& assertion, const std::string& position, const std::string& witness) {
    std::vector<std::string> numbers{"words.at[gpu::kLaunch]"};
    numbers.insert(numbers.end(), order_.begin(), order_.end());
    numbers.push_back(position);
    numbers.resize(std::min<std::size_t>(numbers.size(), tl::gpu::Mailbox::kOrder));
    const std::size_t order = numbers.size();
    if (!witness.empty()) numbers.push_back(witness);
    for (const Sym& value : assertion.values) numbers.push_back(names_(value));
    return cat("report<", order, ">(words.at[gpu::kMailbox], words.at[gpu::kKernel], ", assertion.message, ", ",
               join(numbers, ", ", [](const std::string& each) { return cat("i64(", each, ')'); }), ");");
  }

  /// The whole group finds the same.
  void stop_unless(const std::string& condition, const Assertion& assertion) {
    out_.open("if (!(", condition, "))");
    out_.line("if (thread_in(group) == 0) ", report(assertion, "0", ""));
    out_.line("return false;");
    out_.close();
  }

  void emit_outcome(const Op& op) {
    out_.line(plan_.agree_after.contains(&op) ? "if (!group.sync_and(succeeded)) return false;"
                                              : "if (!succeeded) return false;");
  }

  void emit_block(const Op& block) {
    const Reporter reporter = [this](const auto&... arguments) { return report(arguments...); };
    if (plan_.variables.is_scalar(block)) {
      emit_scalar_block(output_, block, reporter);
    } else if (is_matmul(block)) {
      emit_matmul_block(output_, block, plan_.matmul_offset, nullptr, nullptr);
    } else if (sink_of(block).code == OpCode::SortInto) {
      emit_sort_block(output_, block);
    } else if (sink_of(block).code == OpCode::CheckEach) {
      out_.open();
      out_.line("bool succeeded = true;");
      emit_check_block(output_, block, reporter);
      emit_outcome(block);
      out_.close();
    } else {
      emit_vector_block(output_, block);
    }
  }

  void emit_loop(const Op& op) {
    out_.line("TL_KEEP_ROLLED");
    out_.open(loop_header(op.as<Loop>(), names_));
    emit(op.regions[0]);
    if (plan_.sync_after_iteration.contains(&op)) out_.line("group.sync();");
    out_.close();
  }

  void emit_shared_loop(const Op& op) {
    const std::string index = names_(op.as<Loop>().index);
    const std::string trips = names_(op.as<Loop>().trips);
    const std::string share = names_.fresh("partition");
    out_.open();
    out_.line(
        "const auto ", share, " = ",
        plan_.sharing.at(&op) == Sharing::Singly ? "partition_by_cta(group);" : cat("partition(group, ", trips, ");"));
    out_.line("bool succeeded = true;");
    out_.open("for (i64 ", index, " = ", share, ".first; succeeded && ", index, " < ", trips, "; ", index,
              " += ", share, ".step)");
    out_.open("succeeded = [&](const auto& group)");
    emit(op.regions[0]);
    if (plan_.sync_after_iteration.contains(&op)) out_.line("gpu::sync_threads();");
    out_.line("return true;");
    out_.close(cat('(', share, ".group);"));
    out_.close();
    emit_outcome(op);
    out_.close();
  }

  void emit_declaration(TensorId id) {
    const Tensor& tensor = program_[id];
    if (plan_.variables.is_variable(id)) out_.line(tensor.dtype, ' ', names_(id), "[1] = {};");
    const auto found = plan_.places.find(id);
    if (found == plan_.places.end()) return;
    const auto [offset, room, slab] = found->second;
    const Sym bytes = product(tensor.shape) * info(tensor.dtype).bytes;
    std::string place = cat("gpu::shared_memory() + ", offset);
    if (slab >= 0) {
      const std::string stride = cat("words.at[", slab_word(slab) + 1, ']');
      if (!plan_.slabs[slab].bytes)
        stop_unless(cat(names_(bytes), " <= ", stride), {.message = tl::Fault::kOutOfMemory, .values = {bytes}});
      const std::string in_slab = cat("gpu::in_global_memory(reinterpret_cast<char*>(words.at[", slab_word(slab),
                                      "] + group.leader * ", stride, "))");
      place = offset < 0 ? in_slab : cat(names_(bytes), " <= ", room, " ? ", place, " : ", in_slab);
    }
    out_.line("auto* const ", names_(id), " = reinterpret_cast<", tensor.dtype, "*>(", place, ");");
  }

  const Program& program_;
  Plan plan_;
  Names names_;
  SourceWriter out_;
  Output output_;
  std::vector<ArgumentWord> words_;
  std::vector<std::string> order_;  ///< The numbers of the ops around this point, each loop's followed by its index.
  int ops_ = 0;
};

}  // namespace

Source emit(const Program& program) { return Emitter(program).emit_source(); }

}  // namespace tw::cuda
