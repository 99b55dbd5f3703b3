#include "autodiff/shift_invariance.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <unordered_map>
#include <utility>

#include "autodiff/index_maps.h"
#include "autodiff/rules.h"
#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/loop_scope.h"
#include "passes/tensor/drop_gradient_rules.h"

namespace tw::autodiff {
namespace {

using enum OpCode;

/// A sum of multiples of elements of maxima. Each index is over the axes of the value that depends on them.
using Terms = std::map<std::pair<TensorId, Index>, double>;

/// Within which two multiples cancel, since a change of base has FP32 constants.
constexpr double kTolerance = 1e-6;

/// How a value depends on the maxima, taken as free variables.
struct Dependence {
  enum class Kind : std::uint8_t {
    None,
    Shift,    ///< It is `x + terms`.
    Scale,    ///< It is `x * exp(terms)`.
    Unknown,  ///< The terms only name the maxima.
  };
  Kind kind = Kind::None;
  Terms terms;
  std::optional<double> constant;

  [[nodiscard]] bool is_free() const { return kind == Kind::None; }
  /// Whether a constant is unchanged by this kind of dependence, and so can pass for having it.
  [[nodiscard]] bool absorbs(Kind other) const {
    return constant && ((other == Kind::Scale && *constant == 0) ||
                        ((other == Kind::Scale || other == Kind::Shift) && std::isinf(*constant)));
  }
};
using Kind = Dependence::Kind;

/// `a + factor * b`, where each is free or of that kind.
Dependence combined(Kind kind, const Dependence& a, const Dependence& b, double factor) {
  Terms terms = a.terms;
  for (const auto& [element, multiple] : b.terms) {
    const double added = factor * multiple;
    terms[element] += added;
    if (std::abs(terms[element]) <= kTolerance * std::abs(added)) terms.erase(element);
  }
  return {terms.empty() ? Kind::None : kind, terms};
}

Dependence unknown(std::span<const Dependence> causes) {
  Dependence found;
  for (const Dependence& cause : causes) {
    for (const auto& [element, multiple] : cause.terms) found.terms[{element.first, {}}] = 1;
  }
  if (!found.terms.empty()) found.kind = Kind::Unknown;
  return found;
}

bool is_free_or(Kind kind, const Dependence& a, const Dependence& b) {
  return (a.is_free() || a.kind == kind) && (b.is_free() || b.kind == kind);
}

/// Of a value that is one or the other.
Dependence either(const Dependence& a, const Dependence& b) {
  if (a.is_free() && b.is_free()) return {.constant = a.constant == b.constant ? a.constant : std::nullopt};
  if (b.absorbs(a.kind)) return a;
  if (a.absorbs(b.kind)) return b;
  return a.kind == b.kind && a.kind != Kind::Unknown && combined(a.kind, a, b, -1).is_free() ? a : unknown({{a, b}});
}

using Renaming = std::map<TensorId, TensorId>;

Dependence renamed(const Dependence& dependence, const Renaming& names) {
  Dependence found{dependence.kind, {}, dependence.constant};
  for (const auto& [element, multiple] : dependence.terms) {
    const auto name = names.find(element.first);
    found.terms[{name != names.end() ? name->second : element.first, element.second}] += multiple;
  }
  return found;
}

unsigned axes_of(const Dependence& dependence) {
  unsigned axes = 0;
  for (const auto& [element, multiple] : dependence.terms) {
    for (const Sym& position : element.second) axes |= position.axes();
  }
  return axes;
}

/// Takes some maxima as free variables, and finds those that an output may depend on.
class Analysis {
 public:
  Analysis(const Program& program, const std::set<TensorId>& observed, const std::set<TensorId>& maxima)
      : program_(program), observed_(observed), maxima_(maxima), definitions_(definitions(program)) {
    visit(program.body);
  }

  [[nodiscard]] const std::set<TensorId>& refuted() const { return refuted_; }
  [[nodiscard]] const std::map<TensorId, bool>& running() const { return running_; }

