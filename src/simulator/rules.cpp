#include "simulator/rules.h"

#include <algorithm>
#include <initializer_list>

#include "simulator/elements.h"
#include "simulator/violation.h"

namespace tl::sim {
namespace {

using npu::Pipe;
using enum Type;
using Types = unsigned;

constexpr Types types(std::initializer_list<Type> members) {
  Types set = 0;
  for (const Type type : members) set |= 1U << static_cast<unsigned>(type);
  return set;
}
constexpr bool holds(Types set, Type type) { return (set & types({type})) != 0; }

constexpr Types kFloats = types({F16, F32});
constexpr Types kNumbers = kFloats | types({I16, I32});
constexpr Types kSmallIntegers = types({I8, U8, I16, U16, I32, U32});
constexpr Types kWideIntegers = types({I64, U64});
constexpr Types kFloat8 = types({E4M3, E5M2, HF8});
constexpr Types kWords = types({I16, U16, I32, U32, F16, BF16, F32});

Types accepted_by(Arithmetic arithmetic, bool has_registers) {
  using enum Arithmetic;
  const Types more = has_registers ? types({BF16, U16, U32}) | kWideIntegers : 0;
  switch (arithmetic) {
    case None: return kNumbers | types({BF16, U16, U32}) | more;
    case Add:
    case Sub:
    case Mul:
    case Max:
    case Min:
    case Neg: return kNumbers | more;
    case And:
    case Or:
    case Xor:
    case Not:
    case Shl:
    case Shr: return kSmallIntegers | (more & kWideIntegers);
    case Rem: return types({F32, I32});
    case Relu: return kFloats | types({I32}) | (more & types({BF16}));
    case Abs: return kFloats | (more & types({BF16}));
    default: return kFloats;
  }
}

Types conversions_from(Type type, bool has_registers) {
  switch (type) {
    case F32: return types({F32, F16, BF16, I16, I32, I64}) | (has_registers ? kFloat8 : 0);
    case F16: return types({F32, I8, U8, I16, I32});
    case BF16: return types({F32, I32});
    case I8:
    case U8: return types({F16});
    case I16: return kFloats;
    case I32: return types({F32, I16, I64});
    case I64: return types({F32, I32});
    default: return holds(kFloat8, type) && has_registers ? types({F32}) : 0;
  }
}

bool overlap(const TileView& a, const TileView& b) {
  return a.space == b.space && a.address < b.address + bytes_of(b) && b.address < a.address + bytes_of(a);
}

class Rules {
 public:
  Rules(const npu::Family& family, const Instruction& instruction)
      : family_(family), it_(instruction), dst_(instruction.destination), a_(instruction.sources[0]) {}

  Pipe check(bool on_cube) {
    for (const TileView* tile : {dst_, it_.scratch, a_, it_.sources[1], it_.sources[2], it_.sources[3]}) {
      if (tile == nullptr) continue;
      check_tile(family_, on_cube, *tile);
      need(tile->valid_rows > 0 && tile->valid_columns > 0, "takes no tile whose valid region is empty");
      need(!holds(kFloat8, tile->type) || family_.has_registers, "is given ", info(tile->type).name,
           ", which this chip lacks");
      check_overlap(*tile);
    }
    switch (it_.form) {
      case Form::Load: return load();
      case Form::Store: return store();
      case Form::Move:
      case Form::Extract: return move();
      case Form::Matmul: return matmul();
      case Form::Reshape:
        need(dst_->space == a_->space && bytes_of(*dst_) == bytes_of(*a_) && is_boxed(*dst_) == is_boxed(*a_),
             "needs one buffer, one size in bytes, and both tiles boxed or neither");
        return Pipe::S;
      default: vector();
    }
    return it_.form == Form::Count ? Pipe::S : it_.form == Form::GatherGlobal ? Pipe::MTE2 : Pipe::V;
  }

