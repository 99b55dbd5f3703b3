#include "driver/toolchain/shared_library.h"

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

}  // namespace tw
