// From generated C++ to a function that can be called, through the disk cache and the system's compiler.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "abi.h"
#include "driver/toolchain/compilation.h"
#include "driver/toolchain/isa.h"
#include "targets/cpu/emit.h"

namespace tw {

struct BuildOptions {
  Isa isa = host_isa();
  bool debug = false;  ///< Keeps line tables, so that a debugger shows the user's Python.
  /// Called every few hundredths of a second while a compiler runs. If it throws, the compiler is stopped.
  std::function<void()> poll;
  std::vector<std::string> flags;            ///< They follow the usual ones, and so override them.
  std::map<std::string, std::string> files;  ///< That the source includes, by their relative paths.
};

struct Binary {
  tl::Entry entry = nullptr;      ///< Null if the cache does not have the kernel and there is no compiler.
  std::shared_ptr<void> library;  ///< `entry` can be called while a copy of this lives.
  /// A sentence for the user, to be shown once: why `entry` is null, or why the cache or the ISA was not used. Mostly
  /// empty.
  std::string notice;
};

/// Throws a Toolchain error, which names a saved log, if the compiler fails. It reads the environment on each call,
/// holds no lock, and may be called from any thread.
Binary build_binary(const cpu::Source& source, const BuildOptions& options = {});

}  // namespace tw
