#include "ir/verifier.h"

#include <algorithm>
#include <bit>
#include <unordered_set>
#include <utility>

#include "abi.h"
#include "ir/printer.h"
#include "ir/verify_schedule.h"
#include "ir/walk.h"
#include "support/text.h"

namespace tw {
namespace {

class Verifier {
 public:
  explicit Verifier(const Program& program)
      : program_(program), state_(program.tensors.size(), State::Undefined), is_memory_(program.tensors.size()) {}

  void run() {
    for (const Parameter& parameter : program_.parameters) {
      if (parameter.kind == Parameter::Kind::Integer) {
        symbols_.insert(parameter.symbol.id());
        continue;
      }
      define(parameter.tensor);
      is_memory_[number(parameter.tensor)] = true;
      const Tensor& tensor = program_[parameter.tensor];
      for (const std::vector<Sym>* values : {&tensor.shape, &tensor.strides}) {
        for (const Sym& value : *values) {
          if (value.is_symbol() && parameter.kind == Parameter::Kind::Tensor) symbols_.insert(value.id());
        }
      }
    }
    verify(program_.body);
  }

 private:
  enum class State : std::uint8_t { Undefined, Visible, OutOfScope };

  void require(bool holds, std::string_view rule) const {
    if (holds) return;
    throw Error(ErrorKind::Internal,
                cat("invalid ", program_.stage, " graph: ", op_ ? info(op_->code).name : "parameter", ": ", rule),
                op_ ? op_->where : nullptr);
  }

  void define(TensorId id) {
    require(number(id) < state_.size() && state_[number(id)] == State::Undefined, "a tensor is defined once");
    state_[number(id)] = State::Visible;
  }

  void verify(const Region& region) {
    for (const Op& op : region) verify(op);
    for (const Op& op : region) {
      for (const TensorId defined : defined_tensors(op)) state_[number(defined)] = State::OutOfScope;
      for (const Sym& symbol : defined_symbols(op)) symbols_.erase(symbol.id());
    }
  }

  void verify(const Op& op) {
    op_ = &op;
    verify_structure(op);
    verify_scope(op);
    verify_stage(op);
    try {
      verify_types(op);
      verify_control(op);
      verify_hints(op);
    } catch (const std::bad_variant_access&) {
      require(false, "its attributes are of its own kind");
    }
    if (op.result != TensorId::None) {
      define(op.result);
      is_memory_[number(op.result)] = op.code == OpCode::Declare;
    }
    for (const Sym& symbol : defined_symbols(op)) {
      require(symbol.is_symbol() && symbols_.insert(symbol.id()).second, "a symbol is defined once");
    }
    if (op.code == OpCode::Block) domain_ = &op.as<Domain>();
    for (const TensorId argument : op.arguments) define(argument);
    const Op* const outer = std::exchange(parent_, &op);
    for (const Region& inner : op.regions) verify(inner);
    parent_ = outer;
    op_ = &op;
    for (const TensorId argument : op.arguments) state_[number(argument)] = State::OutOfScope;
    for (const TensorId result : op.results) define(result);
    if (op.code == OpCode::Block) domain_ = nullptr;
    if (op.code == OpCode::For) symbols_.erase(op.as<Loop>().index.id());
  }

  void verify_control(const Op& op) const {
    const auto alike = [&](TensorId a, TensorId b) {
      return program_[a].dtype == program_[b].dtype && program_[a].shape.size() == program_[b].shape.size();
    };
    if (op.code == OpCode::Yield) {
      require(parent_ != nullptr && std::ranges::equal(op.inputs, parent_->results, alike),
              "it gives a value of the right type for each result of its parent");
    } else if (op.code == OpCode::Condition) {
      require(parent_ != nullptr && parent_->code == OpCode::For, "it is directly in a loop");
    } else if (op.code == OpCode::For) {
      const auto& loop = op.as<Loop>();
      require(std::ranges::equal(op.inputs, op.arguments, alike) && std::ranges::equal(op.inputs, op.results, alike),
              "it has an argument and a result of the type of each input");
      require(std::ranges::count(op.regions[0], OpCode::Condition, &Op::code) == (loop.conditional ? 1 : 0),
              "it has one condition if it is conditional, and otherwise none");
      require(!loop.may_be_shared() || (!loop.conditional && op.inputs.empty()), "its iterations run in order");
      require(!loop.parallel || loop.may_be_shared(), "it is parallel only if it is independent or inspected");
    }
    require(op.arguments.empty() || op.code == OpCode::For, "only loops have arguments");
    require(op.results.empty() || op.code == OpCode::For || op.code == OpCode::If, "only loops and branches yield");
    for (const Region& inner : op.regions) {
      const auto yield = std::ranges::find(inner, OpCode::Yield, &Op::code);
      require(inner.end() - yield == (op.results.empty() ? 0 : 1), "its regions end in a yield if it has results");
    }
  }

