#include "driver/arguments/layouts.h"

#include <algorithm>
#include <limits>

#include "ir/walk.h"
#include "support/text.h"

namespace tw {
namespace {

int find_unit_dim(const tl::Argument& argument, int rank) {
  int single = -1;
  for (int dim = rank; dim-- > 0;) {
    if (argument.shape[dim] != 1 && argument.strides[dim] == 1) return dim;
    if (argument.shape[dim] == 1 && single < 0) single = dim;
  }
  return single;
}

void choose_strides(tl::Argument& argument, int rank, Layout& layout) {
  layout.row_major = is_empty(argument, rank) || is_row_major(argument, rank);
  if (layout.row_major) {
    set_row_major_strides(argument, rank);
    return;
  }
  layout.unit_dim = find_unit_dim(argument, rank);
  for (int dim = 0; dim < rank; ++dim) {
    if (argument.shape[dim] == 1) argument.strides[dim] = 1;
  }
}

bool is_same_view(const tl::Argument& a, const ArgumentInfo& a_info, const tl::Argument& b,
                  const ArgumentInfo& b_info) {
  return a_info.dtype == b_info.dtype && a_info.rank == b_info.rank && has_same_places(a, b, a_info.rank);
}

/// Puts two arguments in one class, which is numbered after its first member.
void merge_classes(std::span<Layout> layouts, std::size_t a, std::size_t b) {
  for (const std::size_t member : {a, b}) {
    if (layouts[member].alias_class == 0) layouts[member].alias_class = static_cast<int>(member) + 1;
  }
  const int kept = std::min(layouts[a].alias_class, layouts[b].alias_class);
  const int dropped = std::max(layouts[a].alias_class, layouts[b].alias_class);
  for (Layout& layout : layouts) {
    if (layout.alias_class == dropped) layout.alias_class = kept;
  }
}

/// A class whose members are all one view needs no caution: they are one tensor.
void unify_identical(std::span<const ArgumentInfo> infos, std::span<const tl::Argument> arguments,
                     std::span<Layout> layouts, std::size_t first) {
  const int alias_class = layouts[first].alias_class;
  for (std::size_t other = first + 1; other < layouts.size(); ++other) {
    if (layouts[other].alias_class != alias_class) continue;
    if (!is_same_view(arguments[first], infos[first], arguments[other], infos[other])) return;
  }
  for (std::size_t member = first; member < layouts.size(); ++member) {
    if (layouts[member].alias_class != alias_class) continue;
    layouts[member].alias_class = 0;
    if (member != first) layouts[member].same_as = static_cast<int>(first);
  }
}

}  // namespace

std::string dims_text(const tl::i64* dims, int rank) { return cat('[', join(std::span(dims, dims + rank)), ']'); }

std::int64_t result_bytes(const tl::Argument& result, const ArgumentInfo& info) {
  if (is_empty(result, info.rank)) return 0;
  std::int64_t bytes = info.element_bytes;
  for (int dim = 0; dim < info.rank; ++dim) {
    if (__builtin_mul_overflow(bytes, result.shape[dim], &bytes) ||
        bytes > std::numeric_limits<std::int64_t>::max() / 2) {
      throw Error(ErrorKind::Memory, cat("a result of shape ", dims_text(result.shape, info.rank), " is too large"));
    }
  }
  return bytes;
}

std::vector<ArgumentInfo> describe_arguments(const Program& program) {
  const std::vector<bool> written = written_tensors(program);
  std::vector<ArgumentInfo> infos;
  infos.reserve(program.parameters.size());
  for (const Parameter& parameter : program.parameters) {
    ArgumentInfo& described = infos.emplace_back();
    if (parameter.kind == Parameter::Kind::Integer) continue;
    const Tensor& tensor = program[parameter.tensor];
    described = {.dtype = tensor.dtype,
                 .element_bytes = info(tensor.dtype).bytes,
                 .rank = static_cast<int>(tensor.shape.size()),
                 .written = written[static_cast<std::size_t>(parameter.tensor)]};
  }
  return infos;
}

void find_layouts(std::span<const ArgumentInfo> infos, std::span<tl::Argument> arguments, std::span<Layout> layouts) {
  const std::size_t count = infos.size();
  for (std::size_t index = 0; index < count; ++index)
    choose_strides(arguments[index], infos[index].rank, layouts[index]);
  for (std::size_t a = 0; a < count; ++a) {
    for (std::size_t b = a + 1; b < count; ++b) {
      if (!infos[a].written && !infos[b].written) continue;
      if (may_overlap(arguments[a], infos[a], arguments[b], infos[b])) merge_classes(layouts, a, b);
    }
  }
  for (std::size_t first = 0; first < count; ++first) {
    if (layouts[first].alias_class == static_cast<int>(first) + 1) unify_identical(infos, arguments, layouts, first);
  }
}

}  // namespace tw
