#include "targets/ascend/graph/passes.h"

namespace tw::ascend {
namespace {

/// A check with a larger limit guards against nonsense, and says nothing of real sizes.
constexpr std::int64_t kLargestLimit = 1 << 16;

class Placer {
 public:
  explicit Placer(Program& program) : program_(program), sizes_(program, {}) {}

  void place(Region& region) {
    const std::size_t outer = margins_.size();
    for (Op& op : region) {
      if (op.code == OpCode::Check) learn(op.as<Assertion>().condition);
      if (op.code == OpCode::Declare && op.as<Storage>().space != MemorySpace::Register) {
        op.as<Storage>().space = MemorySpace::Workspace;
        op.as<Storage>().workspace_bytes = workspace_bytes(largest(program_[op.result]), sizes_);
      }
      for (Region& inner : op.regions) {
        const std::size_t known = margins_.size();
        if (op.code == OpCode::If) {
          const Sym& condition = op.as<Formula>().value;
          learn(&inner == op.regions.data() ? condition : logical_not(condition));
        }
        place(inner);
        margins_.resize(known);
      }
    }
    margins_.resize(outer);
  }

 private:
  void learn(const Sym& condition) {
    if (condition.kind() == Sym::Kind::NonNegative) margins_.push_back(condition.operands()[0]);
  }

  /// With the constant limits that the checks and branches on the way here put on its dims.
  [[nodiscard]] Tensor largest(Tensor tensor) const {
    for (Sym& dim : tensor.shape) {
      const Sym given = dim;
      const bool is_clamped = given.kind() == Sym::Kind::Max && given.operands().size() == 2;
      for (const Sym& margin : margins_) {
        std::optional<std::int64_t> limit = (given + margin).constant();
        for (std::size_t side = 0; is_clamped && !limit && side < 2; ++side) {
          if (given.operands()[side] == 0) limit = (given.operands()[1 - side] + margin).constant();
        }
        if (limit && *limit <= kLargestLimit) dim = min(dim, std::max<std::int64_t>(*limit, 0));
      }
    }
    return tensor;
  }

  Program& program_;
  Sizes sizes_;
  std::vector<Sym> margins_;  ///< None of these is negative here.
};

}  // namespace

void place_memory(Program& program) { Placer(program).place(program.body); }

}  // namespace tw::ascend
