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

/// Elementwise work, reductions, scans and checks, a vector at a time.
void emit_vector_block(const Program& program, const Op& block, const Output& out);

/// A matmul or a sort: loops around a call into code that is compiled once for each dtype.
void emit_engine_block(const Program& program, const Op& block, const Output& out);

}  // namespace tw::cpu
