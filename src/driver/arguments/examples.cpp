#include "driver/arguments/examples.h"

#include <algorithm>
#include <bit>

namespace tw {
namespace {

std::int64_t rough_size(std::int64_t size) {
  return size <= 0 ? 0 : static_cast<std::int64_t>(std::bit_ceil(std::min<std::uint64_t>(size, 1ULL << 40)));
}

}  // namespace

std::vector<Example> find_examples(const Program& program, std::span<const ArgumentInfo> infos,
                                   std::span<const tl::Argument> arguments) {
  const std::size_t given =
      infos.size() - std::ranges::count(program.parameters, Parameter::Kind::Result, &Parameter::kind);
  std::vector<Example> examples(infos.size());
  for (std::size_t position = 0; position < given; ++position) {
    const tl::Argument& argument = arguments[position];
    const int rank = infos[position].rank;
    Example& example = examples[position];
    if (program.parameters[position].kind == Parameter::Kind::Integer) {
      example.sizes = {rough_size(*static_cast<const std::int64_t*>(argument.data))};
      continue;
    }
    std::ranges::transform(std::span(argument.shape, rank), std::back_inserter(example.sizes), rough_size);
    example.is_non_overlapping = is_empty(argument, rank) || (!may_overlap_itself(argument, rank) &&
                                                              std::all_of(argument.strides, argument.strides + rank,
                                                                          [](tl::i64 stride) { return stride > 0; }));
    const ByteRange own = bytes_spanned(argument, infos[position]);
    for (std::size_t other = 0; other < given; ++other) {
      const ByteRange theirs = bytes_spanned(arguments[other], infos[other]);
      example.is_interleaved |= other != position && (infos[position].written || infos[other].written) &&
                                own.begin < theirs.end && theirs.begin < own.end;
    }
  }
  return examples;
}

}  // namespace tw
