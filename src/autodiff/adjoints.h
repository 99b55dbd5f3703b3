#pragma once

#include <unordered_map>

#include "autodiff/emitter.h"

namespace tw::autodiff {

/// The gradients that the reverse sweep has gathered so far, by the primal's tensors. All are in the compute type.
///
/// A gradient's home is the region that reverses its tensor's definition. Whole contributions made there stay values,
/// so that they fuse. Partial ones, and those from inner regions, are added in memory.
class Adjoints {
 public:
  explicit Adjoints(Emitter& emitter) : emitter_(emitter) {}

  /// Makes the emitter's region the home of a tensor's gradient, which starts as zero. `copy` has the shape it has
  /// there.
  void start(TensorId primal, TensorId copy);
  [[nodiscard]] bool is_zero(TensorId primal) const;

  void add(TensorId primal, TensorId gradient);
  /// Adds the gradient of what was read from the tensor through an access.
  void add_at(TensorId primal, const Access& access, std::span<const TensorId> indices, TensorId gradient);

  /// At home: all of it, as a value.
  TensorId whole(TensorId primal);
  /// At home: writes all of it to memory.
  void write(TensorId primal, TensorId destination);

  /// At home: makes it ready for `read` anywhere, and if `will_change`, for `clear` and for reads after further adds.
  void settle(TensorId primal, bool will_change);
  [[nodiscard]] bool is_home(TensorId primal) const { return adjoints_.at(primal).home == &emitter_.out(); }
  TensorId read(TensorId primal, const Access& access, std::span<const TensorId> indices, const Shape& shape);
  void clear(TensorId primal, const Access& access, std::span<const TensorId> indices, const Shape& shape);
  /// At home: clears all of it.
  void reset(TensorId primal);

 private:
  struct Adjoint {
    Region* home = nullptr;
    Tensor like;
    TensorId value = TensorId::None;   ///< The sum of the whole contributions.
    TensorId memory = TensorId::None;  ///< The sum of the rest.
    bool is_initialised = false;       ///< Otherwise the memory has only been added to.
  };

  TensorId memory_of(Adjoint& adjoint);
  void initialise(Adjoint& adjoint);

  Emitter& emitter_;
  std::unordered_map<TensorId, Adjoint> adjoints_;
};

}  // namespace tw::autodiff
