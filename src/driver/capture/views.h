// Carries a view over from one array to another, knowing only where each lies in memory.
#pragma once

#include <optional>

#include "abi.h"
#include "driver/arguments/layouts.h"

namespace tw {

/// Whether `view` may have been made from `whole`, by slicing, transposing or reshaping.
bool may_be_view_of(const tl::Argument& view, const ArgumentInfo& view_info, const tl::Argument& whole,
                    const ArgumentInfo& whole_info);

/// What is to `replacement` as `view` is to `whole`. None if that is ambiguous, or cannot be said with strides.
///
/// A dim whose length changes must be one that the view has in full, and longer than 1: nothing in memory tells `x[3]`
/// from `x[-1]`, nor, for a single row, `x[:1]` from `x[:]`.
std::optional<tl::Argument> carry_view(const tl::Argument& view, const ArgumentInfo& view_info,
                                       const tl::Argument& whole, const tl::Argument& replacement,
                                       const ArgumentInfo& whole_info);

/// Strides that address nothing do not count.
bool has_same_elements(const tl::Argument& a, const tl::Argument& b, int rank);

}  // namespace tw
