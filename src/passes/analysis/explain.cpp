#include "passes/analysis/explain.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "passes/analysis/addressing.h"
#include "passes/analysis/workload.h"
#include "support/text.h"

namespace tw {
namespace {

/// Each extent at its largest, where that is known.
std::string tile_text(const Shape& extents) {
  const auto largest = [](const Sym& extent) {
    const std::optional<std::int64_t> high = bounds(extent).high;
    return high && *high < (1 << 30) ? cat(*high) : "dynamic";
  };
  return cat('[', join(extents, ", ", largest), ']');
}

class Explainer {
 public:
  explicit Explainer(const Program& program) : program_(program) {}

  std::vector<Remark> explain() {
    visit(program_.body, false);
    for (const Remark& remark : program_.remarks) say(remark.where, remark.text);
    return std::move(remarks_);
  }

 private:
  void visit(const Region& region, bool is_shared) {
    for (const Op& op : region) {
      const auto* loop = std::get_if<Loop>(&op.attributes);
      if (loop != nullptr && loop->is_phase() && loop->parallel) describe_phase(op);
      if (loop != nullptr && loop->origin == Loop::Origin::User) describe_loop(op, *loop);
      if (op.code == OpCode::Block) {
        describe_block(op, is_shared);
        continue;
      }
      for (const Region& inner : op.regions) visit(inner, is_shared || (loop != nullptr && loop->parallel));
    }
  }

  void describe_loop(const Op& op, const Loop& loop) {
    if (loop.parallel && loop.inspected) {
      say(op.where, "parallel wherever the offsets of its iterations, compared at run time, do not overlap");
    } else if (loop.parallel) {
      say(op.where, "parallel: its iterations are independent");
    } else if (loop.may_be_shared()) {
      say(op.where, "not parallel: it has too little work to repay the threads");
    }
  }

  void describe_phase(const Op& loop) {
    for (const Op& task : loop.regions[0]) say(task.where, "runs side by side with its neighbours");
  }

  void describe_block(const Op& block, bool is_shared) {
    const Shape& extents = block.as<Domain>().extents;
    if (extents.empty()) return;
    std::string text = cat(kind_of(block), " on tiles of ", tile_text(extents));
    const int axis = has_engine(block) ? -1 : vector_axis(program_, block);
    if (axis >= 0) text += cat(", vectorised along axis ", axis);
    if (is_shared || multiplies_matrices(block)) text += ", in parallel";
    say(block.where, text);
    for (const Op& op : block.regions[0]) {
      if (op.where && block.where && (op.where->line != block.where->line || op.where->file != block.where->file) &&
          info(op.code).group != OpGroup::Source) {
        say(op.where, cat("fused into line ", block.where->line));
      }
      if (axis >= 0 && (op.code == OpCode::Load || op.code == OpCode::Store)) describe_access(block, op, axis);
    }
  }

  void describe_access(const Op& block, const Op& op, int axis) {
    const Region& body = block.regions[0];
    const Sym position = address(program_, op);
    const std::optional<Sym> step = slope_in_vector(position, Sym::axis(axis));
    const bool shuffles = op.code == OpCode::Load && is_shuffled(position, Sym::axis(axis));
    std::string reason;
    if ((indirect_axes(body, op) & Sym::axis(axis).axes()) != 0) {
      reason = "a tensor of indices says where";
    } else if (!step && !shuffles) {
      reason = "its elements are unevenly spaced";
    } else if (step && *step != 0 && *step != 1 && !shuffles && transposed_axis(program_, block, axis) < 0) {
      reason = "its elements are not adjacent along that axis";
    } else {
      return;
    }
    const std::string& name = program_[op.code == OpCode::Load ? op.inputs[0] : op.target].name;
    say(block.where, cat("not vectorised: ", name.empty() ? "a temporary" : cat('\'', name, '\''), " is ",
                         op.code == OpCode::Load ? "read" : "written", " an element at a time, because ", reason));
  }

  void say(const Location& where, const std::string& text) {
    if (where && said_.emplace(where->file, where->line, text).second) remarks_.push_back({where, text});
  }

  const Program& program_;
  std::vector<Remark> remarks_;
  std::set<std::tuple<std::string, int, std::string>> said_;
};

}  // namespace

std::vector<Remark> explain(const Program& program) { return Explainer(program).explain(); }

}  // namespace tw
