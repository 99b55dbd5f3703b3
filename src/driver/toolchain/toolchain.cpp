#include "driver/toolchain/toolchain.h"

#include <dlfcn.h>

#include "driver/toolchain/build.h"
#include "driver/toolchain/digest.h"
#include "support/error.h"
#include "support/text.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

/// Throws std::system_error, since the fault lies with the place: it may forbid running code.
Binary load_binary(const fs::path& path) {
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw std::system_error(std::make_error_code(std::errc::executable_format_error), dlerror());
  Binary binary{.entry = reinterpret_cast<tl::Entry>(dlsym(handle, "tilewright_main")), .library = {handle, dlclose}};
  if (binary.entry == nullptr) internal_error("the generated code does not export tilewright_main");
  return binary;
}

std::optional<Binary> load_cached(const CacheKey& key) {
  const auto entry = Cache().find(key);
  if (!entry) return std::nullopt;
  try {
    return load_binary(entry->path);
  } catch (const std::system_error&) {
    return std::nullopt;  // Just dropped by another process, or built against a newer C library.
  }
}

std::vector<Unit> units_of(const cpu::Source& source, const BuildOptions& options) {
  std::vector<std::string> flags = options.flags;
  if (options.debug) flags.insert(flags.begin(), "-g");
  std::vector<Unit> units = {{.name = "kernel",
                              .text = options.debug ? source.kernel : without_line_marks(source.kernel),
                              .isa = options.isa,
                              .flags = flags,
                              .caches_object = false}};
  for (const std::string& text : source.support) units.push_back({"support_" + digest(text), text, options.isa, flags});
  return units;
}

std::string content_digest(const std::vector<Unit>& units, const BuildOptions& options) {
  std::vector<std::string> parts = {toolchain_settings(options.isa), join(units[0].flags, " ")};
  for (const Unit& unit : units) parts.push_back(unit.text);
  for (const auto& [path, text] : options.files) parts.insert(parts.end(), {path, text});
  return digest_of_all(parts);
}

}  // namespace

Binary build_binary(const cpu::Source& source, const BuildOptions& options) {
  const std::vector<Unit> units = units_of(source, options);
  const std::optional<Compiler> compiler = find_compiler();
  const CacheKey key{content_digest(units, options), compiler ? compiler->identity : "", ".so"};
  if (const auto cached = load_cached(key)) {
    count_cache_hit();
    return *cached;
  }
  if (!compiler) return {.notice = no_compiler_notice()};

  const BuildPlan plan{.subject = "this kernel",
                       .units = units,
                       .files = options.files,
                       .link_flags = kernel_link_flags(),
                       .key = key,
                       .allows_downgrades = true,
                       .jobs = static_cast<int>(units.size()),
                       .poll = options.poll};
  Binary binary;
  const BuildResult result = build_library(*compiler, plan, [&](const fs::path& library) {
    // The cache's copy is preferred, since debuggers and profilers will still find that file.
    const std::optional<Binary> cached = load_cached(key);
    binary = cached ? *cached : load_binary(library);
  });
  if (!result.cache_problem.empty()) {
    binary.notice = cat("Compiled kernels are not being cached, because ", result.cache_problem, ". ", kCacheAdvice);
  } else if (!result.downgrades.empty()) {
    const Isa used = result.downgrades.at(options.isa);
    binary.notice = cat(too_old_for(*compiler, options.isa), ", so this kernel is compiled for ", used,
                        ". Update them and clear the cache, or set TILEWRIGHT_ISA=", used, '.');
  }
  return binary;
}

}  // namespace tw
