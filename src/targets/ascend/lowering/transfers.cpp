#include "targets/ascend/lowering/transfers.h"

#include <algorithm>

#include "targets/ascend/graph/matrices.h"
#include "targets/ascend/lowering/scalar_text.h"

namespace tw::ascend {
namespace {

/// With one axis, or by default both, at their start.
Sym at_start(const Sym& offset, int axis = -1) {
  return substitute_axes(offset, std::array{axis == 1 ? Sym::axis(0) : 0, axis == 0 ? Sym::axis(1) : 0});
}

DType held_in_memory(DType dtype) { return dtype == DType::Bool ? DType::U8 : dtype; }

}  // namespace

std::string scalar_read(Context& context, Statement& statement, TensorId tensor, const std::string& offset) {
  const MemoryId memory = memory_of(context.program, tensor);
  const bool is_written = context.written.contains(memory);
  if (is_written) statement.touches.push_back({.pipe = Pipe::S, .writes = false, .global = memory});
  return cat(is_written ? "read_afresh<" : "read<", scalar_type(code_type(context.program[tensor].dtype)), ">(",
             context.out.names()(tensor), offset == "0" ? "" : cat(" + (", offset, ')'), ')');
}

Transfers::Route Transfers::find_route(Place& place, Span span) {
  const bool is_indirect = !place.indirect.empty();
  Span indirect = kUniform;
  for (const auto& [position, stride] : place.indirect) {
    indirect = indirect | position.span;
    if (position.span != kUniform) continue;
    const Sym index = Sym::symbol("index");
    const std::string name = out_.text_of(index);
    out_.add(cat("const i64 ", name, " = ", math_.as_scalar(position).text, ';'), name);
    place.offset = place.offset + index * stride;
  }
  std::erase_if(place.indirect, [](const auto& each) { return each.first.span == kUniform; });
  Route route{.span = span | indirect | static_cast<Span>(place.offset.axes()), .is_ordered = is_indirect};
  route.along = route.span == kByRow ? 0 : 1;
  if ((indirect & Sym::axis(route.along).axes()) == 0) route.step = stride_along(place.offset, route.along);
  if (indirect == kUniform) route.pitch = route.span == kFull ? stride_along(place.offset, 0) : 0;
  const TileDim& columns = route.along == 0 ? math_.shape().rows : math_.shape().columns;
  if (route.step && (route.span == kUniform || columns.capacity == 1)) route.step = 1;
  return route;
}

std::optional<Window> Transfers::window_of(const Place& place, const Route& route, const Tile& tile) const {
  if (!caches_tiles_ || !route.step || !route.pitch) return std::nullopt;
  const Sym pitch = tile.rows.capacity == 1 ? 0 : *route.pitch;
  return Window{place.tensor, at_start(place.offset), pitch, *route.step, tile.rows, tile.columns};
}

std::string Transfers::offset_text(Statement& statement, const Place& place, const Sym& offset) {
  std::string text = out_.text_of(offset);
  for (const auto& [position, stride] : place.indirect) {
    text += cat(" + i64(", math_.element(statement, position), ") * (", out_.text_of(stride), ')');
  }
  return text;
}

/// A store to a local tensor can go if nothing loads it. One to a parameter stays.
void Transfers::touch(Statement& statement, TensorId tensor, bool stores) {
  const MemoryId memory = memory_of(context_.program, tensor);
  if (context_.written.contains(memory)) {
    statement.touches.push_back({.pipe = stores ? Pipe::MTE3 : Pipe::MTE2, .writes = stores, .global = memory});
  }
  const bool is_local = std::ranges::count(context_.program.parameters, tensor, &Parameter::tensor) == 0;
  if (stores && is_local) statement.defines = out_.names()(tensor);
}

Value Transfers::load(Place place) {
  const DType dtype = context_.program[place.tensor].dtype;
  if (context_.work.is_in_register(place.tensor))
    return {.dtype = dtype, .text = out_.define(dtype, out_.names()(place.tensor))};
  const Route route = find_route(place, kUniform);
  Value value{.dtype = dtype, .span = route.span, .held = held_in_memory(dtype)};
  const std::optional<Window> window = window_of(place, route, math_.tile(value));
  if (std::optional<Value> cached = window ? context_.cache.find(*window) : std::nullopt) {
    cached->span = route.span;
    return *cached;
  }
  const auto read = [&](Statement& statement) {
    return scalar_read(context_, statement, place.tensor, offset_text(statement, place, place.offset));
  };
  if (route.span == kUniform) {
    Statement statement;
    const std::string text = decoded_text(read(statement), value.held, dtype);
    return {.dtype = dtype, .text = out_.define(dtype, text, std::move(statement))};
  }
  value = math_.new_value(dtype, value.held, route.span);
  if (!move(place, route, math_.tile(value), false)) {
    out_.remark("the scalar unit loads these elements one at a time, since they lie in no runs");
    value = math_.fill_by_scalar(dtype, value.held, route.span, read);
  }
  if (window) context_.cache.add(*window, value);
  return value;
}

void Transfers::store(Place place, const Value& value, Span present) {
  if (context_.work.is_in_register(place.tensor)) {
    const std::string name = out_.names()(place.tensor);
    out_.add(cat(name, " = ", math_.as_scalar(value).text, ';'), name);
    return;
  }
  const Route route = find_route(place, present);
  const Value whole = value.is_tile() && value.span == route.span ? value : math_.spread(value, route.span);
  const Value stored = math_.hold(whole, held_in_memory(value.dtype));
  if (!move(place, route, math_.tile(stored), true)) scatter(place, stored);
  context_.cache.forget(place.tensor);
  const std::optional<Window> window = window_of(place, route, math_.tile(stored));
  if (window && !route.is_ordered) context_.cache.add(*window, whole);
}

bool Transfers::move(const Place& place, const Route& route, const Tile& tile, bool stores) {
  if (!route.step) return false;
  if (*route.step == 1) {
    move_runs(place, route, tile, stores);
    return true;
  }
  const int size = info(tile.dtype).bytes;
  // It also reads the elements in between, which another core must not be writing.
  const bool is_undisturbed =
      !context_.written.contains(memory_of(context_.program, place.tensor)) || context_.own.contains(place.tensor);
  if (!stores && is_undisturbed && (*route.step == 2 || *route.step == 4) && (size == 2 || size == 4)) {
    load_every_nth(place, route, tile);
    return true;
  }
  if (size == 8 || !place.indirect.empty() || (stores && route.is_ordered)) return false;
  if (route.span != kFull || route.pitch == Sym(1)) {
    move_transposed(place, at_start(place.offset), *route.step, tile, stores);
    return true;
  }
  const Sym row = Sym::symbol("row", 0, tile.rows.extent - 1);
  out_.loop(row, tile.rows.extent, true, [&] {
    move_transposed(place, substitute_axes(place.offset, std::array<Sym, 2>{row, 0}), *route.step, tile.row(row),
                    stores);
  });
  return true;
}

void Transfers::move_runs(const Place& place, const Route& route, const Tile& tile, bool stores) {
  const Pipe pipe = stores ? Pipe::MTE3 : Pipe::MTE2;
  const std::string tensor = out_.names()(place.tensor);
  const std::string columns = out_.text_of(tile.columns.extent);
  const std::string rows = out_.text_of(tile.rows.extent);
  Statement statement;
  const auto transfer = [&](const std::string& indent, const std::string& name, const std::string& offset,
                            const std::string& shape) {
    const std::string window = out_.names().fresh("window");
    return cat(indent, "auto ", window, " = by_rows(", tensor, offset == "0" ? "" : cat(" + (", offset, ')'), ", ",
               shape, ");\n", indent,
               stores ? cat("TSTORE(", window, ", ", name, ");") : cat("TLOAD(", name, ", ", window, ");"));
  };
  const auto at_once = [&](const std::string& indent) {
    return transfer(indent, out_.use(statement, tile, pipe, !stores), out_.text_of(at_start(place.offset)),
                    cat(rows, ", ", columns, tile.rows.capacity == 1 ? "" : cat(", ", out_.text_of(*route.pitch))));
  };
  const auto row_by_row = [&](const std::string& indent) {
    const std::string name = out_.use(statement, tile.row(0), pipe, !stores, true);
    const std::string inner = indent + "  ";
    std::string offset = offset_text(statement, place, at_start(place.offset, 1));
    std::string opening;
    if (stores && route.is_ordered) {
      const std::string order = out_.names().fresh("stores");
      opening = cat(indent, "OrderedStores ", order, ";\n");
      offset = cat(order, ".admit(", offset, ", ", columns, ')');
    }
    return cat(opening, indent, "for (i64 a0 = 0; a0 < ", rows, "; ++a0) {\n", inner, "TASSIGN(", name, ", @",
               name.substr(1), " + a0 * ", tile.row(0).bytes(), ");\n",
               transfer(inner, name, offset, cat("1, ", columns)), '\n', indent, '}');
  };
  if (!route.pitch || (route.pitch == Sym(0) && tile.rows.capacity > 1)) {
    statement.text = row_by_row("");
  } else if (tile.rows.capacity == 1 || provably_le(tile.columns.extent, *route.pitch) ||
             runs_lie_apart(context_.program[place.tensor], place.index, 1, 0)) {
    statement.text = at_once("");
  } else {
    statement.text = cat("if (is_legal_pitch(", out_.text_of(*route.pitch), ", ", columns, ")) {\n", at_once("  "));
    statement.text += cat("\n} else {\n", row_by_row("  "), "\n}");
  }
  touch(statement, place.tensor, stores);
  out_.add(std::move(statement));
}

/// For a tile whose columns are contiguous in memory, as those of a single row always are.
void Transfers::move_transposed(const Place& place, const Sym& first, const Sym& step, const Tile& tile, bool stores) {
  const Tile codes = tile.as(code_type(tile.dtype) == DType::U16 ? DType::I16 : code_type(tile.dtype));
  const Tile transposed = out_.new_tile(tile.dtype, tile.columns, tile.rows);
  if (stores) out_.transpose(transposed.as(codes.dtype), codes);
  move_runs({place.tensor, first + Sym::axis(0) * step + Sym::axis(1)}, {kFull, 1, 1, step}, transposed, stores);
  if (!stores) out_.transpose(codes, transposed.as(codes.dtype));
}

void Transfers::load_every_nth(const Place& place, Route route, const Tile& tile) {
  const std::int64_t period = route.step->offset();
  // The last run stops at its last element, since the tensor may end there.
  Tile all = out_.new_tile(tile.dtype, tile.rows, {(tile.columns.extent - 1) * period + 1, tile.pitch() * period});
  const Place dense{place.tensor, at_start(place.offset, route.along), {}, place.indirect};
  route.step = 1;
  move_runs(dense, route, all, false);
  out_.gather_pattern(period == 2 ? "P0101" : "P0001", tile, all);
}

/// Through a transfer for each element, from a block of its own. The scalar unit's own stores would write back whole
/// cache lines.
void Transfers::scatter(const Place& place, const Value& value) {
  constexpr std::int64_t kBatch = 64;
  out_.remark("these elements are stored one at a time, since they lie in no runs");
  const DType code = code_type(value.held);
  const int along = value.span == kByRow ? 0 : 1;
  const auto store_batch = [&](const Sym& start, const TileDim& batch) {
    const Tile singles = out_.new_tile(value.held, batch, {});
    const std::string header = cat("for (i64 at = 0, a", along, " = ", out_.text_of(start), "; at < ",
                                   out_.text_of(batch.extent), "; ++at, ++a", along, ')');
    Statement copy;
    copy.text =
        cat(header, "\n  ", out_.use(copy, singles.as(code), Pipe::S, true), ".SetValue(at * ", singles.pitch(), ", ");
    copy.text +=
        cat(out_.use(copy, math_.tile(value).as(code), Pipe::S, false), ".GetValue(", math_.position(value), "));");
    out_.add(std::move(copy));
    Statement send;
    const std::string single = out_.use(send, singles.row(0), Pipe::MTE3, false, true);
    const std::string stores = out_.names().fresh("stores");
    const std::string offset = offset_text(send, place, place.offset);
    send.text = cat("OrderedStores ", stores, ";\n", header, " {\n  TASSIGN(", single, ", @", single.substr(1),
                    " + at * ", kBlockBytes, ");\n  auto single = by_rows(", out_.names()(place.tensor), " + ", stores,
                    ".admit(", offset, ", 1), 1, 1);\n  TSTORE(single, ", single, ");\n}");
    touch(send, place.tensor, true);
    out_.add(std::move(send));
  };
  const auto store_line = [&] {
    const TileDim columns = math_.tile(value).columns;
    out_.for_each_chunk(columns.extent, std::min(kBatch, columns.capacity), "batch", false, store_batch);
  };
  value.span == kFull ? out_.loop(Sym::axis(0), math_.shape().rows.extent, false, store_line) : store_line();
}

}  // namespace tw::ascend
