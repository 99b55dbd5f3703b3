#include "driver/ascend/npu_executable.h"

#include <dlfcn.h>

#include "driver/ascend/bisheng.h"
#include "driver/toolchain/files.h"
#include "support/text.h"

namespace tw::ascend {

NpuExecutable::NpuExecutable(Device& device, const Program& lowered, const Sources& sources, bool debug,
                             const Host& host)
    : device_(device), faults_{lowered.name, lowered.messages}, checks_(lowered), is_by_value_(sources.is_by_value) {
  const Device::Current current(device);  // Loading the library registers its kernel with CANN.
  void* library = build_for_npu(sources, device.chip(), device.groups(), debug, host);
  const auto find = [&]<class Function>(Function*& function, std::string_view suffix) {
    function = reinterpret_cast<Function*>(dlsym(library, cat(sources.name, suffix).c_str()));
    if (function == nullptr) internal_error(cat("the launcher does not export ", sources.name, suffix));
  };
  find(workspace_bytes_, "_workspace_bytes");
  find(enqueue_, "_enqueue");
  if (checks_.may_fail_late()) number_ = device.add_kernel(faults_);
}

/// A run-time float is an FP64 tensor of rank 0 to the program, and only the launch knows which side holds it.
void NpuExecutable::check_numbers(const DevicePlacement& placement) const {
  for (std::size_t at = 0; at < is_by_value_.size(); ++at) {
    if (is_by_value_[at] == placement.is_number(at)) continue;
    throw Error(ErrorKind::Unsupported,
                cat("on an NPU, the kernel '", faults_.kernel, "' cannot take ",
                    is_by_value_[at] ? "a float64 tensor with no dims. Pass a Python float, or a tensor of shape [1]"
                                     : "this run-time float. Pass it as a tensor"));
  }
}

void NpuExecutable::launch(std::span<const tl::Argument> arguments, const LaunchContext& context) const {
  const DeviceId where = context.placement.device();
  if (where.kind != DeviceId::Kind::Npu) internal_error("an NPU's code was launched on other memory");
  check_numbers(context.placement);
  checks_.make(arguments);
  const std::shared_ptr<void> workspace = context.host.allocate(where, workspace_bytes_(arguments.data()));
  // Last of all that PyTorch is asked, since this also hands the stream what PyTorch has queued on the host.
  Stream stream = context.host.current_stream(where);

  const Device::Current current(device_);
  device_.raise_earlier_failure(stream);
  for (const auto& [at, info] : checks_.results_to_clear())
    device_.clear(arguments[at].data, result_bytes(arguments[at], info), stream);
  if (const char* reason =
          enqueue_(arguments.data(), workspace.get(), device_.records(), device_.next_ticket(number_), stream)) {
    throw faults_.refusal(reason);
  }
  if (checks_.may_fail_late()) device_.queue_copy_of_records(stream);
  if (environment("ASCEND_LAUNCH_BLOCKING") == "1") device_.synchronise_unless_capturing(stream);
}

}  // namespace tw::ascend
