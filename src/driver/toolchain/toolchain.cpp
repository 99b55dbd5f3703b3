#include "driver/toolchain/toolchain.h"

#include <dlfcn.h>

#include "driver/toolchain/build.h"
#include "driver/toolchain/digest.h"
#include "support/error.h"
#include "support/text.h"

namespace tw {
namespace {

Binary binary_in(std::shared_ptr<void> library) {
  const auto entry = reinterpret_cast<tl::Entry>(dlsym(library.get(), "tilewright_main"));
  if (entry == nullptr) internal_error("the generated code does not export tilewright_main");
  return {.entry = entry, .library = std::move(library)};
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
  if (const auto cached = load_cached_library(key)) {
    count_cache_hit();
    return binary_in(cached);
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
  const auto [library, result] = build_and_load_library(*compiler, plan);
  Binary binary = binary_in(library);
  binary.notice = result.cache_notice();
  if (binary.notice.empty() && !result.downgrades.empty()) {
    const Isa used = result.downgrades.at(options.isa);
    binary.notice = cat(too_old_for(*compiler, options.isa), ", so this kernel is compiled for ", used,
                        ". Update them and clear the cache, or set TILEWRIGHT_ISA=", used, '.');
  }
  if (binary.notice.empty() && result.is_less_optimised) {
    binary.notice = cat(compiler->command[0], " crashed on this kernel, so it is compiled at -O1 and may be slower.");
  }
  return binary;
}

}  // namespace tw
