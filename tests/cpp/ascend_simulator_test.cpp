// Kernels written by hand: the rules that the simulator enforces, and the instructions that the compiler never emits.
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <numeric>

#include "ascend_sim/pto/pto-inst.hpp"
#include "simulator/simulator.h"

namespace {

using namespace pto;
using Floats = std::vector<float>;

template <class T, int kRows = 1, int kColumns = 8>
struct At : Tile<TileType::Vec, T, kRows, kColumns> {
  explicit At(int address) { TASSIGN(*this, address); }
};

template <int kRows = 1, int kColumns = 8>
using Matrix = GlobalTensor<float, Shape<1, 1, 1, kRows, kColumns>, Stride<1, 1, 1, kColumns, 1>>;

class Simulator : public testing::Test {
 protected:
  Simulator() : memory(1024) { std::iota(memory.begin(), memory.end(), 0.0F); }

  /// The rule that the kernel breaks, or nothing.
  std::string run(const std::function<void()>& kernel, const char* chip = "ascend910b", int blocks = 1,
                  bool on_cube = false) {
    tl::sim::Session session({});
    const tl::sim::Region regions[] = {{memory.data(), memory.data() + memory.size(), true}};
    tl::sim::launch(chip, blocks, on_cube, !on_cube, regions, [&](bool /*on_cube*/) { kernel(); }, true);
    return session.finish().violation;
  }

  void expect_violation(const std::string& words, const std::function<void()>& kernel, int blocks = 1) {
    const std::string violation = run(kernel, "ascend910b", blocks);
    EXPECT_NE(violation.find(words), std::string::npos) << "'" << violation << "' does not say '" << words << "'";
  }

  /// What an instruction makes of 0 to 15, as two rows.
  Floats result_of(const std::function<void(At<float, 2>& out, At<float, 2>& in)>& instruction) {
    const std::string violation = run([&] {
      At<float, 2> in(0), out(64);
      Matrix<2> from(memory.data()), to(memory.data() + 512);
      TLOAD(in, from);
      TEXPANDS(out, 1);
      pipe_barrier(PIPE_ALL);
      instruction(out, in);
      pipe_barrier(PIPE_ALL);
      TSTORE(to, out);
    });
    EXPECT_EQ(violation, "");
    return {memory[512], memory[513], memory[519], memory[520], memory[527]};
  }

