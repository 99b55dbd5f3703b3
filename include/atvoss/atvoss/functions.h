// What expressions can compute.
#pragma once

#include "atvoss/expression.h"

namespace Atvoss {

/// AR and AB work along each row of a tile, and RA and BA along each column.
enum class Pattern : std::uint8_t { AR, RA, AB, BA };

/// RINT rounds ties to even, and ROUND away from zero.
enum class CastMode : std::uint8_t { CAST_NONE, CAST_RINT, CAST_FLOOR, CAST_CEIL, CAST_ROUND, CAST_TRUNC, CAST_ODD };

namespace detail {

template <class A, class B>
concept Operands = Operand<A> && Operand<B> && (kIsExpression<A> || kIsExpression<B>);

template <Code kCode, class E, class... Parts>
constexpr auto make(std::int64_t integer, double real, const Parts&... parts) {
  return Expression<Operation<kCode, E, Parts...>>({{parts...}, integer, real});
}

template <Code kCode, class E, class A>
constexpr auto unary(const A& a, std::int64_t integer = 0, double real = 0) {
  static_assert(A::kIsTensor, "this function takes a tensor, and not a scalar");
  return make<kCode, E>(integer, real, a);
}

template <Code kCode, class A>
constexpr auto of_floats(const A& a, std::int64_t integer = 0) {
  static_assert(Float<typename A::Element>, "this function takes floats: use Cast<mode, float>");
  return unary<kCode, typename A::Element>(a, integer);
}

/// Its type is the element type of whichever is a tensor.
template <class A, class B>
constexpr auto shared_element() {
  using E = typename std::conditional_t<A::kIsTensor || (!B::kIsTensor && Float<typename A::Element>), A, B>::Element;
  static_assert(!A::kIsTensor || !B::kIsTensor || std::is_same_v<typename A::Element, typename B::Element>,
                "these tensors have different element types, and nothing is promoted: use Cast<mode, E>");
  static_assert(Float<E> || !(Float<typename A::Element> || Float<typename B::Element>),
                "a tensor of integers cannot meet a float: use Cast<mode, float>");
  return std::type_identity<E>();
}

template <Code kCode, class A, class B>
constexpr auto binary(const A& a, const B& b) {
  static_assert(A::kIsTensor || B::kIsTensor, "at least one side must be a tensor: combine scalars before Run");
  using E = typename decltype(shared_element<A, B>())::type;
  constexpr bool kCompares = Code::Less <= kCode && kCode <= Code::NotEqual;
  constexpr bool kIsLogical = kCode == Code::And || kCode == Code::Or;
  static_assert(kCompares || kIsLogical == std::is_same_v<E, bool>,
                "&& and || take comparisons, and arithmetic does not: use Select or Cast");
  return make<kCode, std::conditional_t<kCompares, bool, E>>(0, 0, a, b);
}

template <Pattern kPattern>
constexpr std::int64_t reduced_axis() {
  static_assert(kPattern == Pattern::AR || kPattern == Pattern::RA, "a reduction's pattern is AR or RA");
  return kPattern == Pattern::AR ? 1 : 0;
}

}  // namespace detail

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ATVOSS_BINARY(name, code, first, second)                                                \
  template <class A, class B>                                                                   \
    requires detail::Operands<A, B>                                                             \
  constexpr auto name(const A& a, const B& b) {                                                 \
    return detail::binary<detail::Code::code>(detail::node_of(first), detail::node_of(second)); \
  }
#define ATVOSS_OF_FLOATS(name)                            \
  template <class A>                                      \
  constexpr auto name(const Expression<A>& a) {           \
    return detail::of_floats<detail::Code::name>(a.node); \
  }
#define ATVOSS_REDUCTION(name)                                                                               \
  template <Pattern kPattern, class A>                                                                       \
  constexpr auto name(const Expression<A>& a) {                                                              \
    return detail::unary<detail::Code::name, typename A::Element>(a.node, detail::reduced_axis<kPattern>()); \
  }
// NOLINTEND(bugprone-macro-parentheses)

ATVOSS_BINARY(operator+, Add, a, b)
ATVOSS_BINARY(operator-, Subtract, a, b)
ATVOSS_BINARY(operator*, Multiply, a, b)
ATVOSS_BINARY(operator/, Divide, a, b)
ATVOSS_BINARY(Max, Max, a, b)
ATVOSS_BINARY(Min, Min, a, b)
ATVOSS_BINARY(operator<, Less, a, b)
ATVOSS_BINARY(operator>, Less, b, a)
ATVOSS_BINARY(operator<=, LessEqual, a, b)
ATVOSS_BINARY(operator>=, LessEqual, b, a)
ATVOSS_BINARY(operator==, Equal, a, b)
ATVOSS_BINARY(operator!=, NotEqual, a, b)
ATVOSS_BINARY(operator&&, And, a, b)
ATVOSS_BINARY(operator||, Or, a, b)
ATVOSS_OF_FLOATS(Exp)
ATVOSS_OF_FLOATS(Log)
ATVOSS_OF_FLOATS(Sqrt)
ATVOSS_OF_FLOATS(Rsqrt)
ATVOSS_OF_FLOATS(Tanh)
ATVOSS_OF_FLOATS(Sigmoid)
ATVOSS_REDUCTION(ReduceSum)
ATVOSS_REDUCTION(ReduceMax)
ATVOSS_REDUCTION(ReduceMin)

#undef ATVOSS_BINARY
#undef ATVOSS_OF_FLOATS
#undef ATVOSS_REDUCTION

template <Pattern kPattern, class A>
constexpr auto ReduceMean(const Expression<A>& a) {
  return detail::of_floats<detail::Code::ReduceMean>(a.node, detail::reduced_axis<kPattern>());
}

template <Pattern kPattern, class A>
constexpr auto Broadcast(const Expression<A>& a) {
  static_assert(kPattern == Pattern::AB || kPattern == Pattern::BA, "a broadcast's pattern is AB or BA");
  return detail::unary<detail::Code::Broadcast, typename A::Element>(a.node, kPattern == Pattern::AB ? 1 : 0);
}

template <class A>
constexpr auto operator-(const Expression<A>& a) {
  return detail::unary<detail::Code::Negate, typename A::Element>(a.node);
}

template <class A>
constexpr auto operator!(const Expression<A>& a) {
  static_assert(std::is_same_v<typename A::Element, bool>, "! takes a comparison");
  return detail::unary<detail::Code::Not, bool>(a.node);
}

template <class A>
constexpr auto Abs(const Expression<A>& a) {
  return detail::unary<detail::Code::Abs, typename A::Element>(a.node);
}

template <auto kExponent, class A>
constexpr auto Power(const Expression<A>& a) {
  static_assert(detail::Float<typename A::Element> || (std::is_integral_v<decltype(kExponent)> && kExponent >= 0),
                "integers can only be raised to a whole power that is not negative");
  return detail::unary<detail::Code::Power, typename A::Element>(a.node, 0, kExponent);
}

/// Floats are multiplied by the reciprocal.
template <auto kDivisor, class A>
constexpr auto Divs(const Expression<A>& a) {
  static_assert(kDivisor != 0, "Divs cannot divide by zero");
  if constexpr (detail::Float<typename A::Element>) {
    return a * (1.0 / kDivisor);
  } else {
    return a / kDivisor;
  }
}

template <CastMode kMode = CastMode::CAST_ROUND, class E, class A>
constexpr auto Cast(const Expression<A>& a) {
  static_assert(detail::Number<E>, "Cast takes an element type such as float, and not Tensor<E>");
  return detail::unary<detail::Code::Cast, E>(a.node, static_cast<std::int64_t>(kMode));
}

/// Either value may be a scalar.
template <class Condition, detail::Operand A, detail::Operand B>
constexpr auto Select(const Expression<Condition>& condition, const A& if_true, const B& if_false) {
  static_assert(Condition::kIsTensor && std::is_same_v<typename Condition::Element, bool>,
                "the condition of Select is a comparison, or a tensor of bool");
  const auto a = detail::node_of(if_true);
  const auto b = detail::node_of(if_false);
  using E = typename decltype(detail::shared_element<decltype(a), decltype(b)>())::type;
  return detail::make<detail::Code::Select, E>(0, 0, condition.node, a, b);
}

}  // namespace Atvoss
