#include "driver/toolchain/shared_library.h"

#include <mutex>
#include <set>

#include "driver/toolchain/compilation.h"
#include "driver/toolchain/digest.h"
#include "driver/toolchain/files.h"
#include "driver/toolchain/tilelib.h"
#include "runtime/threads.h"
#include "support/error.h"
#include "support/text.h"

namespace tw {
namespace {

void* keep_for_ever(std::shared_ptr<void> library) {
  static std::mutex mutex;
  static auto& kept = *new std::set<std::shared_ptr<void>>;
  const std::scoped_lock lock(mutex);
  return kept.insert(std::move(library)).first->get();
}

}  // namespace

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

void* load_library(const std::optional<Compiler>& compiler, BuildPlan plan, const std::string& outside,
                   const std::function<void(const std::string&)>& notify) {
  std::vector<std::string> parts = {outside, plan.is_for_host ? join(unit_flags(Isa::Baseline), " ") : "",
                                    join(plan.link_flags, " ")};
  for (const Unit& unit : plan.units) parts.insert(parts.end(), {unit.text, join(unit.flags, " ")});
  for (const auto& [path, text] : plan.files) parts.insert(parts.end(), {path, text});
  plan.key = CacheKey{digest_of_all(parts), compiler ? compiler->identity : "", ".so"};
  if (std::shared_ptr<void> cached = load_cached_library(*plan.key)) {
    count_cache_hit();
    return keep_for_ever(std::move(cached));
  }
  if (!compiler) {
    throw Error(ErrorKind::Toolchain,
                cat(plan.subject, " needs a C++ compiler: install g++ or clang++, or set TILEWRIGHT_CXX"));
  }
  const auto [library, result] = build_and_load_library(*compiler, plan);
  void* handle = keep_for_ever(library);
  if (const std::string notice = result.cache_notice(); notify && !notice.empty()) notify(notice);
  return handle;
}

}  // namespace tw
