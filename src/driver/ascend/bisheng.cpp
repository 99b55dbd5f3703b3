#include "driver/ascend/bisheng.h"

#include <algorithm>
#include <filesystem>

#include "driver/toolchain/digest.h"
#include "driver/toolchain/files.h"
#include "driver/toolchain/shared_library.h"
#include "driver/toolchain/tilelib.h"
#include "support/text.h"

namespace tw::ascend {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

/// Absolute, since the compiler runs in another folder.
fs::path folder_in(const char* variable) {
  const std::string setting = environment(variable);
  return setting.empty() ? fs::path() : fs::absolute(expand_user(setting));
}

fs::path cann_folder() {
  if (fs::path folder = folder_in("ASCEND_HOME_PATH"); !folder.empty()) return folder;
  throw Error(
      ErrorKind::Toolchain,
      "a kernel for an NPU is compiled by CANN's bisheng, but ASCEND_HOME_PATH is not set. Source CANN's set_env.sh");
}

fs::path pto_isa_folder() {
  const fs::path chosen = folder_in("TILEWRIGHT_PTO_ISA_INCLUDE");
  fs::path folder = chosen.empty() ? cann_folder() / "include" : chosen;
  if (std::error_code absent; fs::exists(folder / "pto/pto-inst.hpp", absent)) return folder;
  throw Error(ErrorKind::Toolchain, cat("PTO-ISA's pto/pto-inst.hpp is not in ", folder.string(),
                                        ". Set TILEWRIGHT_PTO_ISA_INCLUDE to the folder that has it"));
}

/// The headers are most of a kernel's code, and can be updated apart from the compiler.
std::string headers_identity(const fs::path& folder) {
  Words files;
  std::error_code unreadable;
  for (const fs::directory_entry& entry :
       fs::recursive_directory_iterator(folder, fs::directory_options::follow_directory_symlink, unreadable)) {
    if (!entry.is_regular_file(unreadable)) continue;
    files.push_back(cat(entry.path().string(), ':', entry.file_size(unreadable), ':',
                        entry.last_write_time(unreadable).time_since_epoch().count()));
  }
  std::ranges::sort(files);
  return digest_of_all(files);
}

}  // namespace

Words kernel_flags(const Chip& chip) {
  // Integers must wrap, and floats must round after each operation.
  return {"-fwrapv", "-ffp-contract=off", chip.family->has_registers ? "-DREGISTER_BASE" : "-DMEMORY_BASE"};
}

Words bisheng_flags(const Sources& sources) {
  Words flags{"-xcce", "--cce-aicore-arch=" + sources.aicore_arch, "-std=c++17", "-O2", "-fPIC", "--cce-fatobj-link"};
  // These are those of the vendor's own builds. Kernels flush their scalar stores themselves.
  for (const char* option : {"-cce-aicore-stack-size=0x8000", "-cce-aicore-function-stack-size=0x8000",
                             "-cce-aicore-addr-transform", "-cce-aicore-dcci-insert-for-scalar=false"}) {
    flags.insert(flags.end(), {"-mllvm", option});
  }
  return flags;
}

Compiler find_bisheng() {
  const fs::path home = cann_folder();
  for (const char* folder : kCompilerFolders) {
    if (auto found = compiler_named(home / folder / "bisheng")) return *found;
  }
  if (auto found = compiler_named("bisheng")) return *found;
  throw Error(ErrorKind::Toolchain, cat("bisheng, which compiles for Ascend NPUs, is neither in ", home.string(),
                                        " nor on the PATH. Install CANN's toolkit, and source its set_env.sh"));
}

void* build_for_npu(const Sources& sources, const Chip& chip, int groups, bool debug, const Host& host) {
  const Compiler compiler = find_bisheng();
  const fs::path home = cann_folder();
  const fs::path pto_isa = pto_isa_folder();
  Words flags = bisheng_flags(sources);
  const auto add = [&](const auto& more) { flags.insert(flags.end(), more.begin(), more.end()); };
  add(kernel_flags(chip));
  if (debug || environment("TILEWRIGHT_NPU_DEBUG") == "1") add(kDebugFlags);
  add(split_words(environment("TILEWRIGHT_BISHENG_FLAGS")));
  add(Words{cat("-DTILEWRIGHT_CUBE_CORES=", groups), "-Itilelib", "-I" + pto_isa.string()});
  for (const char* folder : kIncludeFolders) flags.push_back("-I" + (home / folder).string());
  Words link_flags{"-L" + (home / kLibraryFolder).string()};
  for (const char* library : kLibraries) link_flags.push_back(cat("-l", library));

  BuildPlan plan{.subject = cat("this kernel for ", chip.name),
                 .units = {{.name = "launch", .text = sources.launcher, .flags = flags, .caches_object = false}},
                 .files = {{"kernel.cpp", sources.kernel}, {"launch.h", sources.header}},
                 .link_flags = link_flags,
                 .is_for_host = false,
                 .poll = [&] { host.poll(); }};
  return load_library(compiler, std::move(plan), cat(tilelib_digest(), headers_identity(pto_isa / "pto")),
                      [&](const std::string& notice) { host.notify(notice); });
}

}  // namespace tw::ascend
