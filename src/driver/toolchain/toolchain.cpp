#include "driver/toolchain/toolchain.h"

#include <dlfcn.h>

#include <atomic>

#include "driver/toolchain/cache.h"
#include "driver/toolchain/compiler.h"
#include "driver/toolchain/digest.h"
#include "driver/toolchain/files.h"
#include "driver/toolchain/process.h"
#include "driver/toolchain/tilelib.h"
#include "support/error.h"
#include "support/text.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

std::atomic<std::int64_t> compiler_runs{0};
std::atomic<std::int64_t> cache_hits{0};

/// Throws std::system_error, since the fault lies with the place: it may forbid running code.
Binary load_binary(const fs::path& path) {
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw std::system_error(std::make_error_code(std::errc::executable_format_error), dlerror());
  Binary binary{.entry = reinterpret_cast<tl::Entry>(dlsym(handle, "tilewright_main")), .library = {handle, dlclose}};
  if (binary.entry == nullptr) internal_error("the generated code does not export tilewright_main");
  return binary;
}

struct TuningRefused : std::exception {};
struct ExtensionRefused : std::exception {};

/// Asking a compiler what it is would cost every user time. Instead, the few that refuse the flags are tried twice.
thread_local std::string untunable_compiler;

/// One kernel on its way from source to a loaded library.
class KernelBuild {
 public:
  KernelBuild(const cpu::Source& source, const BuildOptions& options)
      : options_(options),
        kernel_(options.debug ? source.kernel : without_line_marks(source.kernel)),
        support_(source.support),
        flags_(unit_flags(options.isa, options.debug)),
        isa_(options.isa),
        compiler_(find_compiler()) {
    std::vector<std::string> units = support_;
    units.push_back(kernel_);
    units.insert(units.end(), options.flags.begin(), options.flags.end());
    for (const auto& [path, text] : options.files) units.insert(units.end(), {path, text});
    key_ = key_for(std::move(units), ".so");
  }

  Binary run() {
    if (auto cached = from_cache()) {
      ++cache_hits;
      return *cached;
    }
    if (!compiler_) return {.notice = no_compiler_notice()};
    std::string problem = cache_.problem();
    try {
      if (problem.empty()) return compile_in(cache_.workplace());
    } catch (const std::system_error& error) {
      problem = error.what();
    }
    publishing_ = false;
    const std::string advice = "Set TILEWRIGHT_CACHE_DIR to a folder that only you can write to.";
    try {
      Binary binary = compile_in(fs::temp_directory_path());
      binary.notice = cat("Compiled kernels are not being cached, because ", problem, ". ", advice);
      return binary;
    } catch (const std::system_error& error) {
      throw Error(ErrorKind::Toolchain, cat("The kernel could be built neither in the cache (", problem,
                                            ") nor in the temporary folder (", error.what(), "). ", advice));
    }
  }

 private:
  [[nodiscard]] CacheKey key_for(std::vector<std::string> parts, std::string suffix) const {
    parts.insert(parts.end(), {std::string(tilelib_digest()), std::string(to_string(options_.isa)), join(flags_, " "),
                               join(gnu_tuning_flags(options_.isa), " ")});
    return {digest_of_all(parts), compiler_ ? compiler_->identity : "", std::move(suffix)};
  }

  [[nodiscard]] std::optional<Binary> from_cache() const {
    const auto entry = cache_.find(key_);
    if (!entry) return std::nullopt;
    try {
      return load_binary(entry->path);
    } catch (const std::system_error&) {
      return std::nullopt;  // Just dropped by another process, or built against a newer C library.
    }
  }

  /// Throws std::system_error if the place will not do.
  Binary compile_in(const fs::path& place) {
    const TemporaryFolder work(place);
    folder_ = work.path();
    if (const auto exposed = exposed_part(folder_)) {
      throw std::system_error(std::make_error_code(std::errc::permission_denied),
                              cat("other users can write to ", exposed->string()));
    }
    write_tilelib(folder_);
    for (const auto& [path, text] : options_.files) {
      make_private_folders((folder_ / path).parent_path());
      write_private_file(folder_ / path, text);
    }
    write_private_file(folder_ / "kernel.cpp", kernel_);

    compile_with_what_is_accepted();
    // The cache's copy is preferred, since debuggers and profilers will still find that file.
    std::optional<Binary> binary = from_cache();
    if (!binary) binary = load_binary(folder_ / "kernel.so");
    if (isa_ != options_.isa) {
      binary->notice = cat(compiler_->command[0], " or its assembler is too old for ", options_.isa,
                           ", so this kernel is compiled for ", isa_, ". Update them and clear the cache, or set ",
                           "TILEWRIGHT_ISA=", isa_, '.');
    }
    return *binary;
  }

