// PTO-ISA's instructions. Operands are non-const references, as they are on the device, so temporaries do not bind.
#pragma once

#include "tiles.h"

namespace pto {

struct RecordEvent {};
struct MrgSortExecutedNumList {};

namespace detail {

using Global = tl::sim::GlobalView;
using View = tl::sim::TileView;
using tl::sim::Arithmetic, tl::sim::Form, tl::sim::Instruction;

/// The other operands of an Instruction.
struct Options {
  std::int64_t first = 0;
  std::int64_t second = 0;
  std::uint64_t scalar = 0;
  const Global* global = nullptr;
};

inline RecordEvent issue(Instruction instruction, Options options = {}) {
  instruction.first = options.first;
  instruction.second = options.second;
  instruction.scalar = options.scalar;
  instruction.global = options.global;
  tl::sim::services->issue(instruction);
  return {};
}

template <class Mode>
constexpr std::int64_t number(Mode mode) {
  return static_cast<std::int64_t>(mode);
}

}  // namespace detail

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TL_DOES(name, form, arithmetic) #name, detail::Form::form, detail::Arithmetic::arithmetic, line
#define TL_MOVES(name, form) TL_DOES(name, form, None)
#define TL_TILE detail::View&

#define TL_ONE(name, form, arithmetic)                                   \
  inline RecordEvent name(TL_TILE dst, TL_TILE a, TL_AT_LINE) {          \
    return detail::issue({TL_DOES(name, form, arithmetic), &dst, {&a}}); \
  }
#define TL_ONE_AND_TMP(name, form, arithmetic)                                 \
  inline RecordEvent name(TL_TILE dst, TL_TILE a, TL_TILE tmp, TL_AT_LINE) {   \
    return detail::issue({TL_DOES(name, form, arithmetic), &dst, {&a}, &tmp}); \
  }
#define TL_TWO(name, form, arithmetic)                                       \
  inline RecordEvent name(TL_TILE dst, TL_TILE a, TL_TILE b, TL_AT_LINE) {   \
    return detail::issue({TL_DOES(name, form, arithmetic), &dst, {&a, &b}}); \
  }
#define TL_TWO_AND_TMP(name, form, arithmetic)                                          \
  inline RecordEvent name(TL_TILE dst, TL_TILE a, TL_TILE b, TL_TILE tmp, TL_AT_LINE) { \
    return detail::issue({TL_DOES(name, form, arithmetic), &dst, {&a, &b}, &tmp});      \
  }
#define TL_WITH_SCALAR(name, arithmetic)                                                                         \
  template <class Dst>                                                                                           \
  RecordEvent name(Dst& dst, TL_TILE a, typename Dst::DType scalar, TL_AT_LINE) {                                \
    return detail::issue({TL_DOES(name, WithScalar, arithmetic), &dst, {&a}}, {0, 0, tl::sim::bits_of(scalar)}); \
  }
/// The simulator always computes as the more precise algorithm does.
#define TL_ALGORITHM(name)                                    \
  enum class name : std::uint8_t { DEFAULT, HIGH_PRECISION }; \
  template <name = name::DEFAULT>
#define TL_EXPANDS(name, arithmetic)                      \
  TL_TWO(TROWEXPAND##name, RowExpand, arithmetic)         \
  TL_TWO_AND_TMP(TROWEXPAND##name, RowExpand, arithmetic) \
  TL_TWO(TCOLEXPAND##name, ColumnExpand, arithmetic)
// NOLINTEND(bugprone-macro-parentheses)

inline void TASSIGN(TL_TILE tile, std::int64_t address, TL_AT_LINE) {
  tile.address = address;
  tl::sim::services->place(tile, line);
}
template <std::int64_t kAddress>
void TASSIGN(TL_TILE tile, TL_AT_LINE) {
  TASSIGN(tile, kAddress, line);
}
inline void TASSIGN(detail::Global& global, void* first) { global.data = first; }

inline RecordEvent TLOAD(TL_TILE tile, detail::Global& global, TL_AT_LINE) {
  return detail::issue({TL_MOVES(TLOAD, Load), &tile}, {0, 0, 0, &global});
}
template <class TileT, class GlobalT, AtomicType kAtomic = AtomicType::AtomicNone>
RecordEvent TSTORE(GlobalT& global, TileT& tile, TL_AT_LINE) {
  return detail::issue({TL_MOVES(TSTORE, Store), nullptr, {&tile}}, {detail::number(kAtomic), 0, 0, &global});
}
inline RecordEvent TEXTRACT(TL_TILE dst, TL_TILE src, std::uint16_t row, std::uint16_t column, TL_AT_LINE) {
  return detail::issue({TL_MOVES(TEXTRACT, Extract), &dst, {&src}}, {row, column});
}
TL_ONE(TMOV, Move, None)
TL_ONE(TRESHAPE, Reshape, None)
TL_ONE(TFILLPAD, FillPad, None)
TL_ONE(TFILLPAD_INPLACE, FillPad, None)

TL_TWO(TADD, Binary, Add)
TL_TWO(TSUB, Binary, Sub)
TL_TWO(TMUL, Binary, Mul)
TL_TWO(TMAX, Binary, Max)
TL_TWO(TMIN, Binary, Min)
TL_TWO(TAND, Binary, And)
TL_TWO(TOR, Binary, Or)
TL_TWO(TSHL, Binary, Shl)
TL_TWO(TSHR, Binary, Shr)
TL_TWO_AND_TMP(TXOR, Binary, Xor)
TL_TWO_AND_TMP(TREM, Binary, Rem)
TL_TWO_AND_TMP(TPOW, Binary, Pow)
TL_ONE(TABS, Unary, Abs)
TL_ONE(TNEG, Unary, Neg)
TL_ONE(TRELU, Unary, Relu)
TL_ONE(TNOT, Unary, Not)
// clang-format off
TL_ALGORITHM(DivAlgorithm) TL_TWO(TDIV, Binary, Div)
TL_ALGORITHM(ExpAlgorithm) TL_ONE(TEXP, Unary, Exp)
TL_ALGORITHM(LogAlgorithm) TL_ONE(TLOG, Unary, Log)
TL_ALGORITHM(SqrtAlgorithm) TL_ONE(TSQRT, Unary, Sqrt)
TL_ALGORITHM(RsqrtAlgorithm) TL_ONE(TRSQRT, Unary, Rsqrt)
TL_ALGORITHM(RecipAlgorithm) TL_ONE(TRECIP, Unary, Recip)
TL_WITH_SCALAR(TADDS, Add)
TL_WITH_SCALAR(TSUBS, Sub)
TL_WITH_SCALAR(TMULS, Mul)
TL_WITH_SCALAR(TDIVS, Div)
TL_WITH_SCALAR(TMAXS, Max)
TL_WITH_SCALAR(TMINS, Min)
TL_WITH_SCALAR(TSHLS, Shl)
TL_WITH_SCALAR(TSHRS, Shr)
TL_WITH_SCALAR(TLRELU, LeakyRelu)
TL_WITH_SCALAR(TAXPY, Axpy)

TL_ONE_AND_TMP(TROWSUM, RowReduce, Add)
TL_ONE_AND_TMP(TROWMAX, RowReduce, Max)
TL_ONE_AND_TMP(TROWMIN, RowReduce, Min)
TL_ONE_AND_TMP(TROWPROD, RowReduce, Mul)
TL_ONE_AND_TMP(TROWARGMAX, RowArgument, Max)
TL_ONE_AND_TMP(TROWARGMIN, RowArgument, Min)
TL_ONE(TCOLSUM, ColumnReduce, Add)
TL_ONE(TCOLMAX, ColumnReduce, Max)
TL_ONE(TCOLMIN, ColumnReduce, Min)
TL_ONE(TROWEXPAND, RowExpand, None)
TL_ONE(TCOLEXPAND, ColumnExpand, None)
TL_EXPANDS(ADD, Add)
TL_EXPANDS(SUB, Sub)
TL_EXPANDS(MUL, Mul)
TL_EXPANDS(DIV, Div)
TL_EXPANDS(MAX, Max)
TL_EXPANDS(MIN, Min)
TL_EXPANDS(EXPDIF, ExpDif)

TL_ONE_AND_TMP(TTRANS, Transpose, None)
TL_TWO_AND_TMP(TGATHER, Gather, None)
TL_TWO(TSORT32, Sort32, None)
TL_TWO_AND_TMP(TSORT32, Sort32, None)
TL_TWO(TMATMUL, Matmul, None)

inline RecordEvent TCOLSUM(TL_TILE dst, TL_TILE src, TL_TILE tmp, bool /*pairwise*/, TL_AT_LINE) {
  return detail::issue({TL_DOES(TCOLSUM, ColumnReduce, Add), &dst, {&src}, &tmp});
}
// clang-format on

template <class Dst>
RecordEvent TDIVS(Dst& dst, typename Dst::DType scalar, TL_TILE a, TL_AT_LINE) {
  return detail::issue({TL_DOES(TDIVS, ScalarFirst, Div), &dst, {&a}}, {0, 0, tl::sim::bits_of(scalar)});
}
template <class Dst>
RecordEvent TEXPANDS(Dst& dst, typename Dst::DType scalar, TL_AT_LINE) {
  return detail::issue({TL_MOVES(TEXPANDS, Fill), &dst}, {0, 0, tl::sim::bits_of(scalar)});
}
template <class TileT, class T, int kDescending>
RecordEvent TCI(TileT& dst, T start, TL_AT_LINE) {
  return detail::issue({TL_MOVES(TCI, Count), &dst}, {kDescending, start});
}
template <class TileT, int kUpper>
RecordEvent TTRI(TileT& dst, int diagonal, TL_AT_LINE) {
  return detail::issue({TL_MOVES(TTRI, Triangle), &dst}, {kUpper, diagonal});
}

/// Unless it is told, an integer result saturates and a float one does not.
template <class Dst>
constexpr SaturationMode kUsualSaturation =
    std::is_integral_v<typename Dst::DType> ? SaturationMode::ON : SaturationMode::OFF;
template <class Dst>
RecordEvent TCVT(Dst& dst, TL_TILE src, RoundMode mode, SaturationMode saturation = kUsualSaturation<Dst>, TL_AT_LINE) {
  return detail::issue({TL_MOVES(TCVT, Convert), &dst, {&src}}, {detail::number(mode), detail::number(saturation)});
}
template <class Dst>
RecordEvent TCVT(Dst& dst, TL_TILE src, TL_TILE tmp, RoundMode mode, SaturationMode saturation = kUsualSaturation<Dst>,
                 TL_AT_LINE) {
  return detail::issue({TL_MOVES(TCVT, Convert), &dst, {&src}, &tmp},
                       {detail::number(mode), detail::number(saturation)});
}

inline RecordEvent TCMP(TL_TILE mask, TL_TILE a, TL_TILE b, CmpMode mode, TL_AT_LINE) {
  return detail::issue({TL_MOVES(TCMP, Compare), &mask, {&a, &b}}, {detail::number(mode)});
}
template <class Src>
RecordEvent TCMPS(TL_TILE mask, Src& a, typename Src::DType scalar, CmpMode mode, TL_AT_LINE) {
  return detail::issue({TL_MOVES(TCMPS, Compare), &mask, {&a}}, {detail::number(mode), 0, tl::sim::bits_of(scalar)});
}
template <class TileT>
RecordEvent TSEL(TileT& dst, TL_TILE mask, TileT& a, TileT& b, TL_TILE tmp, TL_AT_LINE) {
  return detail::issue({TL_MOVES(TSEL, Select), &dst, {&mask, &a, &b}, &tmp});
}
template <class Dst>
RecordEvent TSELS(Dst& dst, TL_TILE mask, TL_TILE a, TL_TILE tmp, typename Dst::DType scalar, TL_AT_LINE) {
  return detail::issue({TL_MOVES(TSELS, Select), &dst, {&mask, &a}, &tmp}, {0, 0, tl::sim::bits_of(scalar)});
}

template <class Dst, class Src, MaskPattern kPattern>
RecordEvent TGATHER(Dst& dst, Src& src, TL_AT_LINE) {
  return detail::issue({TL_MOVES(TGATHER, GatherPattern), &dst, {&src}}, {detail::number(kPattern)});
}
template <Coalesce kUnit, GatherOOB kOutside = GatherOOB::Undefined>
RecordEvent MGATHER(TL_TILE dst, detail::Global& global, TL_TILE indices, TL_AT_LINE) {
  return detail::issue({TL_MOVES(MGATHER, GatherGlobal), &dst, {&indices}},
                       {detail::number(kUnit), detail::number(kOutside), 0, &global});
}

inline RecordEvent TMRGSORT(TL_TILE dst, TL_TILE src, std::uint32_t run_length, TL_AT_LINE) {
  return detail::issue({TL_MOVES(TMRGSORT, MergeRuns), &dst, {&src}}, {run_length});
}
template <class Dst, class Tmp, class A, class B, bool kStopsEarly>
RecordEvent TMRGSORT(Dst& dst, MrgSortExecutedNumList& /*taken*/, Tmp& tmp, A& a, B& b, TL_AT_LINE) {
  static_assert(!kStopsEarly, "the simulator has only the full merge");
  return detail::issue({TL_MOVES(TMRGSORT, MergeLists), &dst, {&a, &b}, &tmp});
}
template <class Dst, class Tmp, class A, class B, class C, bool kStopsEarly>
RecordEvent TMRGSORT(Dst& dst, MrgSortExecutedNumList& /*taken*/, Tmp& tmp, A& a, B& b, C& c, TL_AT_LINE) {
  static_assert(!kStopsEarly, "the simulator has only the full merge");
  return detail::issue({TL_MOVES(TMRGSORT, MergeLists), &dst, {&a, &b, &c}, &tmp});
}
template <class Dst, class Tmp, class A, class B, class C, class D, bool kStopsEarly>
RecordEvent TMRGSORT(Dst& dst, MrgSortExecutedNumList& /*taken*/, Tmp& tmp, A& a, B& b, C& c, D& d, TL_AT_LINE) {
  static_assert(!kStopsEarly, "the simulator has only the full merge");
  return detail::issue({TL_MOVES(TMRGSORT, MergeLists), &dst, {&a, &b, &c, &d}, &tmp});
}

inline RecordEvent TMATMUL_ACC(TL_TILE dst, TL_TILE earlier, TL_TILE left, TL_TILE right, TL_AT_LINE) {
  return detail::issue({TL_MOVES(TMATMUL_ACC, Matmul), &dst, {&left, &right, &earlier}});
}
inline RecordEvent TMATMUL_BIAS(TL_TILE dst, TL_TILE left, TL_TILE right, TL_TILE bias, TL_AT_LINE) {
  return detail::issue({TL_MOVES(TMATMUL_BIAS, Matmul), &dst, {&left, &right, &bias}});
}

/// For file scope.
#define PTO_SYNCALL_AIV_KERNEL_META(entry) \
  template <>                              \
  inline constexpr bool tl::sim::kHasAivMetadata<entry> = true

template <SyncCoreType kWho>
void SYNCALL(TL_AT_LINE) {
  tl::sim::services->synchronise(tl::sim::Sync::All, detail::number(kWho), 0, 0, line);
}

#undef TL_DOES
#undef TL_MOVES
#undef TL_TILE
#undef TL_ONE
#undef TL_ONE_AND_TMP
#undef TL_TWO
#undef TL_TWO_AND_TMP
#undef TL_WITH_SCALAR
#undef TL_ALGORITHM
#undef TL_EXPANDS

}  // namespace pto