 private:
  Dependence of(TensorId value) {
    const auto found = known_.find(value);
    return found != known_.end() ? found->second : Dependence();
  }

  [[nodiscard]] Dependence variable(TensorId value) const {
    const Shape& shape = program_[value].shape;
    return {Kind::Shift, {{{value, without_unit_axes(identity_index(shape.size()), shape)}, 1.0}}};
  }

  /// The variable that the value simply is, or None.
  TensorId variable_in(TensorId value) {
    const Dependence found = of(value);
    if (found.kind != Kind::Shift) return TensorId::None;
    const TensorId first = found.terms.begin()->first.first;
    return found.terms == variable(first).terms && program_[first].shape == program_[value].shape ? first
                                                                                                  : TensorId::None;
  }

  void refute(TensorId variable) {
    if (is_guessing_ || !refuted_.insert(variable).second) return;
    for (const TensorId source : sources_[variable]) refute(source);
  }

  void observe(TensorId value) {
    for (const auto& [element, multiple] : of(value).terms) refute(element.first);
  }

  void visit(const Region& region) {
    for (const Op& op : region) {
      if (is_gradient_rule(op)) {
        walk(op.regions[0],
             [&](const Op& inner) { std::ranges::for_each(inner.inputs, [&](TensorId input) { observe(input); }); });
      } else if (op.code == For) {
        visit_loop(op);
      } else if (op.code == If) {
        visit_branch(op);
      } else if (op.code == ReadScalar || observed_.contains(op.target)) {
        for (const TensorId input : op.inputs) observe(input);
      } else if (op.result != TensorId::None) {
        known_[op.result] = maxima_.contains(op.result) ? variable(op.result) : of_op(op);
      }
    }
  }

  /// What leaves a region cannot be in terms of its symbols, nor of the variables that end with an iteration.
  Dependence leaving(TensorId value, const Renaming& names, const Op& construct, const LoopScope& scope) {
    const Dependence found = of(value);
    const bool escapes = std::ranges::any_of(found.terms, [&](const auto& term) {
      const auto& [variable, index] = term.first;
      return (construct.code == For && scope.defines(variable) && !names.contains(variable)) ||
             !std::ranges::all_of(index, [&](const Sym& position) { return scope.is_invariant(position); });
    });
    return renamed(escapes ? unknown({{found}}) : found, names);
  }

  /// Whether a larger maximum would only make some terms underflow, which then count for nothing anyway.
  bool tolerates_larger_maxima(const Region& body) {
    bool tolerates = true;
    walk(body, [&](const Op& op) {
      const auto is_scaled = [&](TensorId value) { return of(value).kind == Kind::Scale; };
      const bool magnifies = op.code == Log || op.code == Log2 || info(op.code).compares;
      tolerates &=
          !(magnifies && std::ranges::any_of(op.inputs, is_scaled)) && !(op.code == Div && is_scaled(op.inputs[1]));
      double growth = 0;
      for (const auto& [element, multiple] : of(op.result).terms) growth += multiple;
      tolerates &= !is_scaled(op.result) || growth <= kTolerance;
    });
    return tolerates;
  }

  void visit_branch(const Op& op) {
    for (const Region& side : op.regions) visit(side);
    std::array<Renaming, 2> names;
    const auto yielded = [&](std::size_t side, std::size_t position) {
      return op.regions[side].back().inputs[position];
    };
    for (std::size_t position = 0; position < op.results.size(); ++position) {
      const std::vector variables{variable_in(yielded(0, position)), variable_in(yielded(1, position))};
      if (std::ranges::count(variables, TensorId::None) > 0) continue;
      for (const std::size_t side : {0, 1}) names.at(side).emplace(variables[side], op.results[position]);
      sources_[op.results[position]] = variables;
    }
    const LoopScope scope(op);
    for (std::size_t position = 0; position < op.results.size(); ++position) {
      known_[op.results[position]] = either(leaving(yielded(0, position), names[0], op, scope),
                                            leaving(yielded(1, position), names[1], op, scope));
    }
  }