  /// The keys stay those of what was asked for, so that the next process finds the result at once.
  void compile_with_what_is_accepted() {
    while (true) {
      try {
        compile_and_link();
        return;
      } catch (const TuningRefused&) {
        untunable_compiler = compiler_->identity;
      } catch (const ExtensionRefused&) {
        isa_ = *without_extension(isa_);
      }
    }
  }

  void compile_and_link() {
    std::vector<std::string> arguments = prepare_inputs();
    for (const std::string& flag : link_flags()) arguments.push_back(flag);
    arguments.insert(arguments.end(), {"-o", "kernel.so"});
    Process link(command_with(arguments), folder_);
    collect(link, "kernel.so", key_);
  }

  /// Returns the files to link. Support units that are not cached are compiled side by side with the kernel.
  std::vector<std::string> prepare_inputs() {
    struct Pending {
      std::string object;
      CacheKey key;
      std::unique_ptr<Process> process;
    };
    std::vector<Pending> pending;
    const auto start = [&](const std::string& stem, CacheKey key) {
      auto process = std::make_unique<Process>(command_with({"-c", stem + ".cpp", "-o", stem + ".o"}), folder_);
      pending.push_back({stem + ".o", std::move(key), std::move(process)});
    };
    std::vector<std::string> inputs = {"kernel.cpp"};
    for (const std::string& unit : support_) {
      const std::string stem = cat("support", inputs.size());
      inputs.push_back(stem + ".o");
      const CacheKey key = key_for({unit}, ".o");
      if (const auto entry = cache_.find(key)) {
        write_private_file(folder_ / inputs.back(), entry->bytes);
      } else {
        write_private_file(folder_ / (stem + ".cpp"), unit);
        start(stem, key);
      }
    }
    if (pending.empty()) return inputs;
    start("kernel", {});
    inputs[0] = "kernel.o";
    for (const Pending& unit : pending) collect(*unit.process, unit.object, unit.key);
    return inputs;
  }

  [[nodiscard]] std::vector<std::string> tuning_flags() const {
    if (untunable_compiler == compiler_->identity) return {};
    return gnu_tuning_flags(options_.isa);
  }

  [[nodiscard]] std::vector<std::string> command_with(const std::vector<std::string>& arguments) const {
    std::vector<std::string> command = compiler_->command;
    for (const auto& words :
         {tuning_flags(), unit_flags(isa_, options_.debug), {"-Itilelib"}, options_.flags, arguments}) {
      command.insert(command.end(), words.begin(), words.end());
    }
    return command;
  }

  /// Waits for the compiler, and publishes what it made under `key` unless that is empty.
  void collect(Process& process, const std::string& name, const CacheKey& key) const {
    const bool succeeded = process.finish(options_.poll);
    for (const std::string& flag : tuning_flags()) {
      if (!succeeded && process.output().find(flag) != std::string::npos) throw TuningRefused();
    }
    ++compiler_runs;
    const std::optional<std::string> bytes = read_file(folder_ / name);
    if (!succeeded || !bytes) fail(process);
    if (publishing_ && !key.content.empty()) cache_.publish(key, *bytes);
  }

  [[noreturn]] void fail(const Process& process) const {
    for (const int full : {ENOSPC, EDQUOT}) {
      if (process.output().find(std::generic_category().message(full)) != std::string::npos) {
        throw std::system_error(full, std::generic_category(), folder_.parent_path().string());
      }
    }
    if (refuses_extension(process.output(), isa_)) throw ExtensionRefused();
    const std::string name = cat("failed-", key_.content, ".log");
    const fs::path log = publishing_ ? cache_.folder() / name : fs::path(cat(folder_.string(), '-', name));
    write_private_file(folder_ / name, cat(join(process.command(), " "), "\n\n", process.output(), "\nkernel.cpp:\n",
                                           kernel_, "\nSupport units:\n", join(support_, "\n")));
    fs::rename(folder_ / name, log);
    throw Error(ErrorKind::Toolchain,
                cat(compiler_->command[0], " could not compile this kernel (", first_complaint(process.output()),
                    "). Its output is in ", log.string(),
                    ". `tilewright doctor` checks the compiler; TILEWRIGHT_INTERPRET=1 runs without one."));
  }

  const BuildOptions& options_;
  std::string kernel_;
  const std::vector<std::string>& support_;
  std::vector<std::string> flags_;  ///< As asked for.
  Isa isa_;                         ///< What is being tried.
  std::optional<Compiler> compiler_;
  Cache cache_;
  CacheKey key_;
  fs::path folder_;
  bool publishing_ = true;
};

}  // namespace

Binary build_binary(const cpu::Source& source, const BuildOptions& options) {
  return KernelBuild(source, options).run();
}

BuildCounts build_counts() { return {compiler_runs, cache_hits}; }

}  // namespace tw
