#include "autodiff/adjoints.h"

#include <utility>

#include "autodiff/accumulators.h"
#include "autodiff/index_maps.h"

namespace tw::autodiff {

void Adjoints::start(TensorId primal, TensorId copy) {
  const Tensor& tensor = emitter_.program()[copy];
  const std::string name = tensor.name.empty() ? "" : "grad_" + tensor.name;
  adjoints_[primal] = {&emitter_.out(), {compute_type(tensor.dtype), tensor.shape, name}};
}

bool Adjoints::is_zero(TensorId primal) const {
  const auto found = adjoints_.find(primal);
  return found == adjoints_.end() || (found->second.value == TensorId::None && found->second.memory == TensorId::None);
}

TensorId Adjoints::memory_of(Adjoint& adjoint) {
  if (adjoint.memory == TensorId::None) {
    // The construct that is being reversed has yet to join its home, so this comes before it.
    Region& here = emitter_.redirect(*adjoint.home);
    adjoint.memory = emitter_.mark_masked(emitter_.declare(adjoint.like.dtype, adjoint.like.shape, adjoint.like.name));
    emitter_.redirect(here);
  }
  return adjoint.memory;
}

void Adjoints::initialise(Adjoint& adjoint) {
  if (adjoint.memory == TensorId::None || std::exchange(adjoint.is_initialised, true)) return;
  initialise_accumulator(emitter_.program(), *adjoint.home, adjoint.memory, adjoint.memory);
}

void Adjoints::add(TensorId primal, TensorId gradient) {
  Adjoint& adjoint = adjoints_.at(primal);
  if (!is_home(primal)) {
    emitter_.store(memory_of(adjoint), gradient,
                   {.index = identity_index(adjoint.like.shape.size()), .combiner = Combiner::Sum});
    return;
  }
  gradient = emitter_.cast(gradient, adjoint.like.dtype);
  adjoint.value = adjoint.value == TensorId::None ? gradient : emitter_.apply(OpCode::Add, {adjoint.value, gradient});
}

void Adjoints::add_at(TensorId primal, const Access& access, std::span<const TensorId> indices, TensorId gradient) {
  Adjoint& adjoint = adjoints_.at(primal);
  Access adding{.index = access.index, .indirect_dims = access.indirect_dims, .combiner = Combiner::Sum};
  if (!indices.empty()) {
    emitter_.store(memory_of(adjoint), gradient, adding, indices);
    return;
  }
  const Transpose transpose = transpose_of(access.index, emitter_.shape(gradient), adjoint.like.shape);
  const Shape whole = emitter_.shape(gradient);
  gradient = emitter_.sum(gradient, transpose.repeated);
  Shape shape = emitter_.shape(gradient);
  if (!transpose.inverse && !transpose.repeated.empty() && !stays_within(access.index, shape, adjoint.like.shape)) {
    // An empty view may point anywhere, and so its sum must be empty too.
    for (const int axis : transpose.repeated) shape[axis] = min(whole[axis], 1);
    gradient = emitter_.remap(gradient, identity_index(shape.size()), shape);
  }
  if (transpose.inverse) {
    add(primal,
        emitter_.remap(gradient, without_unit_axes(*transpose.inverse, adjoint.like.shape), adjoint.like.shape));
  } else if (!transpose.overlapping) {
    adding.index = without_unit_axes(adding.index, shape);
    emitter_.store(memory_of(adjoint), gradient, adding);
  } else {
    // A store may not send two points to one element, so windows are added a tap at a time.
    Op loop = make_loop("tap", std::exchange(shape[*transpose.overlapping], 1), emitter_.where());
    Index tap = identity_index(shape.size());
    tap[*transpose.overlapping] = loop.as<Loop>().index;
    Region& outer = emitter_.redirect(loop.regions[0]);
    add_at(primal, {.index = compose(access.index, tap)}, {}, emitter_.remap(gradient, tap, shape));
    emitter_.redirect(outer);
    emitter_.add(std::move(loop));
  }
}

TensorId Adjoints::whole(TensorId primal) {
  Adjoint& adjoint = adjoints_.at(primal);
  if (adjoint.memory != TensorId::None) {
    initialise(adjoint);
    add(primal, emitter_.load(std::exchange(adjoint.memory, TensorId::None)));
    adjoint.is_initialised = false;
  }
  if (adjoint.value == TensorId::None) adjoint.value = emitter_.constant(adjoint.like.dtype, adjoint.like.shape, 0);
  if (std::string& name = emitter_.program()[adjoint.value].name; name.empty()) name = adjoint.like.name;
  return adjoint.value;
}

void Adjoints::write(TensorId primal, TensorId destination) {
  const Adjoint& adjoint = adjoints_.at(primal);
  if (adjoint.value == TensorId::None && adjoint.memory != TensorId::None && !adjoint.is_initialised) {
    initialise_accumulator(emitter_.program(), *adjoint.home, adjoint.memory, destination);
  } else {
    emitter_.store(destination, whole(primal));
  }
}

void Adjoints::settle(TensorId primal, bool will_change) {
  Adjoint& adjoint = adjoints_.at(primal);
  if (!will_change && adjoint.memory == TensorId::None) return;
  if (adjoint.value != TensorId::None) {
    emitter_.store(memory_of(adjoint), std::exchange(adjoint.value, TensorId::None),
                   {.index = identity_index(adjoint.like.shape.size()), .combiner = Combiner::Sum});
  }
  memory_of(adjoint);
  initialise(adjoint);
}

TensorId Adjoints::read(TensorId primal, const Access& access, std::span<const TensorId> indices, const Shape& shape) {
  const Adjoint& adjoint = adjoints_.at(primal);
  const bool is_memory = adjoint.memory != TensorId::None;
  return emitter_.read(is_memory ? adjoint.memory : adjoint.value, is_memory, access, indices, shape);
}

void Adjoints::clear(TensorId primal, const Access& access, std::span<const TensorId> indices, const Shape& shape) {
  const Adjoint& adjoint = adjoints_.at(primal);
  emitter_.store(adjoint.memory, emitter_.constant(adjoint.like.dtype, shape, 0), access, indices);
}

void Adjoints::reset(TensorId primal) {
  Adjoint& adjoint = adjoints_.at(primal);
  adjoint = {adjoint.home, adjoint.like};
}

}  // namespace tw::autodiff
