// Placeholders, assignments and lists of them.
#pragma once

#include "atvoss/nodes.h"

namespace Atvoss {

template <class Node>
struct Expression;

namespace detail {

template <class T>
inline constexpr bool kIsExpression = false;
template <class Node>
inline constexpr bool kIsExpression<Expression<Node>> = true;

template <class Node>
constexpr Node node_of(const Expression<Node>& expression) {
  return expression.node;
}
template <Number T>
constexpr Literal<T> node_of(T value) {
  return {value};
}

template <class T>
concept Operand = kIsExpression<T> || Number<T>;

template <class Target, class Value>
constexpr auto assign(const Value& value) {
  static_assert(Named<Target> && Target::kIsTensor, "only a tensor's placeholder, or a temporary, can be assigned to");
  static_assert(!Value::kIsTensor || std::is_same_v<typename Target::Element, typename Value::Element>,
                "the two sides of this assignment have different element types: use Cast<mode, E>");
  return Expression<Assignment<Target, Value>>({value});
}

}  // namespace detail

/// It names a computation, and holds no elements.
template <class Node>
struct Expression {
  constexpr explicit Expression(const Node& held) : node(held) {}
  constexpr Expression(const Expression&) = default;
  ~Expression() = default;

  // An assignment changes nothing: it makes a statement.
  // NOLINTBEGIN(*-unconventional-assign-operator, *-unhandled-self-assignment, *-copy-assignment-signature)
  [[nodiscard]] constexpr auto operator=(const Expression& value) const { return detail::assign<Node>(value.node); }
  template <detail::Operand Value>
  [[nodiscard]] constexpr auto operator=(const Value& value) const {
    return detail::assign<Node>(detail::node_of(value));
  }
  // NOLINTEND(*-unconventional-assign-operator, *-unhandled-self-assignment, *-copy-assignment-signature)

  Node node;
};

template <class First, class Second>
constexpr auto operator,(const Expression<First>& first, const Second& second) {
  static_assert(detail::kIsExpression<Second>, "each item of a list of statements must be an expression");
  if constexpr (detail::kIsExpression<Second>) {
    return Expression<detail::Sequence<First, decltype(second.node)>>({first.node, second.node});
  } else {
    return first;
  }
}

/// Argument N of `inputOutput`, from 1. T is `Tensor<E>`, or an arithmetic type for a run-time scalar.
template <std::size_t N, class T, ParamUsage U = ParamUsage::IN>
constexpr auto PlaceHolder() {
  using detail::Code;
  constexpr bool kIsTensor = detail::Unwrapped<T>::kIsTensor;
  static_assert(N > 0, "placeholders are numbered from 1");
  static_assert(kIsTensor || detail::Number<T>,
                "a placeholder's type is a number, or Tensor<E> with the Tensor that Compute is given");
  static_assert(kIsTensor || U == ParamUsage::IN, "a scalar can only be an input");
  constexpr Code kCode = !kIsTensor             ? Code::Scalar
                         : U == ParamUsage::IN  ? Code::Input
                         : U == ParamUsage::OUT ? Code::Output
                                                : Code::InOut;
  return Expression<detail::Name<kCode, N, T>>({});
}

/// Temporary N, from 1. Its type is T, or by default that of `like`.
template <std::size_t N, class T = void, class L>
constexpr auto PlaceHolderTmpLike(Expression<L> /*like*/) {
  static_assert(N > 0, "temporaries are numbered from 1");
  static_assert(detail::Named<L>, "PlaceHolderTmpLike takes a placeholder");
  using Type = std::conditional_t<std::is_void_v<T>, detail::Tile<typename L::Element>, T>;
  static_assert(detail::Unwrapped<Type>::kIsTensor, "a temporary's type is written Tensor<E>");
  return Expression<detail::Name<detail::Code::Temporary, N, Type>>({});
}

}  // namespace Atvoss
