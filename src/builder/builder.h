#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "builder/variable.h"
#include "ir/program.h"

namespace tw {

struct BuilderState;

/// Records a program, op by op. It knows scopes and control flow; the language's operations are functions over it.
class Builder {
 public:
  explicit Builder(std::string name);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  /// The line that the ops and errors from now on belong to, and the tile shapes in force there.
  void at(Location where, std::shared_ptr<const TileHints> hints = nullptr);
  [[noreturn]] void fail(ErrorKind kind, const std::string& message) const;

  [[nodiscard]] const Location& where() const;

  /// Its body is empty: `finish` puts it together.
  [[nodiscard]] const Program& program() const;

  /// Makes the handle usable here, which takes work if it was made in a loop or branch that has ended.
  Variable resolve(Value value);
  /// The same for the symbols of an expression. It also names an expression that has grown large.
  Sym resolve(const Sym& value);
  /// What the handle stands for, without using it: its `tensor` may be out of scope.
  [[nodiscard]] const Variable& describe(Value value) const;
  /// False for a handle from another builder.
  [[nodiscard]] bool has(Value value) const;
  /// A new handle. No two handles share an IR tensor.
  Value add(Variable variable);

  /// Appends an op with no result.
  void emit(Op op);
  /// Appends an op and makes its result.
  TensorId emit(Op op, DType dtype, Shape shape);

  /// The tensor's valid extents at this point: its shape for a parameter, and otherwise new symbols.
  Shape valid_shape(TensorId tensor);
  /// The symbol of an element that has just been read, with nothing written since.
  [[nodiscard]] std::optional<Sym> recently_read(TensorId tensor, const std::vector<Sym>& index) const;
  [[nodiscard]] bool is_parameter(TensorId tensor) const;
  /// Whether the expression depends on an element read from a tensor.
  [[nodiscard]] bool from_data(const Sym& value) const;

  /// A position in `Program::messages`, for this line.
  int add_message(ErrorKind kind, std::string text, std::size_t fields = 0);
  /// A run-time check, or none if the condition is known to hold. Each `{}` in the text takes one value.
  void check(const Sym& condition, ErrorKind kind, std::string text, std::vector<Sym> values = {});
  /// Notes that two dims were taken to be equal where a size of 1 would have broadcast. A launch in which one of them
  /// is a dynamic dim of size 1, and the other is not, records the kernel again with that dim static.
  void assume_no_broadcast(const Sym& a, const Sym& b);

  /// Marks a tensor that was only declared: reading it is an error if nothing ever writes it.
  void expect_write(Value value);
  /// Marks a slice or view: writing it is an error if nothing reads it afterwards.
  void expect_read(Value value);

  /// Names the tensor after a variable of the user's. Of several names it keeps the first of the lowest rank.
  void name(Value value, std::string_view name, int rank);

  /// For the files of this folder.
  [[nodiscard]] BuilderState& state() const { return *state_; }

 private:
  std::unique_ptr<BuilderState> state_;
};

}  // namespace tw
