#include "targets/ascend/lowering/assembler.h"

#include <algorithm>
#include <utility>

#include "targets/common/statements.h"

namespace tw::ascend {
namespace {

struct KindInfo {
  std::string_view alias;  ///< In tilelib's device.h.
  Memory memory;
};

const KindInfo& describe(Tile::Kind kind) {
  static constexpr auto kKinds = std::to_array<KindInfo>({{"Vec", Memory::Vec},
                                                          {"Column", Memory::Vec},
                                                          {"MatNz", Memory::Mat},
                                                          {"MatZn", Memory::Mat},
                                                          {"Left", Memory::Left},
                                                          {"Right", Memory::Right},
                                                          {"Acc", Memory::Acc}});
  return kKinds[static_cast<std::size_t>(kind)];
}

/// Whether an instruction reads each element of a source like its result only to write that element.
bool works_in_place(std::string_view name) {
  constexpr auto kOperations =
      std::to_array<std::string_view>({"ADD", "SUB", "MUL", "DIV", "MAX", "MIN", "AND", "OR", "EXP", "LOG", "SQRT"});
  name = name.substr(1, name.find('<') - 1);
  for (const std::string_view prefix : {"ROWEXPAND", "COLEXPAND"})
    name.remove_prefix(name.starts_with(prefix) ? prefix.size() : 0);
  name.remove_suffix(name.ends_with('S') ? 1 : 0);
  return std::ranges::count(kOperations, name) > 0;
}

}  // namespace

Tile Tile::as(DType other) const {
  Tile view = *this;
  view.dtype = other;
  return view;
}

Tile Tile::as_column() const {
  Tile view = *this;
  view.kind = Kind::Column;
  return view;
}

Tile Tile::row(const Sym& number) const {
  Tile view = *this;
  view.rows = {};
  view.offset = offset + number * pitch() * info(dtype).bytes;
  return view;
}

Tile Tile::reshaped(TileDim new_rows, TileDim new_columns) const {
  Tile view = *this;
  view.rows = std::move(new_rows);
  view.columns = std::move(new_columns);
  return view;
}

void Assembler::remark(const std::string& text) {
  const auto same = [&](const Remark& made) { return made.where == where_ && made.text == text; };
  if (std::ranges::none_of(remarks_, same)) remarks_.push_back({where_, text});
}

void Assembler::refuse(const std::string& feature) const {
  throw Error(ErrorKind::Unsupported, cat(chip_.name, " has no ", feature), where_);
}

std::string Assembler::text_of(const Sym& value) {
  const auto found = short_names_.find(value);
  return found != short_names_.end() ? found->second : names_(value);
}

void Assembler::shorten(const Sym& value, std::string_view hint) {
  if (value.constant() || value.is_symbol() || short_names_.contains(value)) return;
  const std::string name = names_.fresh(hint);
  add(cat("const i64 ", name, " = ", names_(value), ';'), name);
  short_names_[value] = name;
}

Tile Assembler::new_tile(DType dtype, TileDim rows, TileDim columns, Tile::Kind kind, std::int64_t copies) {
  Tile tile{kind, dtype, std::move(rows), std::move(columns), static_cast<int>(code_.buffers.size())};
  code_.buffers.push_back({names_.fresh("buffer"), describe(kind).memory, tile.bytes() * copies, block_});
  return tile;
}

std::string Assembler::use(Statement& statement, const Tile& tile, Pipe pipe, bool writes, bool moves) {
  const bool is_column = tile.kind == Tile::Kind::Column;
  statement.tiles.push_back({
      .buffer = tile.buffer,
      .type = cat(tile.is_whole ? "Whole" : "", describe(tile.kind).alias, '<', element_type(tile.dtype, chip_), ", ",
                  is_column ? "" : cat(tile.rows.capacity, ", "), tile.pitch(), '>'),
      .extents =
          tile.is_whole ? "" : cat(is_column ? "" : cat(text_of(tile.rows.extent), ", "), text_of(tile.columns.extent)),
      .offset = tile.offset == 0 ? "" : text_of(tile.offset),
      .moves = moves,
  });
  statement.touches.push_back({.pipe = pipe, .writes = writes, .buffer = tile.buffer});
  if (writes && statement.defines.empty()) statement.defines = code_.buffers[tile.buffer].name;
  return cat('$', statement.tiles.size() - 1);
}

void Assembler::call(Pipe pipe, std::string_view name, const Tile& result, const std::vector<Tile>& sources,
                     const std::string& rest, const std::optional<Tile>& scratch) {
  Statement statement{.works_in_place = works_in_place(name)};
  std::vector operands{use(statement, result, pipe, true)};
  for (const Tile& source : sources) operands.push_back(use(statement, source, pipe, false));
  if (scratch) operands.push_back(use(statement, *scratch, pipe, true));
  if (!rest.empty()) operands.push_back(rest);
  statement.text = cat(name, '(', join(operands), ");");
  add(std::move(statement));
}

void Assembler::transpose(const Tile& result, const Tile& source) {
  const TileDim height{1, round_up(source.rows.capacity, 32)};
  call(Pipe::V, "TTRANS", result, {source}, "", new_tile(source.dtype, {1, source.columns.capacity}, height));
}

void Assembler::gather_pattern(std::string_view pattern, const Tile& result, const Tile& source) {
  const auto filled = [](const Tile& tile) { return tile.reshaped(tile.rows, {tile.pitch(), tile.pitch()}); };
  call(Pipe::V, cat("TGATHER<decltype($0), decltype($1), MaskPattern::", pattern, '>'), filled(result),
       {filled(source)});
}

void Assembler::add(Statement statement) {
  if (!statement.where) statement.where = where_;
  out_->push_back(std::move(statement));
}

std::string Assembler::define(DType dtype, const std::string& value, Statement statement) {
  std::string name = names_.fresh("scalar");
  statement.defines = name;
  statement.text = cat("const ", scalar_type(compute_type(dtype)), ' ', name, " = ", value, ';');
  add(std::move(statement));
  return name;
}

void Assembler::fill(Statements& statements, const Body& body) {
  Statements* const outer = std::exchange(out_, &statements);
  const std::map<Sym, std::string> outer_names = short_names_;
  body();
  short_names_ = outer_names;
  out_ = outer;
}

void Assembler::nest(Statement statement, const Body& body, const Body& otherwise) {
  statement.where = where_;
  fill(statement.body, body);
  if (otherwise) fill(statement.otherwise, otherwise);
  add(std::move(statement));
}

void Assembler::branch(const std::string& condition, const Body& body, const Body& otherwise) {
  nest({.kind = Statement::Kind::Branch, .text = cat("if (", condition, ')')}, body, otherwise);
}

void Assembler::loop(const Sym& index, const Sym& trips, bool is_independent, const Body& body) {
  nest({.kind = Statement::Kind::Loop,
        .text = loop_header(index, trips, names_),
        .repeats = !provably_le(trips, 1),
        .always_runs = provably_le(1, trips),
        .is_independent = is_independent},
       body);
}

void Assembler::for_each_chunk(const Sym& extent, std::int64_t length, std::string_view hint, bool is_independent,
                               const std::function<void(const Sym&, const TileDim&)>& body) {
  if (provably_le(extent, length)) {
    shorten(extent, hint);
    body(0, {extent, length});
    return;
  }
  const Sym trips = ceil_div(extent, length);
  const Sym index = Sym::symbol("chunk", 0, trips - 1);
  nest({.kind = Statement::Kind::Loop,
        .text = loop_header(index, trips, names_),
        .always_runs = true,
        .is_independent = is_independent},
       [&] {
         const Sym chunk = clamp(extent - index * length, 1, length);
         shorten(chunk, hint);
         body(index * length, {chunk, length});
       });
}

}  // namespace tw::ascend