  /// Whether a value may turn out to be a variable, before its region has been visited.
  [[nodiscard]] bool may_be_variable(const Region& region, TensorId value) const {
    for (const Op& op : region) {
      const auto position = static_cast<std::size_t>(std::ranges::find(op.results, value) - op.results.begin());
      if (position == op.results.size()) continue;
      return std::ranges::any_of(
          op.regions, [&](const Region& inner) { return may_be_variable(inner, inner.back().inputs[position]); });
    }
    return maxima_.contains(value);
  }

  /// One visit guesses how each carried value depends on the carried maxima, and another proves it by induction.
  void visit_loop(const Op& op) {
    const Region& body = op.regions[0];
    const LoopScope scope(op);
    Renaming entering;
    Renaming repeating;
    Renaming ending;
    for (std::size_t position = 0; position < op.results.size(); ++position) {
      const TensorId yielded = body.back().inputs[position];
      const TensorId argument = op.arguments[position];
      if (!scope.defines(yielded) || !may_be_variable(body, yielded) || !repeating.emplace(yielded, argument).second)
        continue;
      ending[argument] = op.results[position];
      sources_[argument] = {yielded};
      sources_[op.results[position]] = {argument};
      const TensorId first = variable_in(op.inputs[position]);
      if (first == TensorId::None) continue;
      entering.emplace(first, argument);
      sources_[argument].push_back(first);
    }
    std::vector<Dependence> guesses;
    for (std::size_t position = 0; position < op.results.size(); ++position) {
      const TensorId argument = op.arguments[position];
      guesses.push_back(ending.contains(argument) ? variable(argument) : renamed(of(op.inputs[position]), entering));
    }
    const std::vector<Dependence> initial = guesses;
    const auto iterate = [&] {
      for (std::size_t position = 0; position < guesses.size(); ++position)
        known_[op.arguments[position]] = guesses[position];
      visit(body);
      std::vector<Dependence> next;
      for (std::size_t position = 0; position < guesses.size(); ++position) {
        next.push_back(leaving(body.back().inputs[position], repeating, op, scope));
      }
      return next;
    };
    if (!guesses.empty()) {
      const bool was_guessing = std::exchange(is_guessing_, true);
      const std::vector<Dependence> next = iterate();
      is_guessing_ = was_guessing;
      for (std::size_t position = 0; position < guesses.size(); ++position) {
        if (!ending.contains(op.arguments[position])) guesses[position] = either(initial[position], next[position]);
        guesses[position].constant.reset();
      }
    }
    const std::vector<Dependence> next = is_guessing_ && !guesses.empty() ? guesses : iterate();
    for (std::size_t position = 0; position < guesses.size(); ++position) {
      prove(guesses[position], next[position]);
      known_[op.results[position]] = renamed(guesses[position], ending);
    }
    for (const auto& [argument, result] : ending) {
      const auto depends = [&](const Dependence& start) {
        return std::ranges::any_of(start.terms, [&](const auto& term) { return term.first.first == argument; });
      };
      if (!is_guessing_ && tolerates_larger_maxima(body))
        running_[argument] = std::ranges::count_if(initial, depends) == 1;
    }
  }

  void prove(const Dependence& guess, const Dependence& next) {
    const auto is_named = [&](const auto& term) { return guess.terms.contains({term.first.first, {}}); };
    const bool holds = guess.kind == Kind::Unknown ? std::ranges::all_of(next.terms, is_named)
                                                   : either(guess, next).kind == guess.kind;
    for (const auto& [element, multiple] : holds ? Terms() : unknown({{guess, next}}).terms) refute(element.first);
  }

