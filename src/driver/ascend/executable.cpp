#include "driver/ascend/executable.h"

#include <sys/mman.h>

#include "ascend_sim/entry_points.h"
#include "driver/arguments/copies.h"
#include "driver/ascend/bisheng.h"
#include "driver/toolchain/toolchain.h"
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

struct AscendExecutable::Loaded {
  std::shared_ptr<void> library;
  tl::sim::EntryPoints entries;
};

std::shared_ptr<AscendExecutable> AscendExecutable::with_kernel_source(std::string text) const {
  ascend::Sources edited = sources_;
  edited.kernel = std::move(text);
  edited.origins.clear();
  return std::make_shared<AscendExecutable>(*chip_, interface_, std::move(edited));
}

std::shared_ptr<const AscendExecutable::Loaded> AscendExecutable::load(const Host& host) const {
  if (std::shared_ptr<const Loaded> loaded = loaded_.load()) return loaded;
  // The time goes to the simulator's own code, so optimising the kernel's would not repay its compile.
  std::vector<std::string> flags = ascend::kernel_flags(*chip_);
  flags.insert(flags.end(), {"-std=c++17", "-O0", "-w", "-D__CPU_SIM", "-Itilelib/ascend_sim"});
  const BuildOptions options{.poll = [&] { host.poll(); },
                             .flags = flags,
                             .files = {{"project/kernel.cpp", sources_.kernel},
                                       {"project/launch.cpp", sources_.launcher},
                                       {"project/launch.h", sources_.header}}};
  const Binary binary = build_binary({loader_source(sources_.name)}, options);
  if (binary.entry == nullptr) {
    throw Error(ErrorKind::Toolchain,
                "The simulator runs a kernel's source, so it needs a C++ compiler: install g++ or clang++, or set "
                "TILEWRIGHT_CXX.");
  }
  if (!binary.notice.empty()) host.notify(binary.notice);
  const auto loaded = std::make_shared<Loaded>(Loaded{binary.library, {.services = tl::sim::services}});
  binary.entry(nullptr, reinterpret_cast<tl::Context*>(&loaded->entries));
  loaded_.store(loaded);
  return loaded;
}

void AscendExecutable::launch(std::span<const tl::Argument> arguments, const LaunchContext& context) const {
  static_cast<void>(simulate(arguments, true, context.host));
}

Estimate AscendExecutable::simulate(std::span<const tl::Argument> arguments, bool computes_values,
                                    const Host& host) const {
  if (!computes_values && sources_.follows_results) {
    return simulate(ArgumentCopies(interface_.infos, arguments, ArgumentCopies::Which::Written).arguments(), true,
                    host);
  }
  const std::shared_ptr<const Loaded> loaded = load(host);
  const tl::sim::EntryPoints& entries = loaded->entries;
  const std::int64_t bytes = entries.workspace_bytes(arguments.data());
  const Workspace workspace(bytes, interface_.kernel);
  tl::sim::Session session({.computes_values = computes_values, .poll = [&] { host.poll(); }});
  if (const char* refusal = entries.launch(arguments.data(), workspace.get(), nullptr)) {
    throw interface_.refusal(refusal);
  }
  Estimate estimate{interface_.kernel, chip_, session.finish(), sources_.origins, loaded->library, bytes};
  if (const tl::sim::Report& report = estimate.report; !report.violation.empty()) {
    const std::string place = report.line > 0 ? cat(", at line ", report.line, " of its source") : "";
    throw Error(
        ErrorKind::Simulation,
        cat("the kernel '", interface_.kernel, "' breaks a rule of ", chip_->name, place, ": ", report.violation),
        estimate.origin(report.line));
  }
  tl::Fault fault{};
  int fields = 0;
  if (entries.failure(workspace.get(), &fault, &fields) != nullptr) throw interface_.explain(fault);
  return estimate;
}

}  // namespace tw
