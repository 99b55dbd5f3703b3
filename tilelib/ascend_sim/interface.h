// How a kernel reaches the simulator. The kernel's side only describes each call, so that it compiles quickly.
#pragma once

#include <cstdint>

#include "acl/acl.h"

namespace tl::sim {

enum class Type : std::uint8_t { I8, U8, I16, U16, I32, U32, I64, U64, E4M3, E5M2, HF8, F16, BF16, F32 };

/// These follow PTO-ISA's enums of like name.
enum class TileType : std::uint8_t { Vec, Mat, Left, Right, Acc, Bias, Scaling };
enum class BLayout : std::uint8_t { RowMajor, ColMajor };
enum class SLayout : std::uint8_t { NoneBox, RowMajor, ColMajor };
enum class PadValue : std::uint8_t { Null, Zero, Max, Min };
enum class CompactMode : std::uint8_t { Null, Normal };
enum class Layout : std::uint8_t { ND, DN, NZ };
enum class RoundMode : std::uint8_t { CAST_NONE, CAST_RINT, CAST_ROUND, CAST_FLOOR, CAST_CEIL, CAST_TRUNC, CAST_ODD };
enum class SaturationMode : std::uint8_t { ON, OFF };
enum class CmpMode : std::uint8_t { EQ, NE, LT, LE, GT, GE };
enum class MaskPattern : std::uint8_t { P0101, P1010, P0001, P0010, P0100, P1000 };
enum class Coalesce : std::uint8_t { Row, Elem };
enum class GatherOOB : std::uint8_t { Undefined, Clamp, Wrap, Zero };
enum class AtomicType : std::uint8_t { AtomicNone, AtomicAdd };
enum class SyncCoreType : std::uint8_t { AIVOnly, AICOnly, Mix };

struct TileView {
  static constexpr std::int64_t kUnplaced = INT64_MIN;

  TileType space;
  Type type;
  BLayout order;
  SLayout box;
  PadValue pad;
  int rows, columns;
  std::int64_t valid_rows, valid_columns;
  std::int64_t address = kUnplaced;
  CompactMode compact = CompactMode::Null;
  bool has_static_rows = false, has_static_columns = false;  ///< Of the valid region.
  bool is_k_aligned = false;
};

struct GlobalView {
  void* data;
  Type type;
  Layout layout;
  std::int64_t shape[5];
  std::int64_t strides[5];
};

/// What an instruction does with its operands. `first` and `second` are those of the Instruction.
enum class Form : std::uint8_t {
  Load,
  Store,  ///< `first` is an AtomicType.
  Move,
  Extract,  ///< From row `first` and column `second`.
  Reshape,
  FillPad,
  Binary,
  Unary,
  WithScalar,
  ScalarFirst,
  Fill,
  Count,     ///< Downwards if `first`.
  Triangle,  ///< The upper one if `first`, from diagonal `second`.
  RowReduce,
  RowArgument,
  ColumnReduce,
  RowExpand,     ///< With one source it copies, and with two it computes.
  ColumnExpand,  ///< Likewise.
  Convert,       ///< A RoundMode and a SaturationMode.
  Transpose,
  Compare,  ///< A CmpMode. With one source, against the scalar.
  Select,   ///< With two sources, the scalar is the alternative.
  Gather,
  GatherPattern,  ///< A MaskPattern.
  GatherGlobal,   ///< A Coalesce and a GatherOOB.
  Sort32,
  MergeRuns,  ///< Each of `first` elements.
  MergeLists,
  Matmul,  ///< A third source is what the sums start from.
};

// clang-format off
enum class Arithmetic : std::uint8_t {
  None, Add, Sub, Mul, Max, Min, Div, And, Or, Xor, Shl, Shr, Rem, Pow,
  Exp, Log, Sqrt, Rsqrt, Abs, Recip, Neg, Relu, Not, LeakyRelu, Axpy, ExpDif,
};
// clang-format on

struct Instruction {
  static constexpr int kMostSources = 4;