  Dependence of_op(const Op& op) {
    if (op.code == Constant && is_float(program_[op.result].dtype)) return {.constant = op.as<Literal>().real};
    std::vector<Dependence> inputs;
    inputs.reserve(op.inputs.size());
    for (const TensorId input : op.inputs) inputs.push_back(of(input));
    if (op.code == Remap) return of_view(op, inputs[0]);
    if (op.code == Copy || (op.code == Cast && passes_gradient(program_, op, 0) && !op.as<Conversion>().saturate &&
                            info(program_[op.result].dtype).bytes > 1)) {
      return inputs[0];
    }
    if (std::ranges::count(inputs, Kind::Unknown, &Dependence::kind) > 0) return unknown(inputs);
    if (op.code == Mul && (inputs[0].constant == 0 || inputs[1].constant == 0) &&
        is_free_or(Kind::Scale, inputs[0], inputs[1])) {
      return {.constant = 0};
    }
    if (std::ranges::all_of(inputs, &Dependence::is_free)) return {};
    const std::optional<Dependence> found = inputs.size() == 1   ? of_unary(op, inputs[0])
                                            : op.code == Select  ? of_select(op, inputs)
                                            : inputs.size() == 2 ? of_binary(op, inputs[0], inputs[1])
                                                                 : std::nullopt;
    return found ? *found : unknown(inputs);
  }

  [[nodiscard]] Dependence of_view(const Op& op, const Dependence& source) const {
    Dependence found{source.kind, {}, source.constant};
    const Index index = without_unit_axes(op.as<Mapping>().index, program_[op.result].shape);
    for (const auto& [element, multiple] : source.terms)
      found.terms[{element.first, compose(element.second, index)}] += multiple;
    return found;
  }

  static std::optional<Dependence> of_unary(const Op& op, const Dependence& x) {
    using std::numbers::ln2;
    const auto turn = [&](Kind from, Kind to, double factor) {
      return x.kind == from ? std::optional(combined(to, {}, x, factor)) : std::nullopt;
    };
    switch (op.code) {
      case Neg: return x.kind == Kind::Scale ? x : turn(Kind::Shift, Kind::Shift, -1);
      case Exp: return turn(Kind::Shift, Kind::Scale, 1);
      case Exp2: return turn(Kind::Shift, Kind::Scale, ln2);
      case Log: return turn(Kind::Scale, Kind::Shift, 1);
      case Log2: return turn(Kind::Scale, Kind::Shift, 1 / ln2);
      case Reduce: {
        const auto& [combiner, axes] = op.as<Reduction>();
        const bool is_uniform = std::ranges::none_of(axes, [&](int axis) { return ((axes_of(x) >> axis) & 1U) != 0; });
        return is_uniform && combiner == Combiner::Sum ? turn(Kind::Scale, Kind::Scale, 1) : std::nullopt;
      }
      default: return std::nullopt;
    }
  }

  [[nodiscard]] std::optional<Dependence> of_binary(const Op& op, const Dependence& a, const Dependence& b) const {
    const double sign = op.code == Sub || op.code == Div ? -1 : 1;
    switch (op.code) {
      case Add:
      case Sub: return is_free_or(Kind::Shift, a, b) ? combined(Kind::Shift, a, b, sign) : either(a, b);
      case Mul:
      case Div: {
        if (is_free_or(Kind::Scale, a, b)) return combined(Kind::Scale, a, b, sign);
        const std::optional<double> factor = op.code == Mul && a.constant ? a.constant : b.constant;
        const double multiple = std::pow(factor.value_or(0), sign);
        if (!std::isnormal(multiple)) return std::nullopt;
        return combined(Kind::Shift, {}, a.constant ? b : a, multiple);
      }
      case Eq:
      case Ne:
      case Lt:
      case Le: return either(a, b).kind != Kind::Unknown ? std::optional(Dependence()) : std::nullopt;
      case Matmul: {
        const std::size_t rank = program_[op.result].shape.size();
        const bool varies_along_k = (((axes_of(a) >> (rank - 1)) | (axes_of(b) >> (rank - 2))) & 1U) != 0;
        if (varies_along_k || !is_free_or(Kind::Scale, a, b)) return std::nullopt;
        return combined(Kind::Scale, a, b, 1);
      }
      case Insert: return b.is_free() && pads_rows_of_variables(op, a) ? std::optional(a) : std::nullopt;
      default: return std::nullopt;
    }
  }

