#include "autodiff/accumulators.h"

#include <algorithm>
#include <numeric>

#include "autodiff/emitter.h"
#include "autodiff/index_maps.h"
#include "ir/walk.h"

namespace tw::autodiff {
namespace {

using enum OpCode;

/// Iteration `i` keeps to the `|step|` positions from `first + step * i`, in one dim.
struct Ownership {
  int dim;
  Sym first;
  Sym step;
  bool descends;
};

std::optional<Ownership> ownership_in(const Op& loop, std::span<const Footprint> stores, int dim) {
  const Sym& index = loop.as<Loop>().index;
  const SymbolFilter is_inner = defined_in(loop.regions[0]);
  std::optional<Ownership> found;
  std::vector<Sym> lasts;
  for (const Footprint& store : stores) {
    const std::optional<Reach> reach = reach_of(store, dim, is_inner);
    const std::optional<Sym> step = reach ? slope(reach->first, index) : std::nullopt;
    if (!step || (found && *step != found->step)) return std::nullopt;
    const Sym first = reach->first - *step * index;
    found = {dim, found ? min(found->first, first) : first, *step, provably_le(*step, -1)};
    lasts.push_back(reach->last - *step * index);
  }
  if (!found || !(found->descends || provably_le(1, found->step))) return std::nullopt;
  const Sym end = found->first + (found->descends ? -found->step : found->step);
  return std::ranges::all_of(lasts, [&](const Sym& last) { return provably_le(last + 1, end); }) ? found : std::nullopt;
}

/// As the even and the odd positions are.
bool are_interleaved(const Sym& a, const Sym& b) {
  const std::optional<std::int64_t> distance = (a - b).constant();
  if (!distance || a.kind() != Sym::Kind::Sum) return false;
  std::int64_t step = 0;
  for (const std::int64_t factor : a.coefficients()) step = std::gcd(step, factor);
  return *distance % step != 0;
}

class Initialiser {
 public:
  Initialiser(Program& program, TensorId accumulator, TensorId destination)
      : program_(program), accumulator_(accumulator), destination_(destination) {}

  /// The region's stores stay in the box, and it is to leave the whole box defined.
  void place(Region& region, const Box& box, bool is_in_loop, const Location& where) {
    std::vector<std::size_t> users;
    for (std::size_t position = 0; position < region.size(); ++position) {
      if (!stores_in(region[position]).empty()) users.push_back(position);
    }
    Region before;
    Region after;
    Emitter emitter(program_, before, users.empty() ? where : region[users[0]].where);
    if (users.empty()) {
      clear(emitter, destination_, box);
    } else if (Op& first = region[users[0]]; users.size() == 1 && first.code == If) {
      for (Region& side : first.regions) place(side, box, is_in_loop, first.where);
    } else if (users.size() > 1 || first.code != For || !sink_into(emitter, first, box)) {
      place_here(emitter, region, users, box, is_in_loop, after);
    }
    const auto at = [&](std::size_t position) { return region.begin() + static_cast<std::ptrdiff_t>(position); };
    if (!users.empty()) region.insert(at(users.back() + 1), after.begin(), after.end());
    region.insert(at(users.empty() ? region.size() : users[0]), before.begin(), before.end());
  }

 private:
  [[nodiscard]] std::vector<Footprint> stores_in(const Op& op) const {
    if (op.regions.empty() && op.target != accumulator_) return {};
    return stores_to(program_, accumulator_, std::span(&op, 1));
  }

  static void clear(Emitter& emitter, TensorId memory, const Box& box) {
    if (std::ranges::any_of(box, [](const Range& range) { return provably_le(range.length, 0); })) return;
    emitter.store(memory, emitter.constant(emitter.dtype(memory), lengths_of(box), 0), {.index = index_in(box)});
  }

  /// Clears the parts of the box that lie before `first` and from `end` on, in one dim.
  void clear_around(Emitter& emitter, const Box& box, int dim, const Sym& first, const Sym& end) const {
    const auto& [start, length] = box[dim];
    Box part = box;
    part[dim].length = clamp(first - start, 0, length);
    clear(emitter, destination_, part);
    part[dim].start = max(end, start);
    part[dim].length = max(start + length - part[dim].start, 0);
    clear(emitter, destination_, part);
  }

  bool sink_into(Emitter& before, Op& op, const Box& box) {
    const std::vector<Footprint> stores = stores_in(op);
    const Loop& loop = op.as<Loop>();
    for (int dim = 0; dim < std::ssize(box); ++dim) {
      const std::optional<Ownership> owned = ownership_in(op, stores, dim);
      if (!owned) continue;
      const Sym start = owned->first + owned->step * loop.index;
      if (!provably_le(box[dim].start, start)) continue;
      const Sym width = owned->descends ? -owned->step : owned->step;
      const Sym total = width * max(loop.trips, 0);
      const Sym lowest = owned->descends ? owned->first + width - total : owned->first;
      clear_around(before, box, dim, lowest, lowest + total);
      Box own = box;
      own[dim] = {start, clamp(box[dim].start + box[dim].length - start, 0, width)};
      place(op.regions[0], own, true, op.where);
      return true;
    }
    return false;
  }

