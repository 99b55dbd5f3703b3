#include "passes/tile/bufferize.h"

#include <map>
#include <set>
#include <utility>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/buffer_sharing.h"
#include "passes/common/editing.h"
#include "passes/common/remove_dead_code.h"

namespace tw {
namespace {

using enum OpCode;

/// Any sharing of buffers is right, and only costs more or less: each value is also loaded where it is defined, and a
/// load is a snapshot, which `form_blocks` keeps if the buffer is overwritten before its use.
class Bufferizer {
 public:
  explicit Bufferizer(Program& program) : program_(program), classes_(share_buffers(program)) {}

  [[nodiscard]] bool has_work() const { return !classes_.empty(); }

  void lower(Region region, const Op* parent, Region& out) {
    for (Op& op : region) {
      if (op.result != TensorId::None) origins_[op.result] = {.where = op.where, .hints = op.hints};
      if (!op.regions.empty()) {
        lower_construct(std::move(op), out);
      } else if (op.code == Yield) {
        place(op.inputs, parent->results, op, out);
      } else if (op.code == Empty) {
        buffer(op.result, op, out);
        undefined_.insert(op.result);
        define(op.result, op, out);
      } else if (op.code == Insert) {
        lower_insert(std::move(op), out);
      } else {
        lower_reads(op, out);
        out.push_back(std::move(op));
      }
    }
  }

 private:
  struct Origin {
    Location where;
    std::shared_ptr<const TileHints> hints;
  };

  /// Declared at its first mention, which is in the outermost region that uses it.
  TensorId buffer(TensorId value, const Op& user, Region& out) {
    const auto [entry, is_new] = buffers_.try_emplace(classes_.at(value));
    if (!is_new) return entry->second;
    const Tensor tensor = program_[value];
    entry->second = declare(program_, out, tensor.dtype, tensor.shape, user.where);
    program_[entry->second].name = tensor.name;
    return entry->second;
  }

  /// The buffer that has the value in it at this point, or None.
  [[nodiscard]] TensorId holder(TensorId value) const {
    const auto shared = classes_.find(value);
    if (shared == classes_.end()) return TensorId::None;
    const auto held = contents_.find(shared->second);
    return held != contents_.end() && held->second == value ? buffers_.at(shared->second) : TensorId::None;
  }

  [[nodiscard]] Op whole_load(TensorId memory, const Op& user) const {
    return {.code = Load,
            .inputs = {memory},
            .attributes = Access{.index = identity_index(program_[memory].shape.size())},
            .where = user.where,
            .hints = user.hints};
  }

  /// The value has just been put in its buffer.
  void define(TensorId value, const Op& origin, Region& out) {
    contents_[classes_.at(value)] = value;
    out.push_back(whole_load(buffers_.at(classes_.at(value)), origin));
    out.back().result = value;
  }

  /// A load here needs no snapshot, whatever another branch writes.
  TensorId read(TensorId value, const Op& user, Region& out) {
    const TensorId memory = holder(value);
    if (memory == TensorId::None) return value;
    const Tensor tensor = program_[value];
    const TensorId loaded = append(program_, out, whole_load(memory, user), tensor.dtype, tensor.shape);
    program_[loaded].name = tensor.name;
    return loaded;
  }

  void lower_reads(Op& op, Region& out) {
    if ((op.code == Remap || op.code == ReadScalar) && holder(op.inputs[0]) != TensorId::None) {
      op.inputs[0] = holder(op.inputs[0]);
      if (op.code == ReadScalar) return;
      op.code = Load;
      op.attributes = Access{.index = op.as<Mapping>().index};
      return;
    }
    for (TensorId& input : op.inputs) input = read(input, op, out);
  }

  /// Puts each value in its successor's buffer, unless it is there. All are read before any is written.
  void place(std::span<const TensorId> values, std::span<const TensorId> successors, const Op& user, Region& out) {
    Region stores;
    for (std::size_t position = 0; position < values.size(); ++position) {
      const TensorId value = values[position];
      const TensorId memory = buffer(successors[position], user, out);
      if (holder(value) == memory || undefined_.contains(value)) continue;
      const Origin origin = origins_.contains(value) ? origins_[value] : Origin{user.where, user.hints};
      stores.push_back(
          make_store(memory, read(value, user, out), identity_index(program_[value].shape.size()), origin.where));
      stores.back().hints = origin.hints;
    }
    for (const TensorId successor : successors) contents_.erase(classes_.at(successor));
    std::ranges::move(stores, std::back_inserter(out));
  }

  void lower_insert(Op op, Region& out) {
    const TensorId result = std::exchange(op.result, TensorId::None);
    const TensorId destination = op.inputs.back();
    op.inputs.pop_back();
    for (TensorId& input : op.inputs) input = read(input, op, out);
    op.code = Store;
    op.target = buffer(result, op, out);
    if (!covers_memory(program_, op)) place(std::span(&destination, 1), std::span(&result, 1), op, out);
    out.push_back(op);
    define(result, op, out);
  }

  void lower_construct(Op op, Region& out) {
    for (const TensorId result : op.results) buffer(result, op, out);
    if (op.code == For) place(std::exchange(op.inputs, {}), op.results, op, out);
    std::map<TensorId, TensorId> untouched = contents_;
    const auto forget = [&](const Op& writer) {
      for (const TensorId value : defined_tensors(writer)) {
        if (classes_.contains(value)) untouched.erase(classes_.at(value));
      }
    };
    forget(op);
    for (const Region& region : op.regions) walk(region, forget);
    const std::map<TensorId, TensorId> on_entry = op.code == For ? untouched : contents_;
    for (Region& region : op.regions) {
      contents_ = on_entry;
      Region lowered;
      for (const TensorId argument : op.arguments) define(argument, op, lowered);
      lower(std::move(region), &op, lowered);
      region = std::move(lowered);
    }
    contents_ = std::move(untouched);
    const std::vector<TensorId> results = std::exchange(op.results, {});
    const Op origin{.where = op.where};
    op.arguments.clear();
    out.push_back(std::move(op));
    for (const TensorId result : results) define(result, origin, out);
  }

  Program& program_;
  std::unordered_map<TensorId, TensorId> classes_;
  std::map<TensorId, TensorId> buffers_;   ///< Of each class.
  std::map<TensorId, TensorId> contents_;  ///< The value that each class's buffer has, where that is known.
  std::set<TensorId> undefined_;
  std::unordered_map<TensorId, Origin> origins_;
};

}  // namespace

void bufferize(Program& program) {
  Bufferizer bufferizer(program);
  if (!bufferizer.has_work()) return;
  Region body;
  bufferizer.lower(std::move(program.body), nullptr, body);
  program.body = std::move(body);
  remove_dead_code(program);
}

}  // namespace tw
