// Where a launch's arguments lie in memory, and what compiled code may assume of that.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "abi.h"
#include "ir/program.h"
#include "passes/pipeline.h"
#include "runtime/strides.h"

namespace tw {

/// What is the same about one argument in every launch of a program. An integer is an I64 of rank 0.
struct ArgumentInfo {
  DType dtype = DType::I64;
  int element_bytes = 8;
  int rank = 0;
  bool written = false;

  operator Elements() const { return {element_bytes, rank}; }  // NOLINT(google-explicit-constructor)
};

std::vector<ArgumentInfo> describe_arguments(const Program& program);

/// A shape or strides, for an error.
std::string dims_text(const tl::i64* dims, int rank);

/// The size of a prepared result.
std::int64_t result_bytes(const tl::Argument& result, const ArgumentInfo& info);

/// Fills in `layouts`, which start as defaults. The strides of an empty tensor or of a dim of size 1 address nothing,
/// so they choose no layout, and are rewritten to agree with the one chosen.
void find_layouts(std::span<const ArgumentInfo> infos, std::span<tl::Argument> arguments, std::span<Layout> layouts);

}  // namespace tw
