#include "passes/tensor/simplify.h"

#include <map>

#include "ir/walk.h"
#include "passes/analysis/dependence.h"
#include "passes/analysis/op_key.h"
#include "passes/common/editing.h"
#include "passes/tensor/folding.h"

namespace tw {
namespace {

class Simplifier {
 public:
  explicit Simplifier(Program& program) : program_(program), rebinder_(program), folder_(program) {}

  Region simplify(Region region) {
    Scope scope;
    add_all(std::move(region), scope);
    return std::move(scope.ops);
  }

 private:
  /// Results are shared within one region only: reaching into an outer one would force them into memory.
  struct Scope {
    Region ops;
    std::map<OpKey, std::size_t> seen;
  };

  void add_all(Region region, Scope& scope) {
    for (Op& op : region) add(std::move(op), scope);
  }

  void add(Op op, Scope& scope) {
    constexpr std::int64_t kSmallExpression = 8;
    if (op.code == OpCode::For && substitute(op.as<Loop>().trips, rebinder_.symbols()) == 1) {
      add_only_iteration(std::move(op), scope);
      return;
    }
    rebinder_.apply(op);
    if (op.code == OpCode::If || op.code == OpCode::For) {
      add_construct(std::move(op), scope);
    } else if (op.code == OpCode::Let && op.as<Binding>().values[0].size() <= kSmallExpression) {
      rebinder_.replace(op.as<Binding>().symbols[0], op.as<Binding>().values[0]);
    } else if (op.target != TensorId::None) {
      ++versions_[memory_of(program_, op.target)];
      scope.ops.push_back(std::move(op));
    } else if (op.code == OpCode::Declare || op.code == OpCode::Empty || op.code == OpCode::Detach ||
               op.code == OpCode::Backpropagate) {
      scope.ops.push_back(std::move(op));
    } else if (!fold(op, scope)) {
      add_once(std::move(op), scope);
    }
  }

  void add_construct(Op op, Scope& scope) {
    if (op.code == OpCode::If && op.as<Formula>().value.constant()) {
      add_inline(op, std::move(op.regions[op.as<Formula>().value == 0 ? 1 : 0]), scope);
    } else if (op.code == OpCode::For && provably_le(op.as<Loop>().trips, 0)) {
      replace_all(op.results, op.inputs);
    } else {
      drop_unchanged(op);
      for (Region& region : op.regions) region = simplify(std::move(region));
      scope.ops.push_back(std::move(op));
    }
  }

  void add_only_iteration(Op loop, Scope& scope) {
    const Sym index = loop.as<Loop>().index;  // The body names this one, though `apply` may make another.
    rebinder_.apply(loop);
    rebinder_.replace(index, 0);
    replace_all(loop.arguments, loop.inputs);
    add_inline(loop, std::move(loop.regions[0]), scope);
  }

  void add_inline(const Op& construct, Region region, Scope& scope) {
    for (Op& op : region) {
      if (op.code == OpCode::Yield) {
        rebinder_.apply(op);
        replace_all(construct.results, op.inputs);
      } else if (op.code != OpCode::Condition) {
        add(std::move(op), scope);
      }
    }
  }

  void replace_all(std::span<const TensorId> tensors, std::span<const TensorId> by) {
    for (std::size_t position = 0; position < tensors.size(); ++position)
      rebinder_.replace(tensors[position], by[position]);
  }

  /// A value that a loop passes on as it is, or that both sides of a branch yield, is not carried.
  void drop_unchanged(Op& op) {
    for (std::size_t position = op.results.size(); position-- > 0;) {
      const TensorId yielded = rebinder_.replacement(op.regions.front().back().inputs[position]);
      const bool loops = op.code == OpCode::For;
      const TensorId other =
          loops ? op.inputs[position] : rebinder_.replacement(op.regions.back().back().inputs[position]);
      if (yielded != other && !(loops && yielded == op.arguments[position])) continue;
      if (loops) rebinder_.replace(op.arguments[position], other);
      rebinder_.replace(op.results[position], other);
      drop_carried(op, position);
    }
  }

  void add_once(Op op, Scope& scope) {
    OpKey key = key_of(program_, op);
    if (op.code == OpCode::Load || op.code == OpCode::ReadScalar) {
      key.numbers.push_back(versions_[memory_of(program_, op.inputs[0])]);
    } else if (op.code == OpCode::Check) {
      key.expressions.resize(1);  // A condition that has held once needs no second message.
    }
    const auto [earlier, is_new] = scope.seen.emplace(std::move(key), scope.ops.size());
    if (is_new) {
      folder_.note(op);
      scope.ops.push_back(std::move(op));
    } else if (op.result != TensorId::None) {
      replace(op.result, scope.ops[earlier->second].result);
    } else if (std::holds_alternative<Binding>(op.attributes)) {
      rebinder_.replace(op.as<Binding>().symbols[0], scope.ops[earlier->second].as<Binding>().symbols[0]);
    }
  }

  /// Makes the op simpler, and returns true if nothing is left of it.
  bool fold(Op& op, Scope& scope) {
    if (op.code == OpCode::Check) return op.as<Assertion>().condition.constant().value_or(0) != 0;
    if (op.code == OpCode::CheckEach) return folder_.integer_constant(op.inputs[0]).value_or(0) != 0;
    if (const auto known = op.code == OpCode::ReadScalar ? folder_.integer_constant(op.inputs[0]) : std::nullopt) {
      rebinder_.replace(op.as<Binding>().symbols[0], *known);
      return true;
    }
    folder_.fold(op, scope.ops);
    if (op.code == OpCode::Cast && is_exact(op)) {
      op.code = OpCode::Copy;
      op.attributes = {};
    }
    const bool copies = op.code == OpCode::Copy || (op.code == OpCode::Remap && is_identity(op));
    if (!copies || program_[op.inputs[0]].dtype != program_[op.result].dtype) return false;
    replace(op.result, op.inputs[0]);
    return true;
  }

  void replace(TensorId value, TensorId by) {
    if (program_[by].name.empty()) program_[by].name = program_[value].name;
    rebinder_.replace(value, by);
  }

  [[nodiscard]] bool is_exact(const Op& cast) const {
    const DType from = program_[cast.inputs[0]].dtype;
    const DType to = program_[cast.result].dtype;
    const auto& conversion = cast.as<Conversion>();
    return conversion.rounding == Rounding::Default && !conversion.saturate && (to == from || to == compute_type(from));
  }

  [[nodiscard]] bool is_identity(const Op& remap) const {
    const Shape& shape = program_[remap.result].shape;
    if (shape != program_[remap.inputs[0]].shape) return false;
    for (int dim = 0; dim < std::ssize(shape); ++dim) {
      if (shape[dim] != 1 && remap.as<Mapping>().index[dim] != Sym::axis(dim)) return false;
    }
    return true;
  }

  Program& program_;
  Rebinder rebinder_;
  Folder folder_;
  std::map<MemoryId, std::int64_t> versions_;
};

}  // namespace

void simplify(Program& program) { program.body = Simplifier(program).simplify(std::move(program.body)); }

}  // namespace tw
