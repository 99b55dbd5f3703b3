// The Ascend chips, as data for the compiler and for the simulator. docs/ascend.md says where the figures come from.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tl::npu {

/// The buffers of a core. A vector core has the first, and a cube core the rest.
enum class Memory : std::uint8_t { Vec, Mat, Left, Right, Acc, Bias, Scaling };
constexpr int kMemories = 7;
constexpr std::array<std::string_view, kMemories> kMemoryNames = {"UB",  "L1",         "L0A",          "L0B",
                                                                  "L0C", "bias table", "scaling table"};

enum class Pipe : std::uint8_t { S, V, M, MTE1, MTE2, MTE3, FIX };
constexpr int kPipes = 7;
constexpr std::array<std::string_view, kPipes> kPipeNames = {"S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX"};

/// A vector instruction takes `each` cycles for every 256 bytes, and its result is ready `fixed` cycles after that.
struct Cycles {
  double each;
  double fixed;
};

struct VectorCycles {
  Cycles add, multiply, extreme, divide, bits, exp, log, sqrt, rsqrt, with_scalar, fill, select, convert;
  Cycles row_sum, column_sum, broadcast, gather, merge;
};

/// In bytes a cycle, for one core.
struct Rates {
  double to_vec, from_vec, to_mat, to_left, to_right, from_acc;
};

/// Chips with one instruction set.
struct Family {
  std::string_view aicore_arch;  ///< For the device compiler's --cce-aicore-arch.
  std::array<std::int64_t, kMemories> bytes;
  std::int64_t usable_vec_bytes;  ///< Some instructions overwrite what lies above.
  /// The vector unit works in registers, so its instructions run in order, and it has more types and routes.
  bool has_registers;
  Rates rates;
  VectorCycles cycles;

  [[nodiscard]] constexpr std::int64_t usable(Memory memory) const {
    return memory == Memory::Vec ? usable_vec_bytes : bytes[static_cast<int>(memory)];
  }
  /// In elements, of a load into L1. It bounds the length of a row too.
  [[nodiscard]] constexpr std::int64_t longest_l1_pitch() const { return has_registers ? INT64_MAX : UINT16_MAX; }
  /// Of a tile in UB whose valid columns are dynamic. A2A3's elementwise instructions do not compile for more.
  [[nodiscard]] constexpr std::int64_t most_vector_rows() const { return has_registers ? INT64_MAX : UINT8_MAX; }
  /// Whether an instruction sees the effects of the pipe's earlier ones, with no barrier between them.
  [[nodiscard]] constexpr bool keeps_order(Pipe pipe) const {
    return pipe == Pipe::V ? has_registers : pipe == Pipe::S || pipe == Pipe::M || pipe == Pipe::MTE1;
  }
};

struct Chip {
  std::string_view name;
  const Family* family;
  int cube_cores;  ///< Each has two vector cores.
  double megahertz;
  std::int64_t l2_mebibytes;
  double hbm_terabytes_a_second;
};

inline constexpr Family kA2A3{
    "dav-c220",
    {192 << 10, 512 << 10, 64 << 10, 64 << 10, 128 << 10, 1 << 10, 2 << 10},
    184 << 10,
    false,
    {58.6, 109.4, 78.4, 256, 128, 40.6},
    {{2.11, 24},
     {2.3, 25},
     {2.01, 23},
     {4.03, 31},
     {2.03, 20},
     {2, 31},
     {2, 33},
     {2, 39},
     {1.07, 24},
     {1, 28},
     {1, 24},
     {2, 27},
     {2, 32},
     {4, 55},
     {11, 8},
     {7.5, 35},
     {47, 0},
     {19.5, 20}},
};

/// Two ports issue, and one stores. The fixed part is the latency with a load and a store.
inline constexpr Family kA5{
    "dav-c310",
    {256 << 10, 512 << 10, 64 << 10, 64 << 10, 256 << 10, 4 << 10, 4 << 10},
    248 << 10,
    true,
    {100, 42, 100, 256, 256, 100},
    {{1, 25},
     {1, 26},
     {1, 24},
     {2, 35},
     {1, 24},
     {2, 34},
     {2, 34},
     {2, 35},
     {2, 35},
     {1, 25},
     {1, 9},
     {1, 24},
     {1, 25},
     {1, 40},
     {1, 25},
     {1, 18},
     {47, 0},
     {19.5, 20}},
};

inline constexpr std::array<Chip, 10> kChips = {{
    {"ascend910b", &kA2A3, 24, 1800, 192, 1.6},
    {"ascend950", &kA5, 32, 1650, 128, 1.6},
    {"ascend910b1", &kA2A3, 24, 1850, 192, 1.6},
    {"ascend910b2", &kA2A3, 24, 1800, 192, 1.6},
    {"ascend910b3", &kA2A3, 20, 1800, 192, 1.6},
    {"ascend910b4", &kA2A3, 20, 1500, 96, 0.8},
    {"ascend910_9391", &kA2A3, 24, 1850, 192, 1.6},
    {"ascend950pr_9579", &kA5, 28, 1650, 128, 1.45},
    {"ascend950pr_9589", &kA5, 32, 1650, 128, 1.6},
    {"ascend950dt_9581", &kA5, 32, 1650, 128, 4},
}};

/// Null if there is none.
constexpr const Chip* find_chip(std::string_view name) {
  for (const Chip& chip : kChips) {
    if (chip.name == name) return &chip;
  }
  return nullptr;
}

/// No source gives these, so they are the same for every chip. All are in cycles but the first.
struct Assumed {
  /// The one fitted figure: it makes the fp16 GEMM of size 1536 take its published time.
  static constexpr double kLaunchMicroseconds = 7.6;
  static constexpr double kIssue = 6;
  static constexpr double kScalarAccess = 8;
  static constexpr double kScalarRead = 100;
  static constexpr double kTransferLatency = 400;
  static constexpr double kShortestBurst = 2;
  static constexpr double kFlag = 20;
  static constexpr double kGroupSignal = 300;
  static constexpr double kChipBarrier = 1500;
};

}  // namespace tl::npu
