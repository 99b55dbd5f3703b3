#include "driver/ascend/target.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "driver/arguments/copies.h"
#include "driver/lower.h"
#include "support/text.h"

namespace tw {
namespace {

/// Memory that costs nothing until it is touched, since a workspace is sized for the worst case.
class Workspace {
 public:
  Workspace(std::int64_t bytes, const std::string& kernel)
      : bytes_(bytes),
        memory_(mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    if (memory_ == MAP_FAILED) {
      throw Error(ErrorKind::Memory, cat("the kernel '", kernel, "' could not get ", bytes, " bytes of workspace"));
    }
  }
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() { munmap(memory_, bytes_); }

  [[nodiscard]] void* get() const { return memory_; }

 private:
  std::size_t bytes_;
  void* memory_;
};

std::int64_t rough_size(std::int64_t size) {
  return size <= 0 ? 0 : static_cast<std::int64_t>(std::bit_ceil(std::min<std::uint64_t>(size, 1ULL << 40)));
}

std::string loader_source(const std::string& name) {
  return cat(R"(#include "project/launch.cpp"
#include "ascend_sim/entry_points.h"

const tl::sim::Services* tl::sim::services;

extern "C" __attribute__((visibility("default"))) bool tilewright_main(const tl::Argument*, tl::Context* context) {
  auto& entries = *reinterpret_cast<tl::sim::EntryPoints*>(context);
  tl::sim::services = entries.services;
  entries = {entries.services, )",
             name, "_workspace_bytes, ", name, "_launch, ", name, "_failure};\n  return true;\n}\n");
}

}  // namespace

std::vector<Example> ascend_examples(const Kernel& kernel, std::span<const tl::Argument> arguments) {
  const std::span<const ArgumentInfo> infos = kernel.infos();
  std::vector<Example> examples(infos.size());
  for (std::size_t position = 0; position < kernel.first_result(); ++position) {
    const tl::Argument& argument = arguments[position];
    const int rank = infos[position].rank;
    Example& example = examples[position];
    if (kernel.program().parameters[position].kind == Parameter::Kind::Integer) {
      example.sizes = {rough_size(*static_cast<const std::int64_t*>(argument.data))};
      continue;
    }
    std::ranges::transform(std::span(argument.shape, rank), std::back_inserter(example.sizes), rough_size);
    example.is_non_overlapping = is_empty(argument, rank) || (!may_overlap_itself(argument, rank) &&
                                                              std::all_of(argument.strides, argument.strides + rank,
                                                                          [](tl::i64 stride) { return stride > 0; }));
    const ByteRange own = bytes_spanned(argument, infos[position]);
    for (std::size_t other = 0; other < kernel.first_result(); ++other) {
      const ByteRange theirs = bytes_spanned(arguments[other], infos[other]);
      example.is_interleaved |= other != position && (infos[position].written || infos[other].written) &&
                                own.begin < theirs.end && theirs.begin < own.end;
    }
  }
  return examples;
}

std::vector<Pass> ascend_passes(const Kernel& kernel, std::span<tl::Argument> arguments, const ascend::Chip& chip) {
  const std::vector<Layout> layouts = kernel.layouts(arguments);
  return ascend::pipeline(chip, layouts, ascend_examples(kernel, arguments));
}

AscendKernel::AscendKernel(const Kernel& kernel, std::span<tl::Argument> arguments, const ascend::Chip& chip)
    : chip_(&chip),
      name_(kernel.program().name),
      messages_(kernel.program().messages),
      infos_(kernel.infos().begin(), kernel.infos().end()) {
  const Program lowered = lower(kernel.program(), ascend_passes(kernel, arguments, chip));
  sources_ = ascend::emit(lowered, chip, kernel.layouts(arguments), ascend_examples(kernel, arguments));
}

AscendKernel AscendKernel::with_kernel_source(std::string text) const {
  AscendKernel edited = *this;
  edited.sources_.kernel = std::move(text);
  edited.sources_.origins.clear();
  edited.binary_ = {};
  return edited;
}

void AscendKernel::build(const LaunchHooks& hooks) {
  if (binary_.entry != nullptr) return;
  // The time goes to the simulator's own code, so optimising the kernel's would not repay its compile.
  const BuildOptions options{
      .poll = hooks.poll,
      .flags = {"-std=c++17", "-O0", "-w", "-D__CPU_SIM",
                chip_->family->has_registers ? "-DREGISTER_BASE" : "-DMEMORY_BASE", "-Itilelib/ascend_sim"},
      .files = {{"project/kernel.cpp", sources_.kernel},
                {"project/launch.cpp", sources_.launcher},
                {"project/launch.h", sources_.header}}};
  Binary binary = build_binary({loader_source(sources_.name)}, options);
  if (binary.entry == nullptr) {
    throw Error(ErrorKind::Toolchain,
                "The simulator runs a kernel's source, so it needs a C++ compiler: install g++ or clang++, or set "
                "TILEWRIGHT_CXX.");
  }
  if (!binary.notice.empty() && hooks.notify) hooks.notify(binary.notice);
  entries_.services = tl::sim::services;
  binary.entry(nullptr, reinterpret_cast<tl::Context*>(&entries_));
  binary_ = std::move(binary);
}

Estimate AscendKernel::simulate(std::span<const tl::Argument> arguments, bool computes_values,
                                const LaunchHooks& hooks) const {
  if (!computes_values && sources_.follows_results) {
    return simulate(ArgumentCopies(infos_, arguments, ArgumentCopies::Which::Written).arguments(), true, hooks);
  }
  const Workspace workspace(entries_.workspace_bytes(arguments.data()), name_);
  tl::sim::Session session({.computes_values = computes_values, .poll = hooks.poll});
  if (const char* refusal = entries_.launch(arguments.data(), workspace.get(), nullptr)) {
    throw Error(ErrorKind::Value, cat("the kernel '", name_, "' was compiled for other arguments: ", refusal));
  }
  Estimate estimate{name_, chip_, session.finish(), sources_.origins, binary_.library};
  if (const tl::sim::Report& report = estimate.report; !report.violation.empty()) {
    const std::string place = report.line > 0 ? cat(", at line ", report.line, " of its source") : "";
    throw Error(ErrorKind::Simulation,
                cat("the kernel '", name_, "' breaks a rule of ", chip_->name, place, ": ", report.violation),
                estimate.origin(report.line));
  }
  tl::Fault fault{};
  int fields = 0;
  if (entries_.failure(workspace.get(), &fault, &fields) != nullptr) throw explain(fault);
  return estimate;
}

Error AscendKernel::explain(const tl::Fault& fault) const {
  if (fault.message != tl::Fault::kOutOfMemory) return failure(messages_.at(fault.message), fault.values);
  return {ErrorKind::Memory, cat("the kernel '", name_, "' has a temporary of ", fault.values[0],
                                 " bytes whose size comes from data, and on Ascend such a one gets ", fault.values[1],
                                 ". Bound its size with min(), or work on tiles in a loop")};
}

}  // namespace tw