 private:
  template <class... Parts>
  void need(bool holds, const Parts&... parts) const {
    require(holds, it_.name, ' ', parts...);
  }
  void need_type(const TileView& tile, Types accepted) const {
    need(holds(accepted, tile.type), "takes no ", info(tile.type).name, " on this chip");
  }
  void need_shape(const TileView& tile, std::int64_t rows, std::int64_t columns) const {
    need(tile.valid_rows == rows && tile.valid_columns == columns, "needs a valid region of ", rows, " x ", columns,
         ", but is given one of ", tile.valid_rows, " x ", tile.valid_columns);
  }
  void need_rows(const TileView& tile) const { need(!lies_by_columns(tile), "needs a row-major tile"); }
  void need_one_type(const TileView& a, const TileView& b) const {
    need(a.type == b.type, "needs operands of one type, but is given ", info(a.type).name, " and ", info(b.type).name);
  }
  void need_alike(const TileView& model, const TileView* other) const {
    need_rows(model);
    if (other == nullptr) return;
    need_rows(*other);
    need_one_type(model, *other);
    need_shape(*other, model.valid_rows, model.valid_columns);
  }
  void need_mask(const TileView& mask, const TileView& values) const {
    need_type(mask, types({U8}));
    need_shape(mask, values.valid_rows, (values.valid_columns + 7) / 8);
  }
  void need_scratch(std::int64_t bytes) const {
    need(it_.scratch != nullptr && bytes_of(*it_.scratch) >= bytes, "needs a tmp of ", bytes, " bytes");
  }
  static bool is_boxed(const TileView& tile) { return tile.box != SLayout::NoneBox; }

  /// Only a result that lies exactly over its source can be computed in place.
  void check_overlap(const TileView& tile) const {
    if (it_.scratch != nullptr && &tile != it_.scratch) {
      need(!overlap(tile, *it_.scratch), "has a tmp that overlaps another operand in ", memory_name(tile));
    }
    if (overwrites_reserve(family_, it_)) {
      need(tile.address + bytes_of(tile) <= family_.usable_vec_bytes, "overwrites UB above byte ",
           family_.usable_vec_bytes, " when it has no tmp, and one of its tiles lies there");
    }
    if (dst_ == nullptr || &tile == dst_ || it_.form == Form::Reshape || !overlap(tile, *dst_)) return;
    const bool is_exact = tile.address == dst_->address && tile.columns == dst_->columns &&
                          info(tile.type).bytes == info(dst_->type).bytes;
    need(is_exact && may_run_in_place(), "has a result that overlaps a source in ", memory_name(tile), ", at bytes ",
         dst_->address, " and ", tile.address);
  }

  [[nodiscard]] bool may_run_in_place() const {
    using enum Form;
    if (it_.arithmetic == Arithmetic::Recip) return family_.has_registers;
    const Form form = it_.form;
    return (form >= FillPad && form <= ScalarFirst) || form == RowExpand || form == ColumnExpand || form == Convert ||
           form == Select || form == Matmul || form == Move;
  }

  void check_global(const TileView& tile) const {
    const GlobalView& global = *it_.global;
    need(global.layout != Layout::NZ, "is given an NZ tensor, which the simulator does not have");
    const bool by_rows = global.layout == Layout::ND;
    const int inner = by_rows ? 4 : 3;
    const int outer = by_rows ? 3 : 4;
    need(global.strides[inner] == 1, "needs a tensor whose innermost stride is 1");
    need(global.shape[outer] == 1 || global.strides[outer] >= global.shape[inner], "is given a pitch of ",
         global.strides[outer], ", which is less than the width of ", global.shape[inner]);
    const std::int64_t matrices = global.shape[0] * global.shape[1] * global.shape[2];
    need(matrices == 1 || (by_rows && !is_boxed(tile)), "needs a tensor that is one matrix");
    need_shape(tile, matrices * global.shape[3], global.shape[4]);
  }

  [[nodiscard]] bool keeps_layout(const TileView& tile) const {
    const bool by_columns = is_boxed(tile) ? tile.box == SLayout::ColMajor : tile.order == BLayout::ColMajor;
    return by_columns == (it_.global->layout == Layout::DN);
  }

  [[nodiscard]] Pipe load() const {
    check_global(*dst_);
    need(dst_->space == TileType::Vec || dst_->space == TileType::Mat, "has no route to ", memory_name(*dst_));
    need(info(dst_->type).bytes == info(it_.global->type).bytes, "needs elements of one size");
    need(keeps_layout(*dst_), "cannot change the layout in this way");
    const int most = dst_->space == TileType::Vec ? 4095 : 16384;
    need(family_.has_registers || dst_->rows <= most, "takes at most ", most, " rows");
    const int outer = it_.global->layout == Layout::ND ? 3 : 4;
    const std::int64_t longest = std::max(it_.global->strides[outer], it_.global->shape[7 - outer]);
    need(dst_->space == TileType::Vec || longest <= family_.longest_l1_pitch(), "into L1 cuts a pitch or a length of ",
         longest, " elements to 16 bits on this chip");
    return Pipe::MTE2;
  }

