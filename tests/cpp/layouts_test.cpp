#include "driver/arguments/layouts.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <set>

#include "driver/arguments/copies.h"
#include "driver/lower.h"

namespace tw {
namespace {

using Numbers = std::vector<std::int64_t>;

class LayoutsTest : public testing::Test {
 protected:
  void add(std::int64_t offset, const Numbers& shape, const Numbers& strides, bool written = false) {
    tl::Argument& argument = arguments.emplace_back();
    argument.data = &memory.at(offset);
    std::ranges::copy(shape, argument.shape);
    std::ranges::copy(strides, argument.strides);
    infos.push_back(
        {.dtype = DType::I32, .element_bytes = 4, .rank = static_cast<int>(shape.size()), .written = written});
  }

  std::vector<Layout> layouts() {
    std::vector<Layout> found(arguments.size());
    find_layouts(infos, arguments, found);
    return found;
  }

  /// The address of every element of an argument of rank 2.
  [[nodiscard]] std::multiset<const std::int32_t*> addresses(std::size_t index) const {
    const tl::Argument& argument = arguments[index];
    std::multiset<const std::int32_t*> all;
    for (std::int64_t row = 0; row < argument.shape[0]; ++row) {
      for (std::int64_t column = 0; column < argument.shape[1]; ++column) {
        all.insert(static_cast<std::int32_t*>(argument.data) + row * argument.strides[0] +
                   column * argument.strides[1]);
      }
    }
    return all;
  }

  std::array<std::int32_t, 1024> memory{};
  std::vector<tl::Argument> arguments;
  std::vector<ArgumentInfo> infos;
};

TEST_F(LayoutsTest, StridesThatAddressNothingChooseNothing) {
  add(0, {1, 8}, {99, 1});
  add(0, {8, 1}, {1, 0});
  add(0, {0, 8}, {1, 5});
  add(0, {}, {});
  EXPECT_EQ(layouts(), std::vector<Layout>(4));
  EXPECT_EQ(arguments[0].strides[0], 8);
}

TEST_F(LayoutsTest, FindsTheUnitDim) {
  add(0, {4, 8}, {1, 4});
  add(0, {4, 8}, {16, 1});
  add(0, {4, 1}, {16, 7});
  add(0, {4, 8}, {16, 2});
  const std::vector<Layout> expected{{false, 0}, {false, 1}, {false, 1}, {false, -1}};
  EXPECT_EQ(layouts(), expected);
  EXPECT_EQ(arguments[2].strides[1], 1);
}

TEST_F(LayoutsTest, OverlapMattersOnlyWithAWrite) {
  add(0, {8}, {1});
  add(4, {8}, {1});
  add(12, {8}, {1}, true);
  EXPECT_EQ(layouts(), std::vector<Layout>(3));
}

TEST_F(LayoutsTest, OneViewPassedTwiceIsOneTensor) {
  add(0, {8}, {1});
  add(100, {8}, {1});
  add(0, {8}, {1}, true);
  const std::vector<Layout> expected{{}, {}, {.same_as = 0}};
  EXPECT_EQ(layouts(), expected);
}

TEST_F(LayoutsTest, ClassesJoinThroughAWrittenArgument) {
  add(0, {8}, {1});
  add(100, {8}, {1}, true);
  add(12, {8}, {1});
  add(6, {8}, {1}, true);
  add(101, {8}, {1});
  std::vector<int> classes;
  for (const Layout& layout : layouts()) classes.push_back(layout.alias_class);
  EXPECT_EQ(classes, (std::vector{1, 2, 1, 1, 2}));
}

TEST_F(LayoutsTest, ColumnsOfOneMatrixDoNotOverlap) {
  add(0, {4, 8}, {24, 1}, true);
  add(8, {4, 8}, {24, 1}, true);
  for (const Layout& layout : layouts()) EXPECT_EQ(layout.alias_class, 0);
}

TEST_F(LayoutsTest, NeverMissesAnOverlap) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto pick = [&](int low, int high) {
    return std::int64_t{low} + static_cast<int>(random() % (high - low + 1));
  };
  int interleaved = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    arguments.clear();
    infos.clear();
    for (int count = 0; count < 2; ++count) add(pick(500, 512), {pick(0, 4), pick(1, 3)}, {pick(-8, 8), pick(-2, 2)});
    const auto first = addresses(0);
    const bool shares = std::ranges::any_of(addresses(1), [&](auto address) { return first.contains(address); });
    const bool repeats = std::ranges::adjacent_find(first) != first.end();
    const bool suspected = may_overlap(arguments[0], infos[0], arguments[1], infos[1]);
    ASSERT_TRUE(suspected || !shares) << trial;
    ASSERT_TRUE(may_overlap_itself(arguments[0], 2) || !repeats) << trial;
    const ByteRange a = bytes_spanned(arguments[0], infos[0]);
    const ByteRange b = bytes_spanned(arguments[1], infos[1]);
    interleaved += static_cast<int>(!suspected && a.begin < b.end && b.begin < a.end);
  }
  EXPECT_GT(interleaved, 100);
}

TEST_F(LayoutsTest, CopiesOverlapAsTheOriginalsDo) {
  for (int index = 0; index < 16; ++index) memory[index] = index;
  add(0, {4}, {1});
  add(5, {4}, {-1});
  add(10, {2}, {3});
  ArgumentCopies copies(infos, arguments);
  const auto elements = [&](std::size_t index) { return static_cast<std::int32_t*>(copies.arguments()[index].data); };
  elements(0)[2] = -1;
  EXPECT_EQ(elements(1)[-3], -1);
  EXPECT_EQ(elements(1)[0], 5);
  EXPECT_EQ(elements(2)[3], 13);
  EXPECT_EQ(memory[2], 2);
}

TEST(Lower, BlamesThePassThatBreaksTheProgram) {
  const auto read_nothing = [](Program& program) {
    const TensorId undefined = program.add({});
    program.body.push_back({.code = OpCode::Neg, .inputs = {undefined}, .result = program.add({})});
  };
  try {
    lower({.name = "empty"}, {{"harmless", [](Program&) {}}, {"harmful", read_nothing}});
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::Internal);
    EXPECT_NE(error.message().find("the pass 'harmful' on the kernel 'empty'"), std::string::npos);
  }
}

}  // namespace
}  // namespace tw
