#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/attributes.h"
#include "ir/dtype.h"
#include "ir/op_table.h"
#include "ir/sym.h"
#include "support/error.h"

namespace tw {

struct Tensor {
  DType dtype = DType::F32;
  Shape shape;       ///< Never negative, and fixed for the tensor's life.
  std::string name;  ///< The user's, if any: arbitrary text.
  /// Of a parameter, in elements, from `bind_layouts`; each is a constant, its own symbol, or follows from the shape.
  /// Empty means row-major.
  std::vector<Sym> strides;
  /// Parameters that share a non-zero class may overlap in any way.
  int alias_class = 0;
};

struct Op;
/// Ops that run in order. What they define is visible to the rest of the region, nested regions included.
using Region = std::vector<Op>;

struct Op {
  OpCode code = OpCode::Copy;
  std::vector<TensorId> inputs;
  TensorId result = TensorId::None;
  TensorId target = TensorId::None;  ///< The tensor it writes: a parameter, or the result of any earlier op.
  Attributes attributes;
  std::vector<Region> regions;
  Location where;
  std::shared_ptr<const TileHints> hints;  ///< Null if there are none.
  /// In the tensor graph, the values that a loop's body starts with: its inputs at first, and then what it yielded.
  std::vector<TensorId> arguments;
  /// In the tensor graph, what a loop or a branch yielded last. A loop with no trips gives its inputs.
  std::vector<TensorId> results;

  /// Of an op with an `Access`: one for each indirect dim.
  [[nodiscard]] std::span<const TensorId> indirect_inputs() const {
    return std::span(inputs).subspan(1, as<Access>().indirect_dims.size());
  }

  template <class Kind>
  [[nodiscard]] const Kind& as() const {
    return std::get<Kind>(attributes);
  }
  template <class Kind>
  Kind& as() {
    return std::get<Kind>(attributes);
  }
};

/// One `tl::Argument` of a launch.
struct Parameter {
  enum class Kind : std::uint8_t {
    Tensor,   ///< Wholly valid. Each dim is a constant or a symbol of its own. A run-time float is an F64 of rank 0.
    Integer,  ///< `symbol` is the 64-bit integer that `data` points to.
    Result,   ///< A tensor that the launch allocates, row-major and unfilled. Its dims follow from other parameters.
  };
  Kind kind = Kind::Tensor;
  TensorId tensor = TensorId::None;
  Sym symbol;
};

/// What a failed check says.
struct Message {
  ErrorKind kind = ErrorKind::Check;
  std::string text;  ///< Each of the first `fields` `{}` takes a value. Any others are the user's own text.
  Location where;
  std::size_t fields = 0;
};

/// Why a pass did something that the user may not expect, or left something undone.
struct Remark {
  Location where;
  std::string text;
};

/// The four graphs, after the form that front ends record. Each is a subset of one IR.
enum class Stage : std::uint8_t {
  Recorded,  ///< Valid extents are implicit, and any tensor may be written.
  Tensor,    ///< Every value's shape is its valid extents, and loops and branches take and yield values.
  Tile,      ///< All tensor work is in blocks, inside loops over tiles.
  Block,     ///< Blocks over one domain are fused.
  Execute,   ///< Loops are scheduled and local tensors placed.
};

struct Program {
  std::string name;
  Stage stage = Stage::Recorded;
  std::vector<Parameter> parameters;  ///< Results come last.
  std::vector<Tensor> tensors;
  std::vector<Message> messages;
  std::vector<Remark> remarks;
  Region body;

  /// Invalidates references to other tensors.
  TensorId add(Tensor tensor) {
    tensors.push_back(std::move(tensor));
    return static_cast<TensorId>(tensors.size() - 1);
  }
  const Tensor& operator[](TensorId id) const { return tensors[static_cast<std::size_t>(id)]; }
  Tensor& operator[](TensorId id) { return tensors[static_cast<std::size_t>(id)]; }
};

/// The exception for a failed check.
Error failure(const Message& message, std::span<const std::int64_t> values);

/// For tables with an entry for each tensor.
inline std::size_t number(TensorId id) { return static_cast<std::size_t>(id); }

/// In elements.
std::vector<Sym> strides_of(const Tensor& tensor);

/// Whether a PackedMatmul still has its last input.
bool has_decomposition(const Program& program, const Op& op);

/// A constant bound on the tensor's size, if it has one.
std::optional<std::int64_t> most_bytes(const Tensor& tensor);

}  // namespace tw
