#include "driver/arguments/launch_value.h"

#include <algorithm>

namespace tw {
namespace {

std::optional<ArgumentDim> find_source(const Sym& symbol, const Program& program) {
  for (int index = 0; index < std::ssize(program.parameters); ++index) {
    const Parameter& parameter = program.parameters[index];
    if (parameter.kind == Parameter::Kind::Integer && parameter.symbol == symbol) return ArgumentDim{index, -1};
    if (parameter.kind != Parameter::Kind::Tensor) continue;
    const Shape& shape = program[parameter.tensor].shape;
    const auto dim = std::ranges::find(shape, symbol);
    if (dim != shape.end()) return ArgumentDim{index, static_cast<int>(dim - shape.begin())};
  }
  return std::nullopt;
}

std::int64_t read_source(ArgumentDim source, std::span<const tl::Argument> arguments) {
  const tl::Argument& argument = arguments[source.parameter];
  return source.dim < 0 ? *static_cast<const std::int64_t*>(argument.data) : argument.shape[source.dim];
}

}  // namespace

std::optional<LaunchValue> LaunchValue::of(const Sym& value, const Program& program) {
  LaunchValue result;
  result.value_ = value;
  bool known = true;
  for_each_symbol(value, [&](const Sym& symbol) {
    if (std::ranges::count(result.symbols_, symbol.id()) != 0) return;
    const std::optional<ArgumentDim> source = find_source(symbol, program);
    known = known && source.has_value();
    result.symbols_.push_back(symbol.id());
    result.sources_.push_back(source.value_or(ArgumentDim{}));
  });
  return known ? std::optional(std::move(result)) : std::nullopt;
}

std::int64_t LaunchValue::operator()(std::span<const tl::Argument> arguments) const {
  if (const auto constant = value_.constant()) return *constant;
  if (value_.is_symbol()) return read_source(sources_.front(), arguments);
  // Two captures fit inside a std::function, so this allocates nothing.
  return evaluate(value_, [this, &arguments](SymbolId symbol) {
    return read_source(sources_[std::ranges::find(symbols_, symbol) - symbols_.begin()], arguments);
  });
}

}  // namespace tw