  [[nodiscard]] Pipe store() const {
    check_global(*a_);
    const Type stored = it_.global->type;
    need(it_.first == 0 || holds(kNumbers | types({BF16, I8}), stored), "cannot add to ", info(stored).name);
    if (a_->space == TileType::Acc) {
      need(it_.global->layout == Layout::ND, "stores an accumulator as ND");
      need(a_->columns <= 4095 && a_->rows <= 8192, "takes an accumulator of at most 8192 rows and 4095 columns");
      need(holds(a_->type == F32 ? types({F32, F16, BF16}) : types({I32}), stored), "cannot store an accumulator of ",
           info(a_->type).name, " as ", info(stored).name);
      return Pipe::FIX;
    }
    need(a_->space == TileType::Vec || (a_->space == TileType::Mat && !family_.has_registers), "has no route from ",
         memory_name(*a_));
    need(info(a_->type).bytes == info(stored).bytes, "needs elements of one size");
    need(keeps_layout(*a_) || a_->valid_rows == 1 || a_->valid_columns == 1, "cannot change the layout");
    return Pipe::MTE3;
  }

  [[nodiscard]] Pipe move() const {
    using enum TileType;
    if (it_.form == Form::Move) {
      need_shape(*a_, dst_->valid_rows, dst_->valid_columns);
    } else {
      need(it_.first + dst_->rows <= a_->rows && it_.second + dst_->columns <= a_->columns,
           "needs a window that lies inside its source");
      const std::int64_t narrow = kBlockBytes / info(a_->type).bytes;
      const bool by_rows = a_->box == SLayout::RowMajor;
      need(it_.first % (by_rows ? 16 : narrow) == 0 && it_.second % (by_rows ? narrow : 16) == 0,
           "needs offsets on the boundaries of boxes");
    }
    const TileType from = a_->space;
    const TileType to = dst_->space;
    if (from != Acc) need_one_type(*dst_, *a_);
    if (from == Vec && to == Vec && it_.form == Form::Move) return Pipe::V;
    if (from == Mat && (to == Left || to == Right || to == Bias)) return Pipe::MTE1;
    if (from == Acc && to == Mat) return Pipe::FIX;
    violate(it_.name, " has no route from ", memory_name(*a_), " to ", memory_name(*dst_), " on this chip");
  }

  [[nodiscard]] Pipe matmul() const {
    const TileView& right = *it_.sources[1];
    need(dst_->space == TileType::Acc && a_->space == TileType::Left && right.space == TileType::Right,
         "needs tiles in L0C, L0A and L0B");
    need_one_type(*a_, right);
    need_type(right, types({F16, BF16, F32, I8, E4M3, E5M2}));
    need_type(*dst_, types({right.type == I8 ? I32 : F32}));
    need(a_->rows == dst_->rows && a_->columns == right.rows && right.columns == dst_->columns,
         "needs static shapes that agree");
    need(std::max({a_->valid_rows, a_->valid_columns, right.valid_columns}) <= 4095, "takes sizes up to 4095");
    if (const TileView* start = it_.sources[2]) need_one_type(*dst_, *start);
    return Pipe::M;
  }

