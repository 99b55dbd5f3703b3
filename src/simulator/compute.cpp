// The vector unit's arithmetic. Floats compute in fp32, and integers in 64 bits.
#include <cmath>
#include <compare>

#include "simulator/execute.h"
#include "simulator/rules.h"

namespace tl::sim {
namespace {

using enum Arithmetic;

/// Calls `use` with the function of two floats. Unary ones ignore the second. NaN wins a maximum or a minimum.
template <class Use>
void with_function(Arithmetic arithmetic, float /*kind*/, Type /*type*/, const Use& use) {
  switch (arithmetic) {
    case Add: return use([](float a, float b) { return a + b; });
    case Sub: return use([](float a, float b) { return a - b; });
    case Mul:
    case Axpy: return use([](float a, float b) { return a * b; });
    case Div: return use([](float a, float b) { return a / b; });
    case Max:
    case Relu: return use([](float a, float b) { return std::isnan(a) || a >= b ? a : b; });
    case Min: return use([](float a, float b) { return std::isnan(a) || a <= b ? a : b; });
    default: break;
  }
  use([arithmetic](float a, float b) {
    switch (arithmetic) {
      case Rem: return a - std::floor(a / b) * b;
      case Pow: return std::pow(a, b);
      case Exp:
      case ExpDif: return std::exp(a - b);
      case Log: return std::log(a);
      case Sqrt: return std::sqrt(a);
      case Rsqrt: return 1 / std::sqrt(a);
      case Abs: return std::abs(a);
      case Recip: return 1 / a;
      case Neg: return -a;
      case LeakyRelu: return a < 0 ? a * b : a;
      default: return b;
    }
  });
}

std::partial_ordering compare(float a, float b, Type /*type*/) { return a <=> b; }
std::partial_ordering compare(std::int64_t a, std::int64_t b, Type type) {
  return type == Type::U64 ? static_cast<std::uint64_t>(a) <=> static_cast<std::uint64_t>(b) : a <=> b;
}

template <class Use>
void with_function(Arithmetic arithmetic, std::int64_t /*kind*/, Type type, const Use& use) {
  use([arithmetic, type](std::int64_t a, std::int64_t b) {
    const auto x = static_cast<std::uint64_t>(a);
    const auto y = static_cast<std::uint64_t>(b);
    switch (arithmetic) {
      case Add: return static_cast<std::int64_t>(x + y);
      case Sub: return static_cast<std::int64_t>(x - y);
      case Mul: return static_cast<std::int64_t>(x * y);
      case Neg: return static_cast<std::int64_t>(0 - x);
      case Max:
      case Relu: return std::is_lt(compare(a, b, type)) ? b : a;
      case Min: return std::is_lt(compare(a, b, type)) ? a : b;
      case Div: return b == 0 ? 0 : a / b;
      case Rem: return b == 0 ? 0 : (a % b + b) % b;
      case And: return a & b;
      case Or: return a | b;
      case Xor: return a ^ b;
      case Not: return ~a;
      case Shl: return static_cast<std::int64_t>(x << (y % 64));
      case Shr: return is_signed(type) ? a >> (y % 64) : static_cast<std::int64_t>(x >> (y % 64));
      default: return b;
    }
  });
}

bool satisfies(std::partial_ordering order, CmpMode mode) {
  switch (mode) {
    case CmpMode::EQ: return std::is_eq(order);
    case CmpMode::NE: return std::is_neq(order);
    case CmpMode::LT: return std::is_lt(order);
    case CmpMode::LE: return std::is_lteq(order);
    case CmpMode::GT: return std::is_gt(order);
    case CmpMode::GE: break;
  }
  return std::is_gteq(order);
}

template <class T>
class Computation {
 public:
  Computation(Buffers& buffers, const Instruction& instruction)
      : buffers_(buffers),
        it_(instruction),
        dst_(*instruction.destination),
        source_(*instruction.sources[0]),
        rows_(source_.valid_rows),
        columns_(source_.valid_columns),
        values_(buffers.read<T>(source_)) {}

  void run() {
    if (it_.form == Form::Compare) {
      write_mask();
    } else if (it_.form == Form::RowArgument) {
      write_positions();
    } else {
      with_function(it_.arithmetic, T{}, source_.type, [&](const auto& function) { apply(function); });
    }
  }

 private:
  /// The second operand at each position of the result.
  std::vector<T> others() {
    const TileView* const second = it_.sources[1];
    const std::int64_t width = it_.form == Form::Compare ? columns_ : dst_.valid_columns;
    if (it_.form == Form::RowExpand || it_.form == Form::ColumnExpand) {
      const bool by_row = it_.form == Form::RowExpand;
      const std::vector<T> line = buffers_.read<T>(
          corner(second != nullptr ? *second : source_, by_row ? dst_.valid_rows : 1, by_row ? 1 : width));
      std::vector<T> spread;
      spread.reserve(dst_.valid_rows * width);
      for (std::int64_t row = 0; row < dst_.valid_rows; ++row) {
        if (by_row) spread.insert(spread.end(), width, line[row]);
        if (!by_row) spread.insert(spread.end(), line.begin(), line.end());
      }
      return spread;
    }
    if (second != nullptr) return buffers_.read<T>(*second);
    if constexpr (std::is_same_v<T, float>) {
      return std::vector<T>(values_.size(), real_of(source_.type, it_.scalar));
    } else {
      return std::vector<T>(values_.size(), integer_of(source_.type, it_.scalar));
    }
  }