  void verify_hints(const Op& op) const {
    constexpr std::size_t kMatrixLengths = 6;
    if (const auto* domain = std::get_if<Domain>(&op.attributes)) {
      require(domain->forced_tile.empty() || domain->forced_tile.size() == domain->extents.size(),
              "its tile has a length for each axis");
    }
    if (!op.hints) return;
    const auto& [vector, matrix] = *op.hints;
    const auto is_positive = [](std::int64_t length) { return length > 0; };
    require(std::ranges::all_of(vector.lengths, is_positive) && std::ranges::all_of(matrix.lengths, is_positive),
            "its tile hints are positive");
    require(matrix.lengths.empty() || matrix.lengths.size() == kMatrixLengths, "its matrix hint has six lengths");
  }

  void verify_structure(const Op& op) const {
    const OpInfo& row = info(op.code);
    const auto inputs = std::ssize(op.inputs);
    require(row.min_inputs <= inputs && inputs <= row.max_inputs, "it has the right number of inputs");
    const bool makes = row.group <= OpGroup::Whole || op.code == OpCode::Load;
    const bool writes = !makes && (row.group == OpGroup::Memory || row.group == OpGroup::Reduction);
    require(makes == (op.result != TensorId::None), "it has a result only if it makes a tensor");
    require(writes == (op.target != TensorId::None), "it has a target only if it writes");
    const std::size_t regions = op.code == OpCode::If ? 2 : 1;
    require(op.regions.size() == (row.group == OpGroup::Structure ? regions : 0), "it has the right number of regions");
  }

  void verify_scope(const Op& op) const {
    const auto visible = [&](TensorId id) {
      return number(id) < state_.size() && state_[number(id)] == State::Visible;
    };
    require(std::ranges::all_of(op.inputs, visible), "its inputs are in scope");
    require(op.target == TensorId::None || visible(op.target), "its target is in scope");
    std::size_t axes = 0;
    if (domain_ != nullptr) {
      axes = domain_->extents.size();
    } else if (op.code == OpCode::Store || op.code == OpCode::Insert) {
      axes = program_[op.inputs[0]].shape.size();
    } else if (op.result != TensorId::None) {
      axes = program_[op.result].shape.size();
    }
    const auto in_scope = [&](const Sym& value) {
      require(value.axes() >> axes == 0, "its expressions name only axes that exist");
      for_each_symbol(value, [&](const Sym& symbol) {
        if (!symbol.is_axis() && !symbols_.contains(symbol.id())) require(false, cat(symbol, " is in scope"));
      });
    };
    for_each_expression(op, in_scope);
    for (const TensorId defined : defined_tensors(op)) {
      require(number(defined) < state_.size(), "what it defines exists");
      std::ranges::for_each(program_[defined].shape, in_scope);
    }
  }

  void verify_stage(const Op& op) const {
    const OpGroup group = info(op.code).group;
    const bool element_level = group == OpGroup::Elementwise || group == OpGroup::Memory ||
                               group == OpGroup::Reduction || op.code == OpCode::Constant ||
                               op.code == OpCode::IndexValue || op.code == OpCode::CheckEach;
    require(domain_ == nullptr || element_level, "only operations on elements are in blocks");
    require(domain_ != nullptr || group != OpGroup::Reduction, "reductions into memory are in blocks");
    const bool carries = op.code == OpCode::Empty || op.code == OpCode::Insert || !op.results.empty();
    require(!carries || program_.stage == Stage::Tensor, "only the tensor graph carries values");
    if (program_.stage == Stage::Recorded) {
      require(op.code != OpCode::Load && op.code != OpCode::Block, "it is not recorded");
      require(op.code != OpCode::Assign || !is_parameter(op.target), "parameters are written by stores");
      return;
    }
    require(op.code != OpCode::Assign && op.code != OpCode::ValidShape && op.code != OpCode::Observe, "it is resolved");
    require(op.target == TensorId::None || is_memory_[number(op.target)], "only memory is written");
    for (std::size_t position = 0; position < op.inputs.size(); ++position) {
      const bool memory = is_memory_[number(op.inputs[position])];
      if (op.code == OpCode::ReadScalar) {
        require(memory || program_.stage == Stage::Tensor, "it reads memory");
      } else {
        require(memory == (op.code == OpCode::Load && position == 0), "memory is read by loads alone");
      }
    }
    if (program_.stage >= Stage::Tile) {
      require(domain_ != nullptr || (!element_level && group != OpGroup::Whole), "tensor work is in blocks");
    }
  }