  /// Whether an Insert pads a value just where its variables end, so that they can be taken to be constant from there
  /// on.
  [[nodiscard]] bool pads_rows_of_variables(const Op& op, const Dependence& value) const {
    const Shape& corner = program_[op.inputs[0]].shape;
    if (op.as<Access>().combiner != Combiner::None || !is_leading_corner(op.as<Access>().index, corner)) return false;
    for (int dim = 0; dim < std::ssize(corner); ++dim) {
      const auto ends_there = [&](const auto& term) {
        const auto& [variable, index] = term.first;
        return dim < std::ssize(index) && index[dim] == Sym::axis(dim) && program_[variable].shape[dim] == corner[dim];
      };
      if (corner[dim] != program_[op.result].shape[dim] && !std::ranges::all_of(value.terms, ends_there)) return false;
    }
    return true;
  }

  std::optional<Dependence> of_select(const Op& op, const std::vector<Dependence>& inputs) {
    if (!inputs[0].is_free()) return std::nullopt;
    // `where(m == -inf, 0, m)` is `m` wherever that can vary.
    const Op* test = definitions_[number(op.inputs[0])];
    if (test != nullptr && (test->code == Eq || test->code == Ne) && of(test->inputs[1]).absorbs(Kind::Shift)) {
      const std::size_t finite = test->code == Eq ? 2 : 1;
      if (op.inputs[finite] == test->inputs[0] && inputs[3 - finite].constant) return inputs[finite];
    }
    return either(inputs[1], inputs[2]);
  }

  const Program& program_;
  const std::set<TensorId>& observed_;
  const std::set<TensorId>& maxima_;
  std::vector<const Op*> definitions_;
  std::unordered_map<TensorId, Dependence> known_;
  /// For a variable that a loop or a branch passes on, those that it may be.
  std::map<TensorId, std::vector<TensorId>> sources_;
  std::set<TensorId> refuted_;
  std::map<TensorId, bool> running_;
  bool is_guessing_ = false;
};

std::set<TensorId> maxima_in(const Program& program) {
  std::set<TensorId> found;
  std::set<TensorId> like_maxima;
  std::set<TensorId> with_own_rule;
  walk(program.body, [&](const Op& op) {
    const bool follows = std::ranges::any_of(op.inputs, [&](TensorId input) { return like_maxima.contains(input); });
    if (op.code == Cotangent) with_own_rule.insert(op.inputs[0]);
    if (op.result == TensorId::None || !is_float(program[op.result].dtype)) return;
    const bool is_maximum = (op.code == Reduce && op.as<Reduction>().combiner == Combiner::Max) ||
                            (follows && (op.code == Max || (op.code == Detach && op.inputs.size() == 1)));
    if (is_maximum) found.insert(op.result);
    if (is_maximum || (follows && (op.code == Remap || op.code == Copy))) like_maxima.insert(op.result);
  });
  std::erase_if(found, [&](TensorId value) { return with_own_rule.contains(value); });
  return found;
}

}  // namespace

ShiftInvariance find_shift_invariance(const Program& program, const std::set<TensorId>& outputs) {
  constexpr int kMostAttempts = 8;
  std::set<TensorId> observed = outputs;
  walk(program.body, [&](const Op& op) {
    if (op.code == Load || op.code == ReadScalar) observed.insert(op.inputs[0]);
  });
  std::set<TensorId> maxima = maxima_in(program);
  for (int attempt = 0; attempt < kMostAttempts && !maxima.empty(); ++attempt) {
    const Analysis analysis(program, observed, maxima);
    if (analysis.refuted().empty()) return {maxima, analysis.running()};
    std::erase_if(maxima, [&](TensorId value) { return analysis.refuted().contains(value); });
  }
  return {};
}

}  // namespace tw::autodiff
