// What a forward sweep records, so that the reverse sweep can start each iteration from the state that it had.
#pragma once

#include <span>

#include "autodiff/emitter.h"
#include "passes/analysis/dependence.h"

namespace tw::autodiff {

/// A box around what some ops write of a tensor, known before they run.
Box written_box(const Program& program, TensorId memory, std::span<const Op> ops);

/// The history of one part of a loop's state: a value that it carries, or what an iteration overwrites of some memory.
struct Tape {
  TensorId steps = TensorId::None;     ///< With a first dim for the iterations.
  TensorId restores = TensorId::None;  ///< The memory, or None for a carried value.
  Sym index;                           ///< Of the loop that recorded it.
  Box box;                             ///< What a step holds, in terms of that index.
  /// The symbols in the box that an iteration defines, each with its own history.
  std::vector<std::pair<Sym, TensorId>> symbols;
};

/// Which tapes of a loop the gradients turn out to need.
struct TapeUse {
  std::vector<TensorId> taped;  ///< Some of its arguments, and some memory.
  bool needs_results = true;    ///< Whether they also need anything that it leaves.
};

/// A bound on what one iteration of a loop overwrites of some memory.
Shape step_shape(const Program& program, const Op& loop, TensorId memory);

/// Makes a loop record its arguments, and then what it overwrites of `memories`, and appends it.
/// If its results are not needed, it may leave out its last iteration.
std::vector<Tape> append_taped(Emitter& emitter, Op loop, std::span<const TensorId> memories, bool needs_results);

/// What an iteration started with. Memory gets that back.
TensorId rewind(Emitter& emitter, const Tape& tape, const Sym& iteration);

}  // namespace tw::autodiff
