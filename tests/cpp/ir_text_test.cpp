#include <gtest/gtest.h>

#include "ir/parser.h"
#include "ir/printer.h"
#include "support/text.h"

namespace tw {
namespace {

void expect_round_trip(const std::string& text) { EXPECT_EQ(to_string(parse_program(text)), text); }

void expect_refusal(const std::string& body, int line, const std::string& message) {
  try {
    parse_program(cat("kernel bad  # tensor graph\n  argument x: f32[n]\n", body));
    FAIL() << body;
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::Value);
    EXPECT_EQ(error.where()->line, line) << error.what();
    EXPECT_NE(error.message().find(message), std::string::npos) << error.what();
  }
}

TEST(IrText, ARecordedProgramReadsBack) {
  expect_round_trip(R"(kernel "two words"  # recorded graph
  argument x_0: f32[n_1, 8]
  integer k_2
  result y_3: bf16[n_1, 8]
  t_4: f32[4, 8] = remap x_0 at [a0 + k_2, a1] valid [min(n_1, 4), 8] vector_tile [2, 8] forced  # line 3, "a # b"
  valid_shape t_4 as [valid_5 in 0..4, valid_6 in 0..8]
  check i64(k_2 >= 0) else Value "a \u0022quote\u0022  # line 9 {}" [k_2] fields 0  # line 4
  t_7: f32[4, 8] = constant -inf
  t_8: bf16[4, 8] = cast t_7 Floor saturating
  order_9: i32[4, 8] = sort t_4 along 1 descending
  t_10: f32[4, 8] = gather t_4, order_9, order_9 at [0, 0] indirect [1, 0]
  observe t_10 probe 2 [valid_5]
  for i_11
    store y_3 <- t_8 at [a0, a1] by Max
    condition i64(k_2 >= i_11 + 1)
)");
}

TEST(IrText, AnExecuteGraphReadsBack) {
  expect_round_trip(R"(kernel plan  # execute graph
  symbol step_2 in 1..
  argument x_0: f32[n_1] strides [step_2] alias class 1
  t_3: f32[4] = declare zeroed stack  # line 1
  t_4: f32[4] = declare reusing t_3
  for tile_5 < n_1 tiles parallel, work 7 ways 2
    let [floor_div(tile_5, 2)] as [half_6 in 0..n_1]
    block [1, 4, n_1] reducing a2 tile [0, whole, 16] matrix_tile [16, 32, 16, 32, 16, 32] followed
      t_7: f32 = load x_0 at [a2]
      matmul_into t_4 <- t_7, t_7 at [a1] adding if half_6
  for i_8 < n_1 inspected
    if i64(i_8 == 0)
    else
      check 0 else Index "" []
)");
}

TEST(IrText, MistakesAreErrorsAtTheirLine) {
  expect_refusal("  v: f32[n] = load y at [a0]", 3, "no tensor is called 'y'");
  expect_refusal("  v: f32[m] = load x at [a0]", 3, "no integer is called 'm'");
  expect_refusal("\n  v: f33 = constant 1", 4, "no dtype 'f33'");
  expect_refusal("  v: f32 = constant 1 2", 3, "before '2'");
  expect_refusal("  constant 1", 3, "one result");
  expect_refusal("  check 1 else \"open", 3, "closing quote");
  expect_refusal("  condition 1", 3, "directly in a loop");
  expect_refusal("  v: f32 = constant 1\n  r: f32 = for i < n carrying c = v\n    w: f32 = neg c", 4, "end in a yield");
  expect_refusal("  v: f32 = constant 1\n  r: i32 = if n\n    yield v\n  else\n    yield v", 5, "right type");
  expect_refusal("  for i independent\n    condition 1", 3, "run in order");
  expect_refusal("  v: f32[n] = load x at [a0] vector_tile [0]", 3, "hints are positive");
  expect_refusal(cat("  if ", std::string(100'000, '(')), 3, "nested too deeply");
}

}  // namespace
}  // namespace tw