  [[nodiscard]] bool is_parameter(TensorId id) const {
    return std::ranges::find(program_.parameters, id, &Parameter::tensor) != program_.parameters.end();
  }

  void verify_types(const Op& op) const {
    const auto input = [&](std::size_t position) -> const Tensor& { return program_[op.inputs[position]]; };
    for (const TensorId id : op.inputs) require(accepts(op.code, program_[id].dtype), "it accepts its inputs' dtypes");
    if (op.result != TensorId::None) {
      require(domain_ == nullptr || program_[op.result].shape.empty(), "results in blocks are single elements");
      require(std::ssize(program_[op.result].shape) < Sym::kMaxAxes, "its rank is within the limit");
    }
    if (op.code == OpCode::PackedMatmul || op.code == OpCode::PackedMatmulInto) {
      verify_packed_matmul(op);
      return;
    }
    switch (info(op.code).group) {
      case OpGroup::Elementwise: verify_elementwise(op); break;
      case OpGroup::Whole:
        op.code == OpCode::Gather || op.code == OpCode::Insert ? verify_access(op) : verify_whole(op);
        break;
      case OpGroup::Memory:
      case OpGroup::Reduction: verify_access(op); break;
      default: break;
    }
    if (op.code == OpCode::Let || op.code == OpCode::ReadScalar) {
      require(op.as<Binding>().symbols.size() == 1, "it defines one symbol");
      require(op.as<Binding>().values.size() == (op.code == OpCode::Let ? 1 : input(0).shape.size()),
              "it has one value, or indexes every dim");
    } else if (op.code == OpCode::ValidShape) {
      require(op.as<Binding>().symbols.size() == input(0).shape.size(), "it has a symbol for every dim");
    } else if (op.code == OpCode::Check || op.code == OpCode::CheckEach) {
      const auto& assertion = op.as<Assertion>();
      require(assertion.message < std::ssize(program_.messages), "its message exists");
      require(std::ssize(assertion.values) + (op.inputs.size() == 2 ? 1 : 0) <= tl::kFaultValues,
              "its values fit a fault");
      require(op.inputs.empty() || input(0).dtype == DType::Bool, "its condition is Bool");
    }
  }

  void verify_elementwise(const Op& op) const {
    const Tensor& result = program_[op.result];
    const DType operands = compute_type(program_[op.inputs.back()].dtype);
    for (std::size_t position = 0; position < op.inputs.size(); ++position) {
      const Tensor& input = program_[op.inputs[position]];
      const DType wanted = op.code == OpCode::Select && position == 0 ? DType::Bool : operands;
      require(compute_type(input.dtype) == wanted, "its inputs share a compute type");
      require(input.shape.size() == result.shape.size(), "its inputs have its rank");
    }
    if (op.code == OpCode::Bitcast) {
      require(info(result.dtype).bytes == info(program_[op.inputs[0]].dtype).bytes, "it keeps the element size");
    } else if (op.code == OpCode::Cast) {
      require(std::holds_alternative<Conversion>(op.attributes), "it says how to round");
    } else {
      require(compute_type(result.dtype) == (info(op.code).compares ? DType::Bool : operands),
              "its result has the right dtype");
      const bool moves = op.code == OpCode::Copy || op.code == OpCode::Select;
      require(moves || !is_float(result.dtype) || result.dtype == operands, "float arithmetic is not narrow");
    }
  }

