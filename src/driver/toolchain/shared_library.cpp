#include "driver/toolchain/shared_library.h"

#include <dlfcn.h>

#include "driver/toolchain/digest.h"
#include "driver/toolchain/files.h"
#include "driver/toolchain/tilelib.h"
#include "runtime/threads.h"
#include "support/error.h"
#include "support/text.h"

namespace tw {

std::string build_shared_library(const SharedLibrary& library, const std::function<void()>& poll) {
  const std::optional<Compiler> compiler = find_compiler();
  if (!compiler) {
    throw Error(ErrorKind::Toolchain,
                "building a library needs a C++ compiler: install g++ or clang++, or set TILEWRIGHT_CXX");
  }
  BuildPlan plan{.subject = library.file_name,
                 .units = library.units,
                 .files = {{"exports", cat("{ global: ", join(library.exported, "; "), "; local: *; };\n")}},
                 .link_flags = {"-Wl,--version-script=exports", "-Wl,--gc-sections", "-Wl,-soname," + library.file_name,
                                "-pthread", "-ldl"},
                 .jobs = runtime::thread_count(),
                 .poll = poll};
  for (Unit& unit : plan.units) unit.flags.insert(unit.flags.begin(), {"-Isrc", "-Iinclude", "-ffunction-sections"});
  for (const auto& [path, text] : embedded_files())
    if (!path.starts_with("tilelib/")) plan.files.emplace(path, text);

  std::string bytes;
  build_library(*compiler, plan, [&](const std::filesystem::path& file) { bytes = read_file(file).value(); });
  return bytes;
}

void* load_library(BuildPlan plan, const std::string& outside) {
  std::vector<std::string> parts = {outside, join(unit_flags(Isa::Baseline), " "), join(plan.link_flags, " ")};
  for (const Unit& unit : plan.units) parts.insert(parts.end(), {unit.text, join(unit.flags, " ")});
  for (const auto& [path, text] : plan.files) parts.insert(parts.end(), {path, text});
  const std::optional<Compiler> compiler = find_compiler();
  plan.key = CacheKey{digest_of_all(parts), compiler ? compiler->identity : "", ".so"};
  const std::optional<CacheEntry> entry = Cache().find(*plan.key);
  void* handle = entry ? dlopen(entry->path.c_str(), RTLD_NOW) : nullptr;
  if (handle != nullptr) return handle;
  if (!compiler) {
    throw Error(ErrorKind::Toolchain,
                cat(plan.subject, " needs a C++ compiler: install g++ or clang++, or set TILEWRIGHT_CXX"));
  }
  build_library(*compiler, plan, [&](const std::filesystem::path& file) {
    handle = dlopen(file.c_str(), RTLD_NOW);
    if (handle == nullptr) throw std::system_error(std::make_error_code(std::errc::executable_format_error), dlerror());
  });
  return handle;
}

}  // namespace tw
