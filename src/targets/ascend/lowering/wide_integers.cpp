// INT64 on the vector unit, as pairs of INT32 words. A chain of operations stays in words, since `prune` drops the
// joined tiles that nothing reads.
#include "targets/ascend/lowering/terms.h"

namespace tw::ascend {
namespace {

using enum DType;
using enum OpCode;
using namespace terms;

struct Wide {
  Term low, high;
};

Term as_unsigned(const Term& bits) { return bits + word(INT32_MIN); }
Term low_half(const Term& bits) { return masked(bits, 0xffff); }
Term high_half(const Term& bits) { return low_half(right(bits, 16)); }
Term is_below(const Term& a, const Term& b) { return choose(as_unsigned(a) < as_unsigned(b), word(1), word(0)); }

Wide sum(const Wide& a, const Wide& b) {
  const Term low = a.low + b.low;
  return {low, a.high + b.high + is_below(low, a.low)};
}

Wide difference(const Wide& a, const Wide& b) { return {a.low - b.low, a.high - b.high - is_below(a.low, b.low)}; }

Wide product(const Wide& a, const Wide& b) {
  const Wide x{low_half(a.low), high_half(a.low)};
  const Wide y{low_half(b.low), high_half(b.low)};
  const Term first = x.high * y.low + high_half(x.low * y.low);
  const Term second = x.low * y.high + low_half(first);
  const Term carried = x.high * y.high + high_half(first) + high_half(second);
  return {a.low * b.low, carried + a.low * b.high + a.high * b.low};
}

Term comparison(OpCode code, const Wide& a, const Wide& b) {
  const Term by_low = op(And, {equal(a.high, b.high), op(code, {as_unsigned(a.low), as_unsigned(b.low)})});
  return code == Eq ? by_low : op(Or, {op(code == Ne ? Ne : Lt, {a.high, b.high}), by_low});
}

Wide selection(const Term& condition, const Wide& a, const Wide& b) {
  return {choose(condition, a.low, b.low), choose(condition, a.high, b.high)};
}

std::optional<Wide> arithmetic(OpCode code, const Wide& a, const Wide& b) {
  switch (code) {
    case Add: return sum(a, b);
    case Sub: return difference(a, b);
    case Neg: return difference({word(0), word(0)}, a);
    case Mul: return product(a, b);
    case Min: return selection(comparison(Lt, a, b), a, b);
    case Max: return selection(comparison(Lt, a, b), b, a);
    case And:
    case Or:
    case Xor: return Wide{op(code, {a.low, b.low}), op(code, {a.high, b.high})};
    default: return std::nullopt;
  }
}

}  // namespace

/// The scalar unit is as quick for a few elements. Sums of halves of words must not overflow.
bool TileMath::repays_words(Span span) const {
  const Tile whole = tile({.span = span});
  const std::int64_t elements = whole.rows.capacity * whole.columns.capacity;
  return elements >= 64 && elements <= 16384;
}

TileMath::Words TileMath::split(const Value& value) {
  if (!value.is_tile()) return {cast(value, I32), cast(apply(Shr, I64, {value, constant(I64, {.integer = 32})}), I32)};
  if (fits_in(value.held, I32) || is_float(value.held)) {
    const Value low = retyped(hold(value, I32), I32);
    return {low, shift(Shr, low, 31)};
  }
  const Value whole = hold(value, I64);
  if (words_.contains(whole.buffer)) return words_[whole.buffer];
  const Tile wide = tile(whole);
  Tile words = wide.as(I32).reshaped(wide.rows, {2 * wide.columns.extent, 2 * wide.pitch()});
  if (wide.pitch() % 8 != 0) {
    const Tile padded = out_.new_tile(I32, wide.rows, {words.columns.extent, 2 * round_up(wide.pitch(), 8)});
    out_.call(Pipe::V, "TADDS", padded, {words}, "0");
    words = padded;
  }
  const auto every_other = [&](std::string_view pattern) {
    Value part = new_value(I32, I32, value.span);
    out_.gather_pattern(pattern, tile(part), words);
    return part;
  };
  return words_[whole.buffer] = {every_other("P0101"), every_other("P1010")};
}

/// Only a conversion from a float can fill a high word, and it takes two to be exact. The parts add with no carries.
Value TileMath::join(const Words& words, Span span) {
  const Value low = spread(words[0], span);
  const Term high = spread(words[1], span);
  const Term beyond_sign = high - right(low, 31);
  const auto as_words = [&](const Value& wide) {
    const Tile whole = tile(wide);
    return whole.as(I32).reshaped(whole.rows, {2 * whole.columns.extent, 2 * whole.pitch()});
  };
  Value whole = convert(low, I64, Rounding::Default, true);
  for (const Term& part :
       {converted(F32, low_half(beyond_sign)) * 0x1p32, converted(F32, right(beyond_sign, 16)) * 0x1p48}) {
    const Value addend = convert(spread(part.value(*this), span), I64, Rounding::Trunc, true);
    const Value next = new_value(I64, I64, span);
    out_.call(Pipe::V, "TADD", as_words(next), {as_words(whole), as_words(addend)});
    whole = next;
  }
  words_[whole.buffer] = {low, high.value(*this)};
  return whole;
}

std::optional<Value> TileMath::apply_to_words(OpCode code, const std::vector<Value>& inputs, Span span) {
  if (!repays_words(span)) return std::nullopt;
  const auto operand = [&](const Value& value) {
    const Words words = split(value);
    return Wide{words[0], words[1]};
  };
  const Wide a = operand(inputs[code == Select ? 1 : 0]);
  const Wide b = operand(inputs.back());
  if (info(code).compares) return comparison(code, a, b).value(*this);
  const std::optional<Wide> result = code == Select ? selection(inputs[0], a, b) : arithmetic(code, a, b);
  if (!result) return std::nullopt;
  return join({result->low.value(*this), result->high.value(*this)}, span);
}

std::vector<Value> TileMath::sum_by_parts(const Value& value,
                                          const std::function<std::vector<Value>(const Value&)>& sum) {
  const Words words = split(value);
  const std::vector<Value> lows = sum(low_half(words[0]).value(*this));
  const std::vector<Value> middles = sum(high_half(words[0]).value(*this));
  const std::vector<Value> highs = sum(words[1]);
  std::vector<Value> results;
  for (std::size_t at = 0; at < lows.size(); ++at) {
    const Term middle = Term(middles[at]) + right(lows[at], 16);
    const Words joined{(left(middle, 16) + low_half(lows[at])).value(*this),
                       (Term(highs[at]) + right(middle, 16)).value(*this)};
    results.push_back(join(joined, lows[at].span));
  }
  return results;
}

void TileMath::add_to_total(const Value& total, const Value& addend) {
  if (repays_words(total.span)) {
    const Tile sums = tile(apply(Add, I64, {total, addend}));
    const TileDim words{2 * sums.columns.extent, 2 * sums.pitch()};
    out_.call(Pipe::V, "TMOV", tile(total).as(I32).reshaped(sums.rows, words),
              {sums.as(I32).reshaped(sums.rows, words)});
  } else {
    fold(Combiner::Sum, addend, total.span, total, nullptr);
  }
  words_.erase(total.buffer);
}

}  // namespace tw::ascend