  const char* name;
  Form form;
  Arithmetic arithmetic;
  int line;
  TileView* destination;
  const TileView* sources[kMostSources] = {};
  const TileView* scratch = nullptr;
  std::int64_t first = 0;
  std::int64_t second = 0;
  std::uint64_t scalar = 0;  ///< The bits of an element.
  const GlobalView* global = nullptr;
};

enum class Sync : std::uint8_t {
  Set,         ///< From pipe, to pipe, id.
  Wait,        ///< The same.
  Barrier,     ///< A pipe, or kAllPipes.
  All,         ///< A SyncCoreType.
  CrossSet,    ///< A pipe, and A2A3's configuration word.
  CrossWait,   ///< An id.
  IntraSet,    ///< A pipe and an id.
  IntraWait,   ///< The same.
  Invalidate,  ///< An address.
  Stored,      ///< The address of a scalar store.
  Fence,
};
constexpr int kAllPipes = 7;

enum class Identity : std::uint8_t { Block, Blocks, Subblock };

/// Global memory that a launch may touch.
struct Region {
  const void* begin;
  const void* end;
  bool is_written;
};

struct Launch {
  const char* chip;
  int blocks;
  /// Either may be null. With both, a block is one cube core and two vector cores.
  void (*on_cube)(const void* closure);
  void (*on_vector)(const void* closure);
  const void* closure;
  const Region* regions;
  int region_count;
  bool has_aiv_metadata;
};

/// A call that breaks a rule does not return: the launch does, with false.
struct Services {
  bool (*launch)(const Launch& launch);
  void (*issue)(const Instruction& instruction);
  void (*place)(const TileView& tile, int line);
  /// Writes the element first, if `value` is not null.
  std::uint64_t (*element)(const TileView& tile, std::int64_t offset, const std::uint64_t* value, int line);
  std::uint64_t (*read)(const void* address, int bytes);
  void (*synchronise)(Sync kind, std::int64_t a, std::int64_t b, std::int64_t c, int line);
  std::int64_t (*identify)(Identity which);
};

/// Whoever links or loads a kernel defines it.
extern const Services* services;

/// Whether PTO_SYNCALL_AIV_KERNEL_META has named this entry.
template <auto kEntry>
inline constexpr bool kHasAivMetadata = false;

/// Calls `use` with the launch. `run(true)` is a cube core's call, and `run(false)` a vector core's.
template <class Run, class Span, int kRegions, class Use>
void describe_launch(const char* chip, int blocks, bool has_cube, bool has_vector, const Span (&spans)[kRegions],
                     const Run& run, bool has_aiv_metadata, const Use& use) {
  Region regions[kRegions];
  for (int at = 0; at < kRegions; ++at) regions[at] = {spans[at].begin, spans[at].end, spans[at].is_written};
  using Entry = void (*)(const void*);
  const Entry cube = [](const void* closure) { (*static_cast<const Run*>(closure))(true); };
  const Entry vector = [](const void* closure) { (*static_cast<const Run*>(closure))(false); };
  use(Launch{chip, blocks, has_cube ? cube : nullptr, has_vector ? vector : nullptr, &run, regions, kRegions,
             has_aiv_metadata});
}

/// Stands for `kernel<<<blocks, nullptr, stream>>>`.
template <class Run, class Span, int kRegions>
void launch(const char* chip, int blocks, bool has_cube, bool has_vector, const Span (&spans)[kRegions], const Run& run,
            bool has_aiv_metadata = false) {
  describe_launch(chip, blocks, has_cube, has_vector, spans, run, has_aiv_metadata,
                  [](const Launch& described) { has_failed |= !services->launch(described); });
}

template <class T>
std::uint64_t bits_of(T value) {
  std::uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  return bits;
}

template <class T>
T from_bits(std::uint64_t bits) {
  T value;
  __builtin_memcpy(static_cast<void*>(&value), &bits, sizeof value);
  return value;
}

/// A read of global memory by the scalar unit. A plain dereference would work too, but could not be checked.
template <class T>
T read(const void* address) {
  return from_bits<T>(services->read(address, sizeof(T)));
}

/// Likewise a store, which stays in the core's cache until a dcci and a dsb have sent it on.
template <class T>
void write(T* address, T value, int line = __builtin_LINE()) {
  *address = value;
  services->synchronise(Sync::Stored, reinterpret_cast<std::intptr_t>(address), 0, 0, line);
}

}  // namespace tl::sim
