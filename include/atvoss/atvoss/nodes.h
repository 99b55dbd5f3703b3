// The parts of an expression. Each has an `Element`, says whether it is a tensor, and appends itself to a program.
#pragma once

#include <cstddef>
#include <tuple>
#include <vector>

#include "atvoss/elements.h"
#include "tilewright/expression.h"

namespace Atvoss {

enum class ParamUsage : std::uint8_t { IN, OUT, IN_OUT };

namespace detail {

using tilewright::expression::Code;
using Nodes = std::vector<tilewright::expression::Node>;

/// What `Compute` gets as its `Tensor`.
template <class E>
struct Tile {};

template <class T>
struct Unwrapped {
  using Element = T;
  static constexpr bool kIsTensor = false;
};
template <class E>
struct Unwrapped<Tile<E>> {
  using Element = E;
  static constexpr bool kIsTensor = true;
};

inline int append(Nodes& nodes, const tilewright::expression::Node& node) {
  nodes.push_back(node);
  return static_cast<int>(nodes.size()) - 1;
}

/// A placeholder or a temporary.
template <Code kKind, std::size_t N, class T>
struct Name : Unwrapped<T> {
  static constexpr Code kCode = kKind;
  static constexpr std::size_t kNumber = N;
  using Declared = T;

  template <class Visit>
  static constexpr void for_each_name(const Visit& visit) {
    visit(Name{});
  }
  int emit(Nodes& nodes, bool is_target = false) const {
    return append(nodes, {kCode, dtype_of<typename Name::Element>(), {-1, -1, -1}, is_target, N - 1, 0});
  }
};

template <class Node>
concept Named = requires { Node::kNumber; };

template <class E>
struct Literal {
  using Element = E;
  static constexpr bool kIsTensor = false;
  E value;

  template <class Visit>
  static constexpr void for_each_name(const Visit& /*visit*/) {}
  int emit(Nodes& nodes) const {
    tilewright::expression::Node node{Code::Literal, dtype_of<E>(), {-1, -1, -1}, 0, 0, 0};
    if constexpr (Float<E>) {
      node.real = value;
    } else {
      node.integer = static_cast<std::int64_t>(value);
    }
    return append(nodes, node);
  }
};

template <Code kCode, class E, class... Operands>
struct Operation {
  using Element = E;
  static constexpr bool kIsTensor = true;
  std::tuple<Operands...> operands;
  std::int64_t integer = 0;
  double real = 0;

  template <class Visit>
  static constexpr void for_each_name(const Visit& visit) {
    (Operands::for_each_name(visit), ...);
  }
  int emit(Nodes& nodes) const {
    tilewright::expression::Node node{kCode, dtype_of<E>(), {-1, -1, -1}, 0, integer, real};
    std::int32_t* next = node.operands;
    std::apply([&](const Operands&... each) { ((*next++ = each.emit(nodes)), ...); }, operands);
    return append(nodes, node);
  }
};

template <class Target, class Value>
struct Assignment {
  using Element = typename Target::Element;
  static constexpr bool kIsTensor = true;
  static constexpr bool kAssigns = true;
  Value value;

  template <class Visit>
  static constexpr void for_each_name(const Visit& visit) {
    Target::for_each_name(visit);
    Value::for_each_name(visit);
  }
  int emit(Nodes& nodes) const {
    const int computed = value.emit(nodes);
    return append(nodes, {Code::Assign, dtype_of<Element>(), {Target{}.emit(nodes, true), computed, -1}, 0, 0, 0});
  }
};

template <class Node>
concept Assigning = Node::kAssigns;

template <class First, class Second>
struct Sequence {
  using Element = typename Second::Element;
  static constexpr bool kIsTensor = Second::kIsTensor;
  static constexpr bool kAssigns = Assigning<First> || Assigning<Second>;
  First first;
  Second second;

  template <class Visit>
  static constexpr void for_each_name(const Visit& visit) {
    First::for_each_name(visit);
    Second::for_each_name(visit);
  }
  int emit(Nodes& nodes) const {
    first.emit(nodes);
    return second.emit(nodes);
  }
};

}  // namespace detail
}  // namespace Atvoss