  void vector() const {
    for (const TileView* tile : {dst_, a_, it_.sources[1], it_.sources[2]}) {
      need(tile == nullptr || (tile->space == TileType::Vec && !is_boxed(*tile)), "needs unboxed tiles in UB");
    }
    const Types accepted = accepted_by(it_.arithmetic, family_.has_registers);
    switch (it_.form) {
      case Form::Binary:
      case Form::Unary:
      case Form::WithScalar:
      case Form::ScalarFirst:
        need_type(*dst_, it_.arithmetic == Arithmetic::Div && it_.form != Form::Binary ? kNumbers : accepted);
        need_alike(*dst_, a_);
        need_alike(*dst_, it_.sources[1]);
        need(dst_->has_static_columns || dst_->rows <= family_.most_vector_rows(),
             "does not compile on this chip for a tile of more than 255 rows whose valid columns are dynamic");
        break;
      case Form::Fill: need_type(*dst_, accepted | kSmallIntegers); break;
      case Form::Triangle: need_type(*dst_, accepted); break;
      case Form::Count:
        need_type(*dst_, types({I16, U16, I32, U32}));
        need(dst_->valid_rows == 1, "writes one row");
        break;
      case Form::FillPad:
        need(dst_->pad != PadValue::Null, "needs a result with a PadValue");
        need(dst_->rows == a_->rows && dst_->columns == a_->columns, "needs equal capacities");
        break;
      case Form::Convert:
        need(holds(conversions_from(a_->type, family_.has_registers), dst_->type), "cannot convert ",
             info(a_->type).name, " to ", info(dst_->type).name, " on this chip");
        need_shape(*a_, dst_->valid_rows, dst_->valid_columns);
        break;
      case Form::Compare:
        need_type(*a_, kFloats | types({I32}) | (family_.has_registers ? accepted : 0));
        need(family_.has_registers || a_->type != I32 || it_.first == static_cast<int>(CmpMode::EQ),
             "compares int32_t only for equality on this chip");
        need_alike(*a_, it_.sources[1]);
        need_mask(*dst_, *a_);
        break;
      case Form::Select:
        need_type(*dst_, kWords | (family_.has_registers ? kSmallIntegers : 0));
        need_mask(*a_, *dst_);
        need_alike(*dst_, it_.sources[1]);
        need_alike(*dst_, it_.sources[2]);
        if (it_.sources[2] == nullptr) need_one_type(*dst_, *it_.scratch);
        break;
      default:
        if (it_.form >= Form::RowReduce && it_.form <= Form::ColumnExpand) {
          need_type(*a_, accepted);
          across_rows();
        } else {
          rearrangement();
        }
    }
  }

  void across_rows() const {
    need_rows(*a_);
    const TileView* const line = it_.sources[1] != nullptr ? it_.sources[1] : a_;
    if (it_.form == Form::RowArgument) need_type(*dst_, types({I32, U32}));
    if (it_.form != Form::RowArgument) need_one_type(*dst_, *line);
    if (line != a_) need_alike(*dst_, a_);
    if (it_.form == Form::ColumnReduce) {
      need_shape(*dst_, 1, a_->valid_columns);
    } else if (it_.form == Form::ColumnExpand) {
      need(line->valid_columns == dst_->valid_columns && !lies_by_columns(*line), "needs a row as wide as its result");
    } else {
      need(line->valid_rows == dst_->valid_rows, "needs operands with as many valid rows");
      const bool sums_rows = it_.form == Form::RowReduce && it_.arithmetic == Arithmetic::Add;
      need(!sums_rows || dst_->rows == a_->rows, "needs a source and a result with one capacity in rows");
      need(line == a_ || lies_by_columns(*line) ||
               (it_.scratch == nullptr && line->columns * info(line->type).bytes == kBlockBytes),
           "needs a column, or rows of 32 bytes and no tmp");
    }
  }

  void rearrangement() const {
    const int size = info(dst_->type).bytes;
    if (it_.form != Form::GatherGlobal && it_.form != Form::GatherPattern) need_one_type(*dst_, *a_);
    if (it_.form >= Form::Sort32) need_type(*dst_, kFloats);
    const TileView* const indices = it_.form == Form::GatherGlobal ? a_ : it_.sources[1];
    switch (it_.form) {
      case Form::Transpose:
        need(size <= 4, "takes elements of up to 4 bytes");
        need_shape(*dst_, a_->valid_columns, a_->valid_rows);
        need_scratch(a_->valid_columns * round_up(a_->valid_rows, size == 1 ? 32 : 16) * size);
        break;
      case Form::Gather:
        need_type(*dst_, kWords);
        need_type(*indices, types({I32, U32}));
        need_shape(*dst_, indices->valid_rows, dst_->columns);
        need_shape(*indices, dst_->valid_rows, indices->columns);
        break;
      case Form::GatherPattern:
        need_type(*dst_, kWords);
        need(info(a_->type).bytes == size, "needs elements of one size");
        need_shape(*a_, dst_->valid_rows, dst_->valid_columns * (it_.first < 2 ? 2 : 4));
        need(dst_->valid_columns == dst_->columns || (family_.has_registers && dst_->valid_rows == 1),
             "with a mask pattern writes its results back to back, so their valid columns must fill the tile");
        break;
      case Form::GatherGlobal:
        need_type(*indices, types({I32, U32}));
        need(info(it_.global->type).bytes == size, "needs elements of one size");
        if (it_.first == static_cast<int>(Coalesce::Row)) need_shape(*indices, 1, dst_->valid_rows);
        if (it_.first == static_cast<int>(Coalesce::Elem)) need_shape(*indices, dst_->valid_rows, dst_->valid_columns);
        break;
      case Form::Sort32:
        need_type(*indices, types({U32}));
        need_shape(*dst_, a_->valid_rows, a_->valid_columns * 8 / size);
        need(indices->valid_columns == a_->valid_columns, "needs an index for each value");
        if (a_->valid_columns % 32 != 0) need_scratch(round_up(a_->valid_columns, 32) * size);
        break;
      case Form::MergeRuns:
        need(it_.first > 0 && it_.first % 64 == 0 && a_->valid_columns % (4 * it_.first) == 0 &&
                 a_->valid_columns <= 255 * 4 * it_.first,
             "needs runs of a multiple of 64 elements, in 1 to 255 groups of four");
        need_shape(*dst_, 1, a_->valid_columns);
        break;
      default: {
        std::int64_t total = 0;
        for (const TileView* list : it_.sources) total += list != nullptr ? list->valid_columns : 0;
        need(dst_->valid_rows == 1 && dst_->valid_columns <= total, "needs a result no longer than its lists");
        need_scratch(total * size);
      }
    }
  }

