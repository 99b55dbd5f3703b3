// The definition of sort_positions. Elements become integer keys; a threshold discards most of those that cannot come
// first; the rest are ranked by counting or, when many, sorted by radix.
#pragma once

#include "across.h"
#include "memory.h"
#include "sort.h"

namespace tl {
namespace sorting {

/// Counting takes length^2 / kLanes steps, and radix sort about 30 for each key and 2,000 to start.
constexpr i64 kMostCounted = 16 * kLanes;
/// The threshold pays when at most one key in this many is wanted.
constexpr i64 kSparse = 6;

TL_INLINE i64 padded(i64 length) { return (length + kLanes - 1) & -kLanes; }

/// Signed integers in the order of the elements.
template <class Key, class V>
TL_INLINE Vec<Key> keys_of(V v) {
  if constexpr (kFloat<Element<V>>) {
    const auto size = as<Vec<Key>>(abs(v));
    return select(ne(v, v), splat<Key>(detail::kGreatest<Key>), select(lt(v, V{}), -size, size));
  } else {
    return kSigned<Element<V>> ? as<Vec<Key>>(v) : as<Vec<Key>>(v) ^ detail::kLeast<Key>;
  }
}

/// `keys` may be read up to a whole vector.
template <class Key>
void order_by_counting(const Key* keys, i64 length, i32* order) {
  for (i64 first = 0; first < length; first += kLanes) {
    const Vec<Key> own = load(keys + first, All{});
    const i64 end = min(first + kLanes, length);
    Vec<i32> rank = splat<i32>(first);
    for (i64 other = 0; other < first; ++other) rank += lt(own, load_one(keys + other));
    for (i64 other = first; other < end; ++other) {
      const Vec<Key> key = load_one(keys + other);
      rank -= lt(key, own) | (eq(key, own) & (iota<i32>() > static_cast<i32>(other - first)));
    }
    for (i64 other = end; other < length; ++other) rank -= lt(load_one(keys + other), own);
    for (i64 position = first; position < end; ++position) order[rank[position - first]] = static_cast<i32>(position);
  }
}

template <class Key>
bool order_by_radix(Context* context, const Key* keys, i64 length, i32* order) {
  struct Item {
    Key key;
    i32 position;
  };
  constexpr int kDigits = sizeof(Key);
  const auto digit = [](Key key, int place) TL_LAMBDA { return (key ^ detail::kLeast<Key>) >> (8 * place) & 0xff; };
  Scratch scratch(context);
  Item* from = scratch.take<Item>(2, length);
  if (from == nullptr) return false;
  Item* to = from + length;
  u32 counts[kDigits][256] = {};
  for (i64 i = 0; i < length; ++i) {
    from[i] = {keys[i], static_cast<i32>(i)};
#pragma GCC unroll 8
    for (int place = 0; place < kDigits; ++place) ++counts[place][digit(keys[i], place)];
  }
  for (int place = 0; place < kDigits; ++place) {
    if (counts[place][digit(keys[0], place)] == length) continue;
    if (is_interrupted(context)) return false;
    u32 total = 0;
    for (u32& count : counts[place]) {
      total += count;
      count = total - count;
    }
    for (i64 i = 0; i < length; ++i) to[counts[place][digit(from[i].key, place)]++] = from[i];
    Item* const done = to;
    to = from;
    from = done;
  }
  for (i64 i = 0; i < length; ++i) order[i] = from[i].position;
  return true;
}

template <class Key>
TL_INLINE bool order_all(Context* context, const Key* keys, i64 length, i32* order) {
  if (length > kMostCounted) return order_by_radix(context, keys, length, order);
  order_by_counting(keys, length, order);
  return true;
}

/// The least key of each group, where key i is in group i % groups.
template <class Key>
TL_INLINE void least_of_groups(const Key* keys, i64 length, i64 groups, Key* least) {
  for (i64 group = 0; group < groups; group += kLanes) {
    Vec<Key> smallest = load(keys + group, All{});
    for (i64 i = group + groups; i < length; i += groups) smallest = minimum(smallest, load(keys + i, All{}));
    store(least + group, smallest, All{});
  }
}

/// Moves the keys up to `limit` to the front, notes where they were, and returns how many there are.
template <class Key>
TL_INLINE i64 keep_up_to(Key limit, Key* keys, i64 length, i32* origins) {
  i64 kept = 0;
  // A word of results at a time, since each run of set bits ends in a mispredicted branch.
  for (i64 first = 0; first < length; first += 64) {
    const i64 count = min(64, length - first);
    u64 above = 0;
    for (i64 i = 0; i < count; i += kLanes)
      above |= u64{mask_bits(lt(splat<Key>(limit), load(keys + first + i, All{})))} << i;
    for (u64 bits = ~above & (~u64{0} >> (64 - count)); bits != 0; bits &= bits - 1) {
      const i64 position = first + __builtin_ctzll(bits);
      keys[kept] = keys[position];
      origins[kept++] = static_cast<i32>(position);
    }
  }
  return kept;
}

}  // namespace sorting

template <class T>
bool sort_positions(Context* context, const T* data, i64 stride, i64 length, i64 count, bool descending, i32* out,
                    i64 out_stride) {
  using namespace sorting;
  using Key = Choose<sizeof(T) == 8, i64, i32>;
  if (count <= 0) return true;
  if (is_interrupted(context)) return false;
  const i64 groups = padded(2 * count);
  const bool filters = kSparse * count <= length && 2 * groups <= length;
  Scratch scratch(context);
  Key* keys = scratch.take<Key>(padded(length) + (filters ? groups : 0));
  i32* order = keys == nullptr ? nullptr : scratch.take<i32>(filters ? 2 : 1, length);
  if (order == nullptr) return false;
  i32* origins = order + length;

  const Vec<Key> flip = splat<Key>(descending ? -1 : 0);
  i64 done = 0;
  for (; stride == 1 && done + kLanes <= length; done += kLanes) {
    store(keys + done, keys_of<Key>(load(data + done, All{})) ^ flip, All{});
  }
  for (; done < length; done += kLanes) {
    const Few n{min(kLanes, length - done)};
    const Vec<Key> some = keys_of<Key>(load_strided(data + done * stride, stride, n)) ^ flip;
    store(keys + done, keep(some, n, splat<Key>(detail::kGreatest<Key>)), All{});
  }

  if (filters) {
    // At least `count` keys are no greater than the count-th smallest of the groups' least ones.
    Key* least = keys + padded(length);
    least_of_groups(keys, length, groups, least);
    if (!order_all(context, least, groups, order)) return false;
    length = keep_up_to(least[order[count - 1]], keys, length, origins);
  }
  if (!order_all(context, keys, length, order)) return false;
  for (i64 i = 0; i < count; ++i) out[i * out_stride] = filters ? origins[order[i]] : order[i];
  return true;
}

}  // namespace tl
