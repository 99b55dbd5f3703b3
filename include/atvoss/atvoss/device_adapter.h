// Checks a computation against its arguments, and runs it.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "atvoss/arguments.h"
#include "atvoss/expression.h"

namespace Atvoss {
namespace detail {

template <class Node>
constexpr std::size_t highest_number(bool of_temporaries) {
  std::size_t highest = 0;
  Node::for_each_name([&]<class N>(N /*name*/) {
    if ((N::kCode == Code::Temporary) == of_temporaries) highest = std::max(highest, N::kNumber);
  });
  return highest;
}

/// How many different declarations a number has.
template <class Node>
constexpr int declarations(bool of_temporaries, std::size_t number) {
  int count = 0;
  int latest = -1;
  Node::for_each_name([&]<class N>(N /*name*/) {
    if ((N::kCode == Code::Temporary) != of_temporaries || N::kNumber != number) return;
    const int declared = static_cast<int>(N::kCode) << 8 | dtype_of<typename N::Element>();
    count += std::exchange(latest, declared) != declared ? 1 : 0;
  });
  return count;
}

template <class Node>
constexpr bool has_declarations(bool of_temporaries, int least, int most) {
  for (std::size_t number = 1; number <= highest_number<Node>(of_temporaries); ++number) {
    const int count = declarations<Node>(of_temporaries, number);
    if (count < least || count > most) return false;
  }
  return true;
}

template <class N, class Arguments>
constexpr void check_argument() {
  if constexpr (N::kCode != Code::Temporary && N::kNumber <= std::tuple_size_v<Arguments>) {
    using Given = std::remove_cvref_t<std::tuple_element_t<N::kNumber - 1, Arguments>>;
    using E = typename N::Element;
    static_assert(N::kIsTensor == kIsHostTensor<Given>,
                  "an argument is a scalar where its placeholder is a tensor, or the reverse");
    static_assert(!N::kIsTensor || !kIsHostTensor<Given> || std::is_same_v<Given, Tensor<E>> ||
                      (N::kCode == Code::Input && std::is_same_v<Given, Tensor<const E>>),
                  "an argument's element type differs from its placeholder's, or an output is const");
  }
}

/// One argument as the library takes it.
struct Described {
  tilewright_tensor tensor{};
  union {
    double real;
    std::int64_t integer = 0;
  };

  template <class E, class Given>
  void describe(const Given& given) {
    if constexpr (kIsHostTensor<Given>) {
      tensor = {const_cast<void*>(static_cast<const void*>(given.data())),
                dtype_of<E>(),
                static_cast<int>(std::min(given.dims(), MAX_DIMS + 1)),
                {},
                nullptr};
      std::copy_n(given.shape(), MAX_DIMS, tensor.shape);
    } else if constexpr (Float<E>) {
      real = static_cast<E>(given);
      tensor = {&real, TILEWRIGHT_FLOAT64, 0, {}, nullptr};
    } else {
      integer = static_cast<std::int64_t>(static_cast<E>(given));
      tensor = {&integer, TILEWRIGHT_INT64, 0, {}, nullptr};
    }
  }
};

template <class Node, class TileShape, class Arguments>
std::int64_t run(const Node& statements, const Arguments& arguments) {
  constexpr std::size_t kCount = highest_number<Node>(false);
  static_assert(Assigning<Node>, "Compute must return an assignment, or a list of them in parentheses");
  static_assert(has_declarations<Node>(false, 1, INT32_MAX),
                "placeholders must be numbered from 1 with no gaps, and each must be used");
  static_assert(has_declarations<Node>(true, 1, INT32_MAX),
                "temporaries must be numbered from 1 with no gaps, and each must be used");
  static_assert(has_declarations<Node>(false, 0, 1) && has_declarations<Node>(true, 0, 1),
                "two placeholders or temporaries have one number, but different types or usages");
  static_assert(kCount <= std::tuple_size_v<Arguments>,
                "inputOutput has fewer arguments than Compute has placeholders");

  std::array<Described, kCount> described{};
  Node::for_each_name([&]<class N>(N /*name*/) {
    check_argument<N, Arguments>();
    static_assert(N::kNumber > 1 || N::kIsTensor,
                  "the first argument must be a tensor, since it gives the number of elements");
    if constexpr (N::kCode != Code::Temporary && N::kNumber <= std::tuple_size_v<Arguments>) {
      described[N::kNumber - 1].template describe<typename N::Element>(std::get<N::kNumber - 1>(arguments));
    }
  });
  std::array<tilewright_tensor, kCount> tensors{};
  std::transform(described.begin(), described.end(), tensors.begin(),
                 [](const Described& each) { return each.tensor; });
  Nodes nodes;
  statements.emit(nodes);
  const tilewright::expression::Program program{nodes.data(), static_cast<int>(nodes.size()), TileShape::kRows,
                                                TileShape::kWidth};
  return tilewright::expression::tilewright_run_expression(&program, tensors.data(), kCount);
}

}  // namespace detail

template <class KernelOp>
class DeviceAdapter {
 public:
  /// The results are there when it returns 0. If it fails, it prints why and returns -1.
  template <class Args>
  std::int64_t Run(const Args& arguments, aclrtStream /*stream*/ = nullptr) {
    using Block = typename KernelOp::Block;
    static_assert(requires { std::tuple_size<Args>::value; }, "Run takes what ArgumentsBuilder's build() returns");
    const auto statements = typename Block::Body{}.template Compute<detail::Tile>();
    static_assert(detail::kIsExpression<std::remove_const_t<decltype(statements)>>,
                  "Compute must return an expression");
    return detail::run<decltype(statements.node), typename Block::TileShape>(statements.node, std::get<0>(arguments));
  }
};

/// Why this thread's last `Run` failed.
inline const char* LastError() { return tilewright::expression::tilewright_expression_error(); }

}  // namespace Atvoss