  void verify_whole(const Op& op) const {
    const Tensor& result = program_[op.result];
    const Tensor& input = program_[op.inputs[0]];
    const auto rank = std::ssize(result.shape);
    if (op.code == OpCode::Remap) {
      require(op.as<Mapping>().index.size() == input.shape.size(), "it indexes every dim");
      require(op.as<Mapping>().valid.size() == result.shape.size(), "it has a valid extent for every dim");
    } else {
      for (const TensorId id : op.inputs) require(std::ssize(program_[id].shape) == rank, "its inputs have its rank");
    }
    if (op.code == OpCode::Sort) {
      require(0 <= op.as<Along>().axis && op.as<Along>().axis < rank, "its axis exists");
    } else if (op.code == OpCode::Reduce || op.code == OpCode::Scan) {
      const std::vector<int>& axes = op.as<Reduction>().axes;
      require(std::ranges::all_of(axes, [&](int axis) { return 0 <= axis && axis < rank; }), "its axes exist");
      require(op.code == OpCode::Reduce || axes.size() == 1, "it has one axis");
    } else if (op.code == OpCode::Matmul) {
      require(rank >= 2 && compute_type(program_[op.inputs[1]].dtype) == compute_type(input.dtype),
              "its inputs are matrices of one compute type");
    }
    const DType wanted = op.code == OpCode::Sort ? DType::I32 : compute_type(input.dtype);
    require(compute_type(result.dtype) == wanted, "its result has the right dtype");
  }

  void verify_packed_matmul(const Op& op) const {
    const bool is_whole = op.code == OpCode::PackedMatmul;
    const Packing* packing = is_whole ? &op.as<Packing>() : op.as<Access>().packing.get();
    require(packing != nullptr && packing->is_valid(), "its packing is valid");
    const auto is = [&](TensorId id, DType dtype, std::size_t rank) {
      return program_[id].dtype == dtype && program_[id].shape.size() == (is_whole ? rank : 0);
    };
    const bool has_codes = is(op.inputs[0], DType::I8, 2) && op.inputs.size() > 2 && is(op.inputs[2], DType::F32, 2);
    require((has_codes || is(op.inputs[0], DType::F32, 2)) && is(op.inputs[1], DType::I32, 3),
            "it multiplies floats, or codes and their scales, by words");
    require(is_whole ? is(op.result, DType::F32, 2) : program_[op.target].dtype == DType::F32, "its result is F32");
    require(
        is_whole || (domain_->extents.size() >= 5 && domain_->reduction_axes == 3U << (domain_->extents.size() - 3)),
        "its block reduces along blocks and within them");
  }

  void verify_access(const Op& op) const {
    const bool loads = op.code == OpCode::Load || op.code == OpCode::Gather;
    const bool inserts = op.code == OpCode::Insert;
    const Tensor& memory = program_[loads ? op.inputs[0] : inserts ? op.inputs.back() : op.target];
    require(!inserts ||
                (program_[op.result].dtype == memory.dtype && program_[op.result].shape.size() == memory.shape.size()),
            "its result is like its destination");
    const Tensor& value = program_[loads ? op.result : op.inputs[0]];
    require(compute_type(memory.dtype) == (op.code == OpCode::SortInto ? DType::I32 : compute_type(value.dtype)),
            "the value and the memory share a compute type");
    if (op.code == OpCode::Assign) {
      require(memory.shape.size() == value.shape.size(), "the value has the target's rank");
      return;
    }
    const auto& access = op.as<Access>();
    require(access.index.size() == memory.shape.size(), "it indexes every dim");
    if (info(op.code).group == OpGroup::Reduction) {
      require(op.code == OpCode::ReduceInto || std::popcount(domain_->reduction_axes) == 1,
              "its block has one reduction axis");
      return;
    }
    require(access.indirect_dims.size() + (inserts ? 2 : 1) == op.inputs.size(),
            "it has an index for each indirect dim");
    for (const int dim : access.indirect_dims) {
      require(0 <= dim && dim < std::ssize(memory.shape) && std::ranges::count(access.indirect_dims, dim) == 1,
              "its indirect dims exist, and are distinct");
    }
    for (const TensorId index : op.indirect_inputs()) {
      require(is_integer(program_[index].dtype) && program_[index].shape.size() == value.shape.size(),
              "its indices are integers of the value's rank");
    }
  }

  const Program& program_;
  std::vector<State> state_;
  std::vector<bool> is_memory_;
  std::unordered_set<SymbolId> symbols_;
  const Op* op_ = nullptr;
  const Op* parent_ = nullptr;
  const Domain* domain_ = nullptr;
};

}  // namespace

void verify(const Program& program) {
  Verifier(program).run();
  verify_schedule(program);
}

}  // namespace tw