  [[nodiscard]] bool are_apart(const Footprint& a, const Footprint& b) const {
    for (std::size_t dim = 0; dim < a.index.size(); ++dim) {
      if (are_interleaved(a.index[dim], b.index[dim])) return true;
    }
    return !may_overlap(program_, a, b);
  }

  /// The first users, as long as they are stores that never meet.
  [[nodiscard]] std::vector<Footprint> separate_stores(const Region& region, std::span<const std::size_t> users) const {
    constexpr std::size_t kMostStores = 32;
    std::vector<Footprint> found;
    for (const std::size_t user : users.first(std::min(users.size(), kMostStores))) {
      if (region[user].code != Store || region[user].inputs.size() > 1) break;
      const Footprint store = stores_in(region[user])[0];
      if (!std::ranges::all_of(found, [&](const Footprint& earlier) { return are_apart(earlier, store); })) break;
      found.push_back(store);
    }
    return found;
  }

  static Shape padded_lengths(const Box& box) {
    Shape lengths = lengths_of(box);
    for (Sym& length : lengths) length = provably_le(length, 1) ? Sym(1) : length;
    return lengths;
  }

  static bool cover(std::span<const Footprint> stores, const Box& box) {
    Sym volume = 0;
    for (const Footprint& store : stores) volume = volume + product(store.extents);
    return volume == product(lengths_of(box)) || provably_le(product(padded_lengths(box)), volume);
  }

  /// Clears what one store leaves of the box, which at run time is mostly nothing.
  void clear_outside(Emitter& emitter, Box box, const Box& stored) const {
    for (int dim = 0; dim < std::ssize(box); ++dim) {
      const auto& [start, length] = stored[dim];
      if (start == box[dim].start && provably_le(box[dim].length, length)) continue;
      clear_around(emitter, box, dim, start, start + length);
      // An empty store may start anywhere.
      const Sym end = box[dim].start + box[dim].length;
      box[dim].start = max(start, box[dim].start);
      box[dim].length = max(min(start + length, end) - box[dim].start, 0);
    }
  }

  void place_here(Emitter& before, Region& region, std::span<const std::size_t> users, const Box& box, bool is_in_loop,
                  Region& after) {
    const std::vector<Footprint> separate = separate_stores(region, users);
    for (const std::size_t user : users.first(separate.size())) region[user].as<Access>().combiner = Combiner::None;
    const bool has_loop = std::ranges::any_of(users, [&](std::size_t user) { return region[user].code == For; });
    const DType dtype = program_[accumulator_].dtype;
    // Sums are not rounded on the way, and those of an inner loop are better off in a tile that stays in the cache.
    const bool is_private = separate.size() < users.size() && destination_ != accumulator_ &&
                            (program_[destination_].dtype != dtype || (is_in_loop && has_loop));
    TensorId memory = destination_;
    Box within = box;
    if (is_private) {
      memory = before.declare(dtype, padded_lengths(box), program_[accumulator_].name);
      for (std::size_t dim = 0; dim < box.size(); ++dim) within[dim] = {0, program_[memory].shape[dim]};
    }
    if (!cover(separate, box)) {
      const std::optional<Box> stored = separate.size() == 1 && !is_private ? box_of(separate[0]) : std::nullopt;
      stored ? clear_outside(before, box, *stored) : clear(before, memory, within);
    }
    const auto redirect = [&](Op& op) {
      if (op.target != accumulator_) return;
      op.target = memory;
      Index& index = op.as<Access>().index;
      for (std::size_t dim = 0; dim < box.size(); ++dim) index[dim] = index[dim] - box[dim].start + within[dim].start;
    };
    for (const std::size_t user : users) {
      redirect(region[user]);
      for (Region& inner : region[user].regions) walk_mutable(inner, redirect);
    }
    if (!is_private) return;
    Emitter emitter(program_, after, before.where());
    emitter.store(destination_, emitter.load(memory, index_in(within), lengths_of(box)), {.index = index_in(box)});
  }

  Program& program_;
  TensorId accumulator_;
  TensorId destination_;
};

}  // namespace

void initialise_accumulator(Program& program, Region& region, TensorId accumulator, TensorId destination) {
  Box whole;
  for (const Sym& size : program[accumulator].shape) whole.push_back({0, size});
  Initialiser(program, accumulator, destination).place(region, whole, false, nullptr);
}

}  // namespace tw::autodiff
