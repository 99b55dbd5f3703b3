#include "driver/kernel.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <memory>
#include <memory_resource>
#include <set>
#include <string_view>

#include "driver/lower.h"
#include "driver/toolkit/profile.h"
#include "interpreter/interpreter.h"
#include "ir/verifier.h"
#include "passes/analysis/workload.h"
#include "runtime/run.h"
#include "runtime/threads.h"
#include "support/text.h"
#include "targets/cpu/emit.h"

namespace tw {
namespace {

std::string dims_text(const tl::i64* dims, int rank) { return cat('[', join(std::span(dims, dims + rank)), ']'); }

class Poller : public Observer {
 public:
  explicit Poller(const LaunchHooks& hooks) : hooks_(hooks) {}

  void poll() override {
    if (hooks_.poll) hooks_.poll();
  }

 private:
  const LaunchHooks& hooks_;
};

}  // namespace

Kernel::Kernel(Program program, std::span<const std::pair<Sym, Sym>> equal_dims, KernelOptions options)
    : program_(std::move(program)), options_(std::move(options)) {
  verify(program_);
  infos_ = describe_arguments(program_);
  for (const Parameter& parameter : program_.parameters) {
    if (parameter.kind != Parameter::Kind::Result) continue;
    std::vector<LaunchValue>& shape = result_shapes_.emplace_back();
    for (const Sym& dim : program_[parameter.tensor].shape) {
      std::optional<LaunchValue> value = LaunchValue::of(dim, program_);
      if (!value) internal_error(cat("the dim ", dim, " of a result does not follow from the arguments"));
      shape.push_back(std::move(*value));
    }
  }
  std::set<std::pair<Sym, Sym>> seen;
  for (const auto& [a, b] : equal_dims) {
    if (seen.emplace(a, b).second) assume_equal(a, b);
    if (seen.emplace(b, a).second) assume_equal(b, a);
  }
}

Kernel::~Kernel() {
  std::unique_ptr<const Variant> variant(variants_.load());
  while (variant) variant.reset(variant->next);
}

void Kernel::assume_equal(const Sym& dim, const Sym& other) {
  std::optional<LaunchValue> value = LaunchValue::of(dim, program_);
  if (!value || value->sources().empty()) return;
  // An integer argument cannot be made static, so the kernel's own check reports that case.
  if (std::ranges::any_of(value->sources(), [](ArgumentDim source) { return source.dim < 0; })) return;
  assumptions_.push_back({.dim = std::move(*value), .other = LaunchValue::of(other, program_)});
}

std::size_t Kernel::variant_count() const {
  std::size_t count = 0;
  for (const Variant* variant = variants_.load(); variant != nullptr; variant = variant->next) ++count;
  return count;
}

std::vector<std::vector<Layout>> Kernel::variant_layouts() const {
  std::vector<std::vector<Layout>> all;
  for (const Variant* variant = variants_.load(); variant != nullptr; variant = variant->next)
    all.push_back(variant->layouts);
  return all;
}

std::string Kernel::argument_name(std::size_t parameter) const {
  return cat("the argument '", program_[program_.parameters[parameter].tensor].name, "' of '", program_.name, '\'');
}

std::vector<ArgumentDim> Kernel::broadcast_dims(std::span<const tl::Argument> arguments) const {
  std::vector<ArgumentDim> dims;
  for (const auto& [dim, other] : assumptions_) {
    if (dim(arguments) != 1 || (other && (*other)(arguments) == 1)) continue;
    dims.insert(dims.end(), dim.sources().begin(), dim.sources().end());
  }
  return dims;
}

void Kernel::check_memory(std::size_t parameter, const tl::Argument& argument) const {
  const ArgumentInfo& described = infos_[parameter];
  const auto name = [&] { return cat("the argument '", program_[program_.parameters[parameter].tensor].name, '\''); };
  const auto misalignment = reinterpret_cast<std::uintptr_t>(argument.data) & (described.element_bytes - 1U);
  if (misalignment != 0 && !is_empty(argument, described.rank)) {
    throw Error(ErrorKind::Value, cat(name(), " is misaligned: its address is not a multiple of its element size, ",
                                      described.element_bytes, " bytes. Pass a copy of it"));
  }
  if (described.written && may_overlap_itself(argument, described.rank)) {
    throw Error(
        ErrorKind::Value,
        cat("the kernel '", program_.name, "' writes ", name(), ", whose elements may share memory: its shape is ",
            dims_text(argument.shape, described.rank), " and its strides are ",
            dims_text(argument.strides, described.rank), ". Pass a contiguous tensor, not an expanded one"));
  }
}

void Kernel::prepare(std::span<tl::Argument> arguments) const {
  std::size_t parameter = 0;
  for (; parameter < first_result(); ++parameter) check_memory(parameter, arguments[parameter]);
  for (const std::vector<LaunchValue>& shape : result_shapes_) {
    tl::Argument& result = arguments[parameter++];
    // A dim is negative only with arguments that one of the kernel's checks goes on to refuse.
    std::ranges::transform(shape, result.shape,
                           [&](const LaunchValue& dim) { return std::max<std::int64_t>(dim(arguments), 0); });
    set_row_major_strides(result, static_cast<int>(shape.size()));
  }
}

std::vector<Layout> Kernel::layouts(std::span<tl::Argument> arguments) const {
  std::vector<Layout> found(infos_.size());
  find_layouts(infos().first(first_result()), arguments, found);
  return found;
}

std::vector<Pass> Kernel::passes(const std::vector<Layout>& layouts) const {
  Machine machine = machine_for(host_isa());
  machine.retiles_loops = options_.workspace_limit <= 0;
  return pipeline(machine, layouts);
}

const Kernel::Variant& Kernel::variant_for(std::span<tl::Argument> arguments, const LaunchHooks& hooks) {
  std::array<std::byte, 64 * sizeof(Layout)> buffer;  // NOLINT(*-member-init)
  std::pmr::monotonic_buffer_resource memory(buffer.data(), buffer.size());
  std::pmr::vector<Layout> found(infos_.size(), &memory);
  find_layouts(infos().first(first_result()), arguments, found);
  for (const Variant* variant = variants_.load(); variant != nullptr; variant = variant->next) {
    if (std::ranges::equal(variant->layouts, found)) return *variant;
  }
  return add_variant({found.begin(), found.end()}, hooks);
}

const Kernel::Variant& Kernel::add_variant(std::vector<Layout> layouts, const LaunchHooks& hooks) {
  const BuildOptions options{.debug = options_.debug_info, .poll = hooks.poll};
  auto added = std::make_unique<Variant>(std::move(layouts));
  if (options_.profile) {
    const std::vector<Snapshot> stages = stages_of(program_, passes(added->layouts));
    added->binary = build_binary(cpu::emit_traced(stages.back().program), options);
    added->block_count = blocks_of(stages.back().program).size();
    // A fork may have caught the profile locked, so a child records nothing.
    if (!runtime::is_forked_child()) added->number_in_profile = options_.profile->add_kernel(stages);
  } else {
    added->binary = build_binary(cpu::emit(lower(program_, passes(added->layouts))), options);
  }
  if (!added->binary.notice.empty() && hooks.notify) hooks.notify(added->binary.notice);

  const Variant* head = variants_.load();
  while (true) {
    for (const Variant* variant = head; variant != nullptr; variant = variant->next) {
      if (variant->layouts == added->layouts) return *variant;  // Another thread was faster.
    }
    added->next = head;
    if (variants_.compare_exchange_weak(head, added.get())) return *added.release();
  }
}

tl::Entry Kernel::compile(std::span<tl::Argument> arguments, const LaunchHooks& hooks) {
  return variant_for(arguments, hooks).binary.entry;
}

void Kernel::run(std::span<tl::Argument> arguments, const LaunchHooks& hooks) {
  run(compile(arguments, hooks), arguments, hooks);
}

void Kernel::run(tl::Entry entry, std::span<const tl::Argument> arguments, const LaunchHooks& hooks) const {
  if (entry == nullptr) {
    interpret(arguments, hooks);
    return;
  }
  const auto fault = options_.profile ? run_profiled(entry, arguments, !hooks.is_trial && !runtime::is_forked_child())
                                      : runtime::run(entry, arguments.data(), options_.workspace_limit);
  if (!fault) return;
  if (fault->message == tl::Fault::kInterrupted && hooks.poll) hooks.poll();  // It throws the application's own error.
  throw explain(*fault);
}

std::optional<tl::Fault> Kernel::run_profiled(tl::Entry entry, std::span<const tl::Argument> arguments,
                                              bool is_recorded) const {
  const Variant* variant = variants_.load();
  while (variant->binary.entry != entry) variant = variant->next;
  runtime::Trace trace(variant->block_count, infos_.size());
  const auto fault = runtime::run_traced(entry, arguments.data(), options_.workspace_limit, trace);
  if (is_recorded && !fault) options_.profile->add_launch(variant->number_in_profile, trace, infos_, arguments);
  return fault;
}

void Kernel::interpret(std::span<const tl::Argument> arguments, const LaunchHooks& hooks) const {
  Poller poller(hooks);
  tw::interpret(program_, arguments, &poller);
}

Error Kernel::explain(const tl::Fault& fault) const {
  if (fault.message == tl::Fault::kInterrupted) {
    return {ErrorKind::Check, cat("the kernel '", program_.name, "' was stopped before its end")};
  }
  if (fault.message != tl::Fault::kOutOfMemory) return failure(program_.messages.at(fault.message), fault.values);
  const std::string wanted =
      cat("the kernel '", program_.name, "' could not get ", fault.values[0], " more bytes of workspace");
  if (options_.workspace_limit <= 0) return {ErrorKind::Memory, cat(wanted, ". Work on smaller tiles, in a loop")};
  return {ErrorKind::Memory, cat(wanted, " with max_workspace_kb=", options_.workspace_limit / 1024,
                                 ". Raise the limit, or work on smaller tiles")};
}

std::int64_t result_bytes(const tl::Argument& result, const ArgumentInfo& info) {
  if (is_empty(result, info.rank)) return 0;
  std::int64_t bytes = info.element_bytes;
  for (int dim = 0; dim < info.rank; ++dim) {
    if (__builtin_mul_overflow(bytes, result.shape[dim], &bytes) ||
        bytes > std::numeric_limits<std::int64_t>::max() / 2) {
      throw Error(ErrorKind::Memory, cat("a result of shape ", dims_text(result.shape, info.rank), " is too large"));
    }
  }
  return bytes;
}

bool interpreter_requested() {
  const char* value = std::getenv("TILEWRIGHT_INTERPRET");  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr && *value != '\0' && std::string_view(value) != "0";
}

}  // namespace tw
