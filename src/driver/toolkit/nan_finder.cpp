#include "driver/toolkit/nan_finder.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "driver/arguments/copies.h"
#include "interpreter/element.h"
#include "ir/walk.h"
#include "support/text.h"

namespace tw {
namespace {

bool share_line(const Op& a, const Op& b) {
  if (!a.where || !b.where) return a.where == b.where;
  return a.where->line == b.where->line && a.where->file == b.where->file;
}

bool only_moves(OpCode code) {
  using enum OpCode;
  return code == Copy || code == Select || code == Cast || code == Remap || code == Gather || code == Constant ||
         code == Declare || code == Store || code == Assign || code == Detach;
}

/// Its index, as text.
std::optional<std::string> first_nan(const Observed& values) {
  const std::size_t bytes = info(values.dtype).bytes;
  for (std::size_t offset = 0; offset < values.data.size(); offset += bytes) {
    if (!std::isnan(interpreter::real_value(interpreter::load_element(values.dtype, &values.data[offset])))) continue;
    std::vector<std::int64_t> index(values.shape.size());
    auto rest = static_cast<std::int64_t>(offset / bytes);
    for (std::size_t dim = index.size(); dim-- > 0; rest /= values.shape[dim]) index[dim] = rest % values.shape[dim];
    return cat('[', join(index), ']');
  }
  return std::nullopt;
}

std::string iteration_text(const LoopPosition& position) {
  const Location& where = position.loop->where;
  return cat(", in iteration ", position.iteration, " of the loop", where ? cat(" at line ", where->line) : "");
}

}  // namespace

NanFinder::NanFinder(const Program& program, std::span<const tl::Argument> arguments)
    : program_(program), arguments_(arguments), makers_(program.tensors.size()), leaves_line_(program.tensors.size()) {
  walk(program.body, [&](const Op& op) {
    if (op.result != TensorId::None) makers_[static_cast<std::size_t>(op.result)] = &op;
    for (const TensorId input : op.inputs) {
      const Op* maker = makers_[static_cast<std::size_t>(input)];
      if (maker != nullptr && !share_line(*maker, op)) leaves_line_[static_cast<std::size_t>(input)] = true;
    }
  });
}

bool NanFinder::wants_result(const Op& op) const {
  const TensorId tensor = op.result != TensorId::None ? op.result : op.target;
  return tensor != TensorId::None && op.code != OpCode::Declare && is_float(program_[tensor].dtype);
}

void NanFinder::computed(const Op& op, const Observed& result, std::span<const LoopPosition> loops) {
  if (origin_ != nullptr && (origin_ == &op || !share_line(*origin_, op))) origin_ = nullptr;
  const std::optional<std::string> index = first_nan(result);
  if (!index) return;
  if (origin_ == nullptr && !only_moves(op.code)) origin_ = &op;
  const bool stores = op.result == TensorId::None;
  const bool kept = stores || leaves_line_[static_cast<std::size_t>(op.result)];
  if (!kept || (origin_ == nullptr && !is_parameter(op.target))) return;
  throw Error(ErrorKind::Check,
              cat("the first NaN is at index ", *index, " of this line's value, whose valid shape is [",
                  join(result.shape), ']', join(loops, "", iteration_text), ". ",
                  origin_ != nullptr ? cat("It comes out of '", info(origin_->code).name, "'") : "It is being stored",
                  suspect_arguments(op)),
              op.where);
}

bool NanFinder::is_parameter(TensorId tensor) const {
  return tensor != TensorId::None && makers_[static_cast<std::size_t>(tensor)] == nullptr;
}

std::string NanFinder::suspect_arguments(const Op& op) const {
  std::vector<bool> read(program_.tensors.size());
  for (std::vector<TensorId> pending = op.inputs; !pending.empty();) {
    const auto tensor = static_cast<std::size_t>(pending.back());
    pending.pop_back();
    const Op* maker = makers_[tensor];
    if (!read[tensor] && maker != nullptr) pending.insert(pending.end(), maker->inputs.begin(), maker->inputs.end());
    read[tensor] = true;
  }
  const std::vector<ArgumentInfo> infos = describe_arguments(program_);
  std::string text;
  for (std::size_t index = 0; index < infos.size(); ++index) {
    const TensorId tensor = program_.parameters[index].tensor;
    if (!is_float(infos[index].dtype) || !read[static_cast<std::size_t>(tensor)]) continue;
    const auto position = first_nan(copy_values(arguments_[index], infos[index]));
    if (position) text += cat(". The argument '", program_[tensor].name, "' holds a NaN at ", *position);
  }
  return text;
}

}  // namespace tw