  template <class Function>
  void apply(const Function& function) {
    if (it_.form == Form::RowReduce || it_.form == Form::ColumnReduce) {
      reduce(function);
      return;
    }
    std::vector<T> results = others();
    if (it_.form == Form::ScalarFirst) std::swap(results, values_);
    if (it_.arithmetic != None) {
      for (std::size_t at = 0; at < results.size(); ++at) results[at] = function(values_[at], results[at]);
    }
    if (it_.arithmetic == Axpy) {
      const std::vector<T> earlier = buffers_.read<T>(dst_);
      for (std::size_t at = 0; at < results.size(); ++at) results[at] += earlier[at];
    }
    buffers_.write(dst_, results);
  }

  /// By halves, as the hardware's trees do.
  template <class Function>
  void reduce(const Function& function) {
    const bool of_rows = it_.form == Form::RowReduce;
    const std::int64_t step = of_rows ? 1 : columns_;
    std::vector<T> results(of_rows ? rows_ : columns_);
    for (std::size_t line = 0; line < results.size(); ++line) {
      T* const first = values_.data() + line * (of_rows ? columns_ : 1);
      for (std::int64_t left = of_rows ? columns_ : rows_; left > 1; left -= left / 2) {
        for (std::int64_t at = 0; at < left / 2; ++at) {
          first[at * step] = function(first[at * step], first[(at + left - left / 2) * step]);
        }
      }
      results[line] = *first;
    }
    buffers_.write(of_rows ? corner(dst_, rows_, 1) : dst_, results);
  }

  void write_positions() {
    const CmpMode better = it_.arithmetic == Max ? CmpMode::GT : CmpMode::LT;
    std::vector<std::int64_t> best(rows_);
    for (std::int64_t row = 0; row < rows_; ++row) {
      const T* const line = values_.data() + row * columns_;
      for (std::int64_t at = 1; at < columns_; ++at) {
        if (satisfies(compare(line[at], line[best[row]], source_.type), better)) best[row] = at;
      }
    }
    buffers_.write(corner(dst_, rows_, 1), best);
  }

  void write_mask() {
    const std::vector<T> second = others();
    std::vector<std::uint64_t> mask(rows_ * dst_.valid_columns);
    for (std::int64_t row = 0; row < rows_; ++row) {
      for (std::int64_t column = 0; column < columns_; ++column) {
        const std::int64_t at = row * columns_ + column;
        if (satisfies(compare(values_[at], second[at], source_.type), static_cast<CmpMode>(it_.first))) {
          mask[row * dst_.valid_columns + column / 8] |= 1U << (column % 8);
        }
      }
    }
    buffers_.write(dst_, mask);
  }

  Buffers& buffers_;
  const Instruction& it_;
  const TileView& dst_;
  const TileView& source_;
  std::int64_t rows_;
  std::int64_t columns_;
  std::vector<T> values_;
};

std::uint64_t to_integer(Type type, npu::Number number, npu::Rounding rounding, bool saturate) {
  // No source says what NaN gives, so a kernel that relies on 0 goes wrong here.
  if (number.kind == npu::Number::kNotANumber) return 0x5555555555555555;
  switch (type) {
    case Type::I8: return static_cast<std::uint8_t>(npu::to_integer<std::int8_t>(number, rounding, saturate));
    case Type::U8: return npu::to_integer<std::uint8_t>(number, rounding, saturate);
    case Type::I16: return npu::to_integer<std::int16_t>(number, rounding, saturate);
    case Type::I32: return npu::to_integer<std::int32_t>(number, rounding, saturate);
    default: return npu::to_integer<std::int64_t>(number, rounding, saturate);
  }
}

void convert(Buffers& buffers, const Instruction& instruction) {
  const Type from = instruction.sources[0]->type;
  const Type to = instruction.destination->type;
  if (to == Type::F32 && is_float(from) && from != to) {
    buffers.write(*instruction.destination, buffers.read<float>(*instruction.sources[0]));
    return;
  }
  // The two enums list their modes in one order.
  const auto rounding = static_cast<npu::Rounding>(std::max<std::int64_t>(instruction.first, 1));
  const bool saturate = saturates(buffers.family(), instruction);
  std::vector<std::uint64_t> values = buffers.read<std::uint64_t>(*instruction.sources[0]);
  for (std::uint64_t& bits : values) {
    npu::Number number = is_float(from) ? npu::unpack(info(from).format, bits) : npu::exactly(integer_of(from, bits));
    if (from == to) number = npu::integral(number, rounding);
    bits = is_float(to) ? npu::pack(info(to).format, number, rounding, saturate)
                        : to_integer(to, number, rounding, saturate);
  }
  buffers.write(*instruction.destination, values);
}

}  // namespace

void compute(Buffers& buffers, const Instruction& instruction) {
  if (instruction.form == Form::Convert) {
    convert(buffers, instruction);
  } else if (is_float(instruction.sources[0]->type)) {
    Computation<float>(buffers, instruction).run();
  } else {
    Computation<std::int64_t>(buffers, instruction).run();
  }
}

}  // namespace tl::sim
