#include "targets/common/literals.h"

#include <cmath>
#include <limits>

#include "support/text.h"

namespace tw {

std::string real_literal(double value) {
  if (std::isnan(value)) return std::signbit(value) ? "-__builtin_nan(\"\")" : "__builtin_nan(\"\")";
  if (std::isinf(value)) return value < 0 ? "-__builtin_inf()" : "__builtin_inf()";
  const std::string digits = to_string(value);
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

Literal identity_literal(Combiner combiner, DType dtype) {
  if (combiner == Combiner::Sum) return {};
  if (combiner == Combiner::Prod) return {1, 1};
  const bool is_signed = info(dtype).kind == NumberKind::Signed;
  const std::uint64_t highest =
      ~std::uint64_t{0} >> static_cast<unsigned>(64 - (8 * info(dtype).bytes) + (is_signed ? 1 : 0));
  const double infinity = std::numeric_limits<double>::infinity();
  if (combiner == Combiner::Min) return {infinity, static_cast<std::int64_t>(highest)};
  return {-infinity, is_signed ? static_cast<std::int64_t>(~highest) : 0};
}

}  // namespace tw
