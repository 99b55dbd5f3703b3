#pragma once

#include <map>

#include "ir/names.h"
#include "support/text.h"
#include "targets/ascend/code/code.h"

namespace tw::ascend {

/// One dim of a tile.
struct TileDim {
  Sym extent = 1;  ///< From 1 to `capacity`, wherever an instruction uses the tile.
  std::int64_t capacity = 1;
};

struct Tile {
  enum class Kind : std::uint8_t { Vec, Column, MatNz, MatZn, Left, Right, Acc };

  Kind kind = Kind::Vec;
  DType dtype = DType::F32;
  TileDim rows, columns;
  int buffer = -1;
  Sym offset = 0;         ///< In bytes.
  bool is_whole = false;  ///< Its type says that it is wholly valid.

  /// In elements. A row takes whole blocks.
  [[nodiscard]] std::int64_t pitch() const { return round_up(columns.capacity, kBlockBytes / info(dtype).bytes); }
  [[nodiscard]] std::int64_t bytes() const { return rows.capacity * pitch() * info(dtype).bytes; }

  /// The same memory as elements of another dtype of that size.
  [[nodiscard]] Tile as(DType other) const;
  /// A tile of one row, as the column that row-wise instructions take.
  [[nodiscard]] Tile as_column() const;
  [[nodiscard]] Tile row(const Sym& number) const;
  /// The same memory in rows of another length.
  [[nodiscard]] Tile reshaped(TileDim new_rows, TileDim new_columns) const;
};

/// Appends statements to the code of one kind of core.
class Assembler {
 public:
  using Body = std::function<void()>;

  Assembler(const Chip& chip, Names& names, CoreCode& code, std::vector<Remark>& remarks)
      : chip_(chip), names_(names), code_(code), out_(&code.statements), remarks_(remarks) {}

  [[nodiscard]] const Chip& chip() const { return chip_; }
  Names& names() { return names_; }

  /// Says whose the next statements and buffers are.
  void locate(const Location& where) { where_ = where ? where : where_; }
  void enter_block(const Op& block) { block_ = &block; }
  void remark(const std::string& text);
  [[noreturn]] void refuse(const std::string& feature) const;

  /// As C++.
  std::string text_of(const Sym& value);
  /// Gives a long expression a variable, which `text_of` uses for the rest of the scope.
  void shorten(const Sym& value, std::string_view hint);

  /// In a new buffer, with room for `copies` of it.
  Tile new_tile(DType dtype, TileDim rows, TileDim columns, Tile::Kind kind = Tile::Kind::Vec, std::int64_t copies = 1);

  /// Lets a statement read or write a tile, and returns the text that stands for it. The first that it writes is what
  /// it defines.
  std::string use(Statement& statement, const Tile& tile, Pipe pipe, bool writes, bool moves = false);

  /// `name(result, sources..., [scratch], [rest])`.
  void call(Pipe pipe, std::string_view name, const Tile& result, const std::vector<Tile>& sources,
            const std::string& rest = "", const std::optional<Tile>& scratch = {});

  void transpose(const Tile& result, const Tile& source);
  /// TGATHER writes its results back to back, so this fills the rows of both tiles, whose pitches must be in
  /// proportion.
  void gather_pattern(std::string_view pattern, const Tile& result, const Tile& source);

  void add(Statement statement);
  void add(std::string text, std::string defines = "") {
    add({.text = std::move(text), .defines = std::move(defines)});
  }
  /// Defines a constant, and returns its name.
  std::string define(DType dtype, const std::string& value, Statement statement = {});

  /// Fills the body of a loop or a branch, and adds it.
  void nest(Statement statement, const Body& body, const Body& otherwise = nullptr);
  void branch(const std::string& condition, const Body& body, const Body& otherwise = nullptr);
  void loop(const Sym& index, const Sym& trips, bool is_independent, const Body& body);
  /// Runs `body(start, side)` for each chunk of an extent that is at least 1, with no loop if there is only one.
  void for_each_chunk(const Sym& extent, std::int64_t length, std::string_view hint, bool is_independent,
                      const std::function<void(const Sym&, const TileDim&)>& body);

 private:
  void fill(Statements& statements, const Body& body);

  const Chip& chip_;
  Names& names_;
  CoreCode& code_;
  Statements* out_;
  std::vector<Remark>& remarks_;
  std::map<Sym, std::string> short_names_;
  Location where_;
  const Op* block_ = nullptr;
};

}  // namespace tw::ascend
