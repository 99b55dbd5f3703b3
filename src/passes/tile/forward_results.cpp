#include "passes/tile/forward_results.h"

#include <algorithm>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/dependence.h"
#include "passes/common/editing.h"
#include "passes/common/remove_dead_code.h"

namespace tw {
namespace {

/// The load of a block that only moves elements, rounding them as a store would anyway.
const Op* copied_load(const Program& program, const Op& block) {
  const Region& body = block.regions[0];
  const Op& store = body.back();
  if (body[0].code != OpCode::Load || !is_plain_store(store) || body.size() > 3) return nullptr;
  if (body.size() == 2) return body.data();
  const DType stored = program[store.target].dtype;
  const auto* conversion = std::get_if<Conversion>(&body[1].attributes);
  const bool rounds_alike = conversion != nullptr && conversion->rounding == Rounding::Default &&
                            !conversion->saturate && program[body[0].result].dtype == DType::F32 &&
                            program[body[1].result].dtype == stored && (stored == DType::F16 || stored == DType::BF16);
  return rounds_alike ? body.data() : nullptr;
}

/// The producer, writing what the copy stores; or nothing, if the copy reads other than a leading corner of its result.
std::optional<Op> redirected(const Program& program, Op producer, const Op& copy) {
  const Index& read = copy.regions[0][0].as<Access>().index;
  Op& sink = producer.regions[0].back();
  const Shape& copied = copy.as<Domain>().extents;
  Domain& domain = producer.as<Domain>();
  std::vector<std::optional<Sym>> point(copied.size());
  for (std::size_t dim = 0; dim < read.size(); ++dim) {
    const Sym& written = sink.as<Access>().index[dim];
    if (read[dim] != 0 && (!read[dim].is_axis() || point[read[dim].id()])) return std::nullopt;
    if (!written.is_axis()) {
      if (read[dim] != 0) return std::nullopt;
      continue;
    }
    domain.extents[written.id()] = read[dim] == 0 ? Sym(1) : copied[read[dim].id()];
    if (read[dim] != 0) point[read[dim].id()] = written;
  }
  Index at;
  for (const std::optional<Sym>& position : point) {
    if (!position) return std::nullopt;
    at.push_back(*position);
  }
  sink.target = sink_of(copy).target;
  sink.as<Access>().index = sink_of(copy).as<Access>().index;
  for (Sym& index : sink.as<Access>().index) index = substitute_axes(index, at);
  const bool strided = std::ranges::all_of(identity_index(domain.extents.size()), [&](const Sym& axis) {
    const std::optional<Sym> step = slope(address(program, sink), axis);
    return step && step->axes() == 0;
  });
  const std::vector<Footprint> touched = footprints(program, producer);
  if (!strided || conflict(program, std::span(touched).first(touched.size() - 1), std::span(touched).last(1)))
    return std::nullopt;
  return producer;
}

/// The producer, in place of a block that copies its result.
std::optional<Op> without_copy(const Program& program, const Op& producer, const Op& block) {
  const Op& sink = sink_of(producer);
  const Op* load = copied_load(program, block);
  const bool reduces =
      sink.code == OpCode::MatmulInto || sink.code == OpCode::ReduceInto || sink.code == OpCode::ScanInto;
  if (load == nullptr || !reduces || sink.target != load->inputs[0]) return std::nullopt;
  // A narrow integer result wraps as it is stored, so it needs its own dtype.
  const DType made = program[sink.target].dtype;
  const DType stored = program[sink_of(block).target].dtype;
  const bool stores_alike = made == stored || (made == DType::F32 && info(stored).bytes == 2);
  return stores_alike ? redirected(program, producer, block) : std::nullopt;
}

/// A matmul that adds to its destination, in place of a block that adds its result there.
std::optional<Op> without_addition(const Program& program, const Op& producer, const Op& block) {
  const Op& sink = sink_of(producer);
  const Region& body = block.regions[0];
  const auto loads = [](const Op& op) { return op.code == OpCode::Load && op.inputs.size() == 1; };
  if (sink.code != OpCode::MatmulInto || body.size() != 4 || !loads(body[0]) || !loads(body[1]) ||
      body[2].code != OpCode::Add || !is_plain_store(body[3])) {
    return std::nullopt;
  }
  const std::size_t addend = body[0].inputs[0] == sink.target ? 0 : 1;
  const std::vector<Footprint> touched = footprints(program, block);
  const DType dtype = program[sink.target].dtype;
  if (touched[addend].tensor != sink.target || !same_element_at_each_point(touched[1 - addend], touched[2]) ||
      program[body[3].target].dtype != dtype || compute_type(dtype) != dtype) {
    return std::nullopt;
  }
  Op copy = block;
  copy.regions[0] = {body[addend], body[3]};
  std::optional<Op> adding = redirected(program, producer, copy);
  if (adding) adding->regions[0].back().as<Access>().adds = 1;
  return adding;
}

/// Whether nothing but its reader and the block itself uses what the block makes.
bool has_one_reader(const Op& block, const std::vector<int>& uses) {
  const Op& sink = sink_of(block);
  return sink.target != TensorId::None && uses[number(sink.target)] == 2 && sink.as<Access>().adds == 0;
}

void forward_in(Program& program, Region& region, const std::vector<int>& uses) {
  Op* latest = nullptr;  // The last block, with nothing but scalar ops since.
  for (Op& op : region) {
    if (op.regions.empty()) continue;
    if (latest != nullptr && op.code == OpCode::Block && has_one_reader(*latest, uses)) {
      std::optional<Op> direct = without_copy(program, *latest, op);
      if (!direct) direct = without_addition(program, *latest, op);
      if (direct) {
        op = std::move(*direct);
        latest->regions.clear();
      }
    }
    latest = op.code == OpCode::Block ? &op : nullptr;
  }
  std::erase_if(region, [](const Op& op) { return op.code == OpCode::Block && op.regions.empty(); });
}

/// Whether the op copies to the whole of a result, which nothing else uses.
bool fills_result(const Program& program, const Op& op, const std::vector<int>& uses) {
  if (op.code != OpCode::Block || copied_load(program, op) == nullptr) return false;
  const TensorId result = sink_of(op).target;
  const auto parameter = std::ranges::find(program.parameters, result, &Parameter::tensor);
  Box whole;
  for (const Sym& size : program[result].shape) whole.push_back({0, size});
  return parameter != program.parameters.end() && parameter->kind == Parameter::Kind::Result &&
         uses[number(result)] == 1 && box_of(footprints(program, op).back()) == whole;
}

/// Nothing sees a result until the kernel returns, so it may be written early. A backward stores all of its own last.
void forward_to_results(Program& program) {
  const std::vector<int> uses = count_uses(program);
  const std::vector<int> private_uses = count_private_uses(program);
  Region out;
  for (Op& op : program.body) {
    const auto makes_source = [&](const Op& block) {
      return block.code == OpCode::Block && sink_of(block).target == op.regions[0][0].inputs[0] &&
             has_one_reader(block, private_uses);
    };
    const auto producer = fills_result(program, op, uses) ? std::ranges::find_if(out, makes_source) : out.end();
    std::optional<Op> direct = producer != out.end() ? without_copy(program, *producer, op) : std::nullopt;
    // Other extents may rely on a check that lies between.
    if (direct && direct->as<Domain>().extents == producer->as<Domain>().extents) {
      *producer = std::move(*direct);
    } else {
      out.push_back(std::move(op));
    }
  }
  program.body = std::move(out);
}

}  // namespace

void forward_results(Program& program) {
  const std::vector<int> uses = count_private_uses(program);
  for_each_region(program.body, [&](Region& region) { forward_in(program, region, uses); });
  forward_to_results(program);
  remove_dead_code(program);
}

}  // namespace tw