  Floats memory;
};

TEST_F(Simulator, FindsUnmatchedFlags) {
  expect_violation("nothing has set that flag", [] { wait_flag(PIPE_V, PIPE_MTE3, EVENT_ID0); });
  expect_violation("still set when the kernel ends", [] { set_flag(PIPE_V, PIPE_MTE3, EVENT_ID3); });
  expect_violation("is already set", [] {
    set_flag(PIPE_V, PIPE_MTE3, EVENT_ID0);
    set_flag(PIPE_V, PIPE_MTE3, EVENT_ID0);
  });
  expect_violation("has no PIPE_M", [] { pipe_barrier(PIPE_M); });
}

TEST_F(Simulator, FindsHazardsBetweenPipes) {
  const auto kernel = [&](bool flag_after_load, bool flag_before_reload) {
    return [=, this] {
      At<float> a(0), b(32);
      Matrix<> global(memory.data());
      const auto flag = [](pipe_t from, pipe_t to) {
        set_flag(from, to, EVENT_ID0);
        wait_flag(from, to, EVENT_ID0);
      };
      TLOAD(a, global);
      if (flag_after_load) flag(PIPE_MTE2, PIPE_V);
      TEXP(b, a);
      if (flag_before_reload) flag(PIPE_V, PIPE_MTE2);
      pipe_barrier(PIPE_MTE2);
      TLOAD(a, global);
    };
  };
  EXPECT_EQ(run(kernel(true, true)), "");
  expect_violation("TEXP on PIPE_V reads what TLOAD", kernel(false, true));
  expect_violation("TLOAD on PIPE_MTE2 writes what TEXP", kernel(true, false));
}

TEST_F(Simulator, AFlagCoversOnlyWhatCameBeforeItsSet) {
  expect_violation("no flag from PIPE_MTE2 to PIPE_V", [&] {
    At<float> a(0);
    Matrix<> global(memory.data());
    set_flag(PIPE_MTE2, PIPE_V, EVENT_ID0);
    TLOAD(a, global);
    wait_flag(PIPE_MTE2, PIPE_V, EVENT_ID0);
    TEXP(a, a);
  });
}

TEST_F(Simulator, OnlyTheNewerVectorUnitKeepsOrder) {
  const auto kernel = [] {
    At<float> a(0);
    TEXPANDS(a, 1);
    TEXP(a, a);
  };
  expect_violation("no pipe_barrier(PIPE_V)", kernel);
  EXPECT_EQ(run(kernel, "ascend950"), "");
}

TEST_F(Simulator, FindsRacesAndDeadlocksBetweenCores) {
  const auto writes = [&](int distance) {
    return [=, this] {
      At<float> a(0);
      Matrix<> global(memory.data() + get_block_idx() * distance);
      TEXPANDS(a, static_cast<float>(get_block_idx()));
      pipe_barrier(PIPE_ALL);
      TSTORE(global, a);
    };
  };
  EXPECT_EQ(run(writes(8), "ascend910b", 100), "");
  EXPECT_EQ(memory[99 * 8], 99);
  expect_violation("of another core", writes(7), 2);
  expect_violation("outside the memory", writes(1020), 2);
  expect_violation("deadlock", [] { get_block_idx() == 0 ? SYNCALL<SyncCoreType::AIVOnly>() : void(); }, 2);
  expect_violation("more blocks than the chip has", [] { SYNCALL<SyncCoreType::AIVOnly>(); }, 49);
}

TEST_F(Simulator, HangsOnA2A3AtABarrierOfCubeCoresThatWereBuiltAlone) {
  const auto kernel = [] { SYNCALL<SyncCoreType::AICOnly>(); };
  EXPECT_TRUE(run(kernel, "ascend910b", 2, true).starts_with("a deadlock"));
  EXPECT_EQ(run(kernel, "ascend950", 2, true), "");
}

TEST_F(Simulator, FindsTilesThatAreMisplaced) {
  expect_violation("misaligned", [] { At<float>(16); });
  expect_violation("whole blocks of 32 bytes", [] { At<float, 1, 7>(0); });
  const auto high = [] { At<float, 2>((192 << 10) - 32); };
  expect_violation("exceeds the capacity of UB", high);
  EXPECT_EQ(run(high, "ascend950"), "");
  expect_violation("overlaps a source", [] {
    At<float, 2> a(0), b(32);
    TEXP(b, a);
  });
  expect_violation("tiles overlap in UB", [] {
    At<float, 2> a(0), b(32), c(256);
    for (auto* tile : {&a, &b}) {
      TEXPANDS(*tile, 1);
      pipe_barrier(PIPE_V);
    }
    TEXP(c, a);
  });
  expect_violation("nothing has written", [] {
    At<float> a(0);
    TEXP(a, a);
  });
  expect_violation("overwrites UB above", [] {
    At<float> a(185 << 10), column(0);
    TROWEXPANDADD(a, a, column);
  });
}

TEST_F(Simulator, FindsTypesThatTheChipLacks) {
  expect_violation("TADD takes no int8_t", [] {
    At<std::int8_t, 1, 32> a(0);
    TADD(a, a, a);
  });
  const auto bf16 = [] {
    At<bfloat16_t, 1, 16> a(0);
    TEXPANDS(a, 3e38F);
    pipe_barrier(PIPE_ALL);
    TMULS(a, a, 0.5F);
    pipe_barrier(PIPE_ALL);
    EXPECT_NEAR(a.GetValue(0), 1.5e38F, 1e36F);
  };
  expect_violation("TMULS takes no bfloat16_t", bf16);
  EXPECT_EQ(run(bf16, "ascend950"), "");
  expect_violation("which this chip lacks", [] {
    At<float8_e4m3_t, 1, 32> a(0);
    TMOV(a, a);
  });
  expect_violation("only for equality", [] {
    At<std::int32_t> a(0);
    Tile<TileType::Vec, std::uint8_t, 1, 32, BLayout::RowMajor, 1, 1> mask;
    TASSIGN(mask, 64);
    TCMP(mask, a, a, CmpMode::LT);
  });
}

TEST_F(Simulator, ComputesWhatTheCompilerDoesNotEmit) {
  using Rows = At<float, 2>;
  EXPECT_EQ(result_of([](Rows& out, Rows& in) { TAXPY(out, in, 2); }), (Floats{1, 3, 15, 17, 31}));
  EXPECT_EQ(result_of([](Rows& out, Rows& in) { TDIVS(out, in, 2); }), (Floats{0, 0.5, 3.5, 4, 7.5}));
  EXPECT_EQ(result_of([](Rows& out, Rows& in) { TDIVS(out, 0, in); })[1], 0);
  EXPECT_EQ(result_of([](Rows& out, Rows& in) { TRECIP(out, in); })[3], 0.125);
  EXPECT_EQ(result_of([](Rows& out, Rows& in) { TROWEXPAND(out, in); }), (Floats{0, 0, 0, 8, 8}));
  EXPECT_EQ(result_of([](Rows& out, Rows& /*in*/) { TTRI<Rows, 0>(out, 0); }), (Floats{1, 0, 0, 1, 0}));
  EXPECT_EQ(result_of([](Rows& out, Rows& /*in*/) {
              Tile<TileType::Vec, float, 2, 8, BLayout::RowMajor, 1, 2> corner;
              Tile<TileType::Vec, float, 2, 8, BLayout::RowMajor, 2, 8, SLayout::NoneBox, 512, PadValue::Min> padded;
              TASSIGN(corner, 0);
              TRESHAPE(padded, out);
              TFILLPAD(padded, corner);
            }),
            (Floats{0, 1, -INFINITY, -INFINITY, -INFINITY}));
  EXPECT_EQ(result_of([](Rows& out, Rows& in) {
              At<std::int32_t, 1, 16> counted(128);
              At<std::int32_t, 2> indices(128), tmp(256);
              TCI<decltype(counted), std::int32_t, 1>(counted, 15);
              pipe_barrier(PIPE_ALL);
              TGATHER(out, in, indices, tmp);
            }),
            (Floats{15, 14, 8, 7, 0}));
  EXPECT_EQ(result_of([&](Rows& out, Rows& /*in*/) {
              Tile<TileType::Vec, std::int32_t, 1, 8, BLayout::RowMajor, 1, 2> indices;
              Matrix<4> table(memory.data());
              TASSIGN(indices, 128);
              indices.SetValue(0, 2);
              indices.SetValue(1, 9);
              pipe_barrier(PIPE_ALL);
              MGATHER<Coalesce::Row, GatherOOB::Clamp>(out, table, indices);
            }),
            (Floats{16, 17, 23, 24, 31}));
}

TEST_F(Simulator, MultipliesFromABias) {
  const auto kernel = [&] {
    Tile<TileType::Mat, float, 16, 16, BLayout::ColMajor, 16, 16, SLayout::RowMajor> square;
    Tile<TileType::Mat, float, 1, 16> row;
    Tile<TileType::Bias, float, 1, 16> bias;
    TileLeft<float, 16, 16> left;
    TileRight<float, 16, 16> right;
    TileAcc<float, 16, 16> sums;
    for (tl::sim::TileView* tile : std::initializer_list<tl::sim::TileView*>{&square, &bias, &left, &right, &sums}) {
      TASSIGN(*tile, 0);
    }
    TASSIGN<1024>(row);
    Matrix<16, 16> in(memory.data()), out(memory.data() + 512);
    Matrix<1, 16> offsets(memory.data() + 300);
    TLOAD(square, in);
    TLOAD(row, offsets);
    pipe_barrier(PIPE_ALL);
    TMOV(left, square);
    TMOV(right, square);
    TMOV(bias, row);
    pipe_barrier(PIPE_ALL);
    TMATMUL_BIAS(sums, left, right, bias);
    pipe_barrier(PIPE_ALL);
    TSTORE(out, sums);
  };
  EXPECT_EQ(run(kernel, "ascend910b", 1, true), "");
  // The sum over k of k * (16 k + 1), and the second of the offsets.
  EXPECT_EQ(memory[513], 16 * 1240 + 120 + 301);
}

}  // namespace
