#include "export/pointwise.h"

#include <algorithm>
#include <bit>
#include <map>

#include "driver/lower.h"
#include "support/text.h"

namespace tw::exported {
namespace {

class FormulaReader {
 public:
  FormulaReader(const Program& program, std::size_t rank) : program_(program), rank_(rank) {
    for (std::size_t at = 0; at < program.parameters.size(); ++at) {
      const Parameter& parameter = program.parameters[at];
      if (parameter.kind == Parameter::Kind::Integer) continue;
      names_[parameter.tensor] = cat('p', at);
      const Shape& shape = program[parameter.tensor].shape;
      if (domain_.empty() && shape.size() >= rank)
        domain_.assign(shape.end() - std::ssize(identity_index(rank)), shape.end());
    }
  }

  std::optional<std::string> read() {
    std::string text;
    for (const Op& op : program_.body) {
      const std::optional<std::string> details = details_of(op);
      if (!details) return std::nullopt;
      const auto name = [&](TensorId id) {
        return id == TensorId::None
                   ? ""
                   : cat(names_.try_emplace(id, cat('v', names_.size())).first->second, ':', program_[id].dtype);
      };
      for (const TensorId input : op.inputs) text += name(input) + ' ';
      text += name(op.target);
      text += cat(' ', info(op.code).name, '(', *details, ") ", name(op.result), '\n');
    }
    return text;
  }

 private:
  /// Scalars are the same at every position.
  [[nodiscard]] bool is_whole(TensorId id) const { return program_[id].shape.empty() || program_[id].shape == domain_; }

  /// The constants before the position itself.
  [[nodiscard]] std::optional<std::string> place_of(const std::vector<Sym>& index) const {
    if (index.empty()) return "";
    if (index.size() < rank_) return std::nullopt;
    const std::span leading(index.begin(), index.size() - rank_);
    const bool fits = std::ranges::equal(std::span(index).last(rank_), identity_index(rank_)) &&
                      std::ranges::all_of(leading, [](const Sym& each) { return each.constant().has_value(); });
    return fits ? std::optional(join(leading)) : std::nullopt;
  }

  [[nodiscard]] std::optional<std::string> details_of(const Op& op) const {
    if (op.result != TensorId::None && !is_whole(op.result)) return std::nullopt;
    switch (op.code) {
      case OpCode::Constant:
        return cat(std::bit_cast<std::uint64_t>(op.as<Literal>().real), ' ', op.as<Literal>().integer);
      case OpCode::Cast: return cat(static_cast<int>(op.as<Conversion>().rounding), ' ', op.as<Conversion>().saturate);
      case OpCode::Declare: return cat(op.as<Storage>().zeroed);
      case OpCode::CheckEach:
        return op.as<Assertion>().values.empty() ? std::optional(program_.messages[op.as<Assertion>().message].text)
                                                 : std::nullopt;
      case OpCode::Remap: return place_of(op.as<Mapping>().index);
      case OpCode::IndexValue: {
        bool is_argument = true;  // And not a position or a dim.
        for_each_symbol(op.as<Formula>().value, [&](const Sym& symbol) {
          is_argument &= std::ranges::count(program_.parameters, symbol, &Parameter::symbol) > 0;
        });
        return is_argument ? std::optional(to_string(op.as<Formula>().value)) : std::nullopt;
      }
      case OpCode::Store:
        if (op.inputs.size() > 1 || op.as<Access>().combiner != Combiner::None) return std::nullopt;
        return place_of(op.as<Access>().index);
      case OpCode::Load: return op.inputs.size() > 1 ? std::nullopt : place_of(op.as<Access>().index);
      default: return info(op.code).group == OpGroup::Elementwise ? std::optional("") : std::nullopt;
    }
  }

  const Program& program_;
  std::size_t rank_;
  Shape domain_;
  std::map<TensorId, std::string> names_;
};

}  // namespace

std::optional<std::string> pointwise_formula(const Program& recorded, std::size_t rank) {
  Program graph;
  lower(recorded, opening_passes(std::vector<Layout>(recorded.parameters.size())),
        [&](std::string_view /*pass*/, const Program& program) {
          if (program.stage <= Stage::Tensor) graph = program;
          return program.stage <= Stage::Tensor;
        });
  return FormulaReader(graph, rank).read();
}

}  // namespace tw::exported
