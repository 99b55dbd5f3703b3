#pragma once

#include "targets/common/source_writer.h"
#include "targets/cpu/elements.h"
#include "targets/cpu/prefetching.h"

namespace tw::cpu {

constexpr std::string_view kInterruptCheck = "if (is_interrupted(context)) return false;";

/// Where the text of a block goes.
struct Output {
  SourceWriter& writer;
  Names& names;
  Needs& needs;
  const Prefetches& prefetches;

  void open_loop(const LoopNest::Axis& axis) const;
};

/// The largest power of two, up to 64, of which a row's length is known to be a multiple.
std::int64_t known_multiple(const Sym& extent);

/// Elementwise work, reductions, scans and checks, a vector at a time.
void emit_vector_block(const Program& program, const Op& block, const Output& out);

/// A matmul that computes its right operand: dot products of a few rows by a few columns at a time.
void emit_dot_block(const Program& program, const Op& block, const Output& out);

/// Any other matmul, or a sort: loops around a call into code that is compiled once for each dtype.
void emit_engine_block(const Program& program, const Op& block, const Output& out);

}  // namespace tw::cpu