  const npu::Family& family_;
  const Instruction& it_;
  const TileView* dst_;
  const TileView* a_;
};

}  // namespace

void check_tile(const npu::Family& family, bool on_cube, const TileView& tile) {
  const std::string_view memory = memory_name(tile);
  require(on_cube != (tile.space == TileType::Vec), on_cube ? "a cube" : "a vector", " core has no ", memory);
  require(tile.address != TileView::kUnplaced, "a tile in ", memory, " is used before TASSIGN has placed it");
  require(tile.address >= 0 && tile.address % kBlockBytes == 0, "a tile in ", memory, " is misaligned: its address, ",
          tile.address, ", is not a multiple of 32");
  const std::int64_t capacity = family.bytes[static_cast<std::size_t>(tile.space)];
  require(tile.address + reach_of(tile) <= capacity, "a tile of ", bytes_of(tile), " bytes at ", tile.address,
          " exceeds the capacity of ", memory, ", which is ", capacity, " bytes");
  require(0 <= tile.valid_rows && tile.valid_rows <= tile.rows && 0 <= tile.valid_columns &&
              tile.valid_columns <= tile.columns,
          "a tile of ", tile.rows, " x ", tile.columns, " has a valid region of ", tile.valid_rows, " x ",
          tile.valid_columns);
  const bool by_columns = tile.box == SLayout::NoneBox ? lies_by_columns(tile) : tile.box == SLayout::ColMajor;
  const std::int64_t narrow = tile.space == TileType::Acc ? 16 : kBlockBytes / info(tile.type).bytes;
  const std::int64_t wide = tile.box == SLayout::NoneBox ? 1 : 16;
  require(tile.rows % (by_columns ? narrow : wide) == 0 && tile.columns % (by_columns ? wide : narrow) == 0,
          "a tile of ", tile.rows, " x ", tile.columns, ' ', info(tile.type).name,
          " is misaligned: it must hold whole ", wide == 1 ? "blocks of 32 bytes" : "boxes");
}

Pipe check_instruction(const npu::Family& family, bool on_cube, const Instruction& instruction) {
  return Rules(family, instruction).check(on_cube);
}

bool overwrites_reserve(const npu::Family& family, const Instruction& instruction) {
  return !family.has_registers && instruction.form == Form::RowExpand && instruction.sources[1] != nullptr &&
         instruction.scratch == nullptr;
}

bool writes_scratch_at_once(const npu::Family& family, const Instruction& instruction) {
  return !family.has_registers && instruction.form == Form::Select && instruction.sources[2] == nullptr;
}

bool waits_for_scalar_unit(const npu::Family& family, const Instruction& instruction) {
  using enum Arithmetic;
  if (family.has_registers) return false;
  const Arithmetic arithmetic = instruction.arithmetic;
  if (instruction.form == Form::Binary) return arithmetic == Shl || arithmetic == Shr;
  return instruction.form == Form::RowReduce &&
         (arithmetic == Mul || (arithmetic == Add && !is_float(instruction.destination->type)));
}

bool saturates(const npu::Family& family, const Instruction& conversion) {
  if (conversion.second == static_cast<int>(SaturationMode::ON)) return true;
  const Type from = conversion.sources[0]->type;
  const Type to = conversion.destination->type;
  const bool can_wrap = to == I8 || to == U8 || to == I16 || (from == I64 && to == I32);
  return !family.has_registers && !can_wrap && from != to;
}

}  // namespace tl::sim
