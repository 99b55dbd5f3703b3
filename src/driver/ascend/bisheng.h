// How Ascend source is built for a real NPU: here, and by a saved project's CMake, which is given these same lists.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "driver/executable.h"
#include "driver/toolchain/compiler.h"
#include "targets/ascend/target.h"

namespace tw::ascend {

// These are under CANN's folder. Each release has only some of them.
inline constexpr std::array kCompilerFolders{"bin", "compiler/ccec_compiler/bin", "tools/bisheng_compiler/bin"};
inline constexpr std::array kIncludeFolders{"include",           "pkg_inc",
                                            "pkg_inc/runtime",   "pkg_inc/runtime/runtime",
                                            "pkg_inc/profiling", "include/experiment/runtime"};
constexpr const char* kLibraryFolder = "lib64";
inline constexpr std::array kLibraries{"ascendcl", "runtime"};

/// PTO-ISA asserts its run-time conditions only with these.
inline constexpr std::array kDebugFlags{"-D_DEBUG", "--cce-enable-print"};

/// What decides the code's meaning, so that a build for the simulator needs them too.
std::vector<std::string> kernel_flags(const Chip& chip);
/// What bisheng needs besides.
std::vector<std::string> bisheng_flags(const Sources& sources);

/// That of the CANN in ASCEND_HOME_PATH. Throws a Toolchain error that says what is missing.
Compiler find_bisheng();

/// The launcher and its kernel, for that many core groups, through the disk cache. It gives a handle for dlsym, which
/// is never closed, since queued work or a graph may refer to the code.
void* build_for_npu(const Sources& sources, const Chip& chip, int groups, bool debug, const Host& host);

}  // namespace tw::ascend
