#pragma once

#include <cstdint>
#include <optional>

#include "abi.h"

namespace tw::runtime {

class Trace;

/// Runs a kernel on this thread, and on the workers where that pays. Returns why it stopped, if it did not finish.
/// Any number of threads may call this at once. Once scratch memory is warm, it allocates nothing.
///
/// A positive `workspace_limit` bounds the scratch bytes that the kernel holds at once when run in order, so whether
/// a kernel fits does not depend on the thread count. Passing it gives `Fault::kOutOfMemory`, as running out does.
[[nodiscard]] std::optional<tl::Fault> run(tl::Entry entry, const tl::Argument* arguments,
                                           std::int64_t workspace_limit = 0) noexcept;

/// The same for a kernel that was compiled for the profiler, which fills in a new trace.
[[nodiscard]] std::optional<tl::Fault> run_traced(tl::Entry entry, const tl::Argument* arguments,
                                                  std::int64_t workspace_limit, Trace& trace) noexcept;

}  // namespace tw::runtime
