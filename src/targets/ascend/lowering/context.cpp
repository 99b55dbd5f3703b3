#include "targets/ascend/lowering/context.h"

namespace tw::ascend {

std::optional<Value> TileCache::find(const Window& window) const {
  const auto key = [](const Window& of) {
    return std::tie(of.tensor, of.first, of.pitch, of.step, of.rows.extent, of.rows.capacity, of.columns.extent,
                    of.columns.capacity);
  };
  for (const Entry& entry : entries_) {
    if (key(entry.window) == key(window)) return entry.value;
  }
  return std::nullopt;
}

void TileCache::forget(TensorId tensor) {
  std::erase_if(entries_, [&](const Entry& entry) {
    return memory_of(program_, entry.window.tensor) == memory_of(program_, tensor);
  });
}

void TileCache::leave_guard(const Sym& extent) {
  --depth_;
  std::erase_if(entries_, [&](const Entry& entry) {
    return entry.depth > depth_ && entry.window.rows.extent != extent && entry.window.columns.extent != extent;
  });
  for (Entry& entry : entries_) entry.depth = std::min(entry.depth, depth_);
}

void Context::for_each_chunk(const Sym& extent, std::int64_t length, std::string_view hint, bool is_independent,
                             const std::function<void(const Sym&, const TileDim&)>& body) {
  const auto run = [&] {
    const bool loops = !provably_le(extent, length);
    if (loops) cache.forget_all();
    out.for_each_chunk(extent, length, hint, is_independent, body);
    if (loops) cache.forget_all();
  };
  if (provably_le(1, extent)) {
    run();
    return;
  }
  if (provably_le(extent, 0)) return;
  out.shorten(extent, hint);
  cache.enter_guard();
  out.branch(cat(out.text_of(extent), " > 0"), run);
  cache.leave_guard(extent);
}

}  // namespace tw::ascend
