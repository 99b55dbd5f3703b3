#include "driver/toolchain/shared_library.h"

#include <algorithm>
#include <deque>
#include <memory>

#include "driver/toolchain/cache.h"
#include "driver/toolchain/compiler.h"
#include "driver/toolchain/digest.h"
#include "driver/toolchain/files.h"
#include "driver/toolchain/process.h"
#include "driver/toolchain/tilelib.h"
#include "runtime/threads.h"
#include "support/error.h"
#include "support/text.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

Compiler required_compiler() {
  if (const std::optional<Compiler> compiler = find_compiler()) return *compiler;
  throw Error(ErrorKind::Toolchain,
              "building a library needs a C++ compiler: install g++ or clang++, or set TILEWRIGHT_CXX");
}

fs::path workplace_of(const Cache& cache) {
  try {
    return cache.problem().empty() ? cache.workplace() : fs::temp_directory_path();
  } catch (const std::system_error&) {
    return fs::temp_directory_path();
  }
}

class LibraryBuild {
 public:
  explicit LibraryBuild(const std::function<void()>& poll)
      : poll_(poll), compiler_(required_compiler()), work_(workplace_of(cache_)) {
    for (const auto& [path, text] : embedded_files()) {
      make_private_folders((work_.path() / path).parent_path());
      write_private_file(work_.path() / path, text);
    }
  }

  std::string run(const SharedLibrary& library) {
    std::vector<std::string> command = compiler_.command;
    for (const Unit& unit : library.units) {
      start(unit);
      command.push_back(unit.name + ".o");
      if (std::ssize(running_) >= runtime::thread_count()) finish_oldest();
    }
    while (!running_.empty()) finish_oldest();

    write_private_file(work_.path() / "exports", cat("{ global: ", join(library.exported, "; "), "; local: *; };\n"));
    for (const auto& flags : {unit_flags(Isa::Baseline, false),
                              {"-shared", "-Wl,--version-script=exports", "-Wl,--gc-sections",
                               "-Wl,-soname," + library.file_name, "-pthread", "-ldl", "-o", "library.so"}}) {
      command.insert(command.end(), flags.begin(), flags.end());
    }
    Process link(command, work_.path());
    return product(link, link.finish(poll_), "library.so");
  }

 private:
  struct Running {
    const Unit* unit;
    CacheKey key;
    bool is_tuned;
    std::unique_ptr<Process> process;
  };

  static std::vector<std::string> flags_of(const Unit& unit) {
    std::vector<std::string> flags = unit_flags(unit.isa, false);
    flags.insert(flags.end(), {"-Itilelib", "-Isrc", "-Iinclude", "-ffunction-sections"});
    flags.insert(flags.end(), unit.flags.begin(), unit.flags.end());
    return flags;
  }

  [[nodiscard]] std::unique_ptr<Process> compile(const Unit& unit, bool is_tuned) const {
    std::vector<std::string> command = compiler_.command;
    for (const auto& words : {is_tuned ? gnu_tuning_flags(unit.isa) : std::vector<std::string>(),
                              flags_of(unit),
                              {cat("-fdebug-prefix-map=", work_.path().string(), "=."), "-c", unit.name + ".cpp", "-o",
                               unit.name + ".o"}}) {
      command.insert(command.end(), words.begin(), words.end());
    }
    return std::make_unique<Process>(command, work_.path());
  }

  void start(const Unit& unit) {
    const CacheKey key{digest_of_all({unit.name, unit.text, join(flags_of(unit), " "), std::string(tilelib_digest())}),
                       compiler_.identity, ".o"};
    if (const auto entry = cache_.find(key)) {
      write_private_file(work_.path() / (unit.name + ".o"), entry->bytes);
      return;
    }
    write_private_file(work_.path() / (unit.name + ".cpp"), unit.text);
    const bool is_tuned = !gnu_tuning_flags(unit.isa).empty();
    running_.push_back({&unit, key, is_tuned, compile(unit, is_tuned)});
  }

  void finish_oldest() {
    Running oldest = std::move(running_.front());
    running_.pop_front();
    bool succeeded = oldest.process->finish(poll_);
    if (!succeeded && oldest.is_tuned) {
      oldest.process = compile(*oldest.unit, false);
      succeeded = oldest.process->finish(poll_);
    }
    const std::string bytes = product(*oldest.process, succeeded, oldest.unit->name + ".o");
    try {
      if (cache_.problem().empty()) cache_.publish(oldest.key, bytes);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the library is right without the cache.
    }
  }

  [[nodiscard]] std::string product(const Process& process, bool succeeded, const std::string& name) const {
    const std::optional<std::string> bytes = read_file(work_.path() / name);
    if (succeeded && bytes) return *bytes;
    throw Error(ErrorKind::Toolchain,
                cat(compiler_.command[0], " could not make ", name, " (", first_complaint(process.output()), ')'));
  }

  const std::function<void()>& poll_;
  Compiler compiler_;
  Cache cache_;
  TemporaryFolder work_;
  std::deque<Running> running_;
};

}  // namespace

std::string build_shared_library(const SharedLibrary& library, const std::function<void()>& poll) {
  try {
    return LibraryBuild(poll).run(library);
  } catch (const std::system_error& error) {
    throw Error(ErrorKind::Toolchain, cat("the library could not be built: ", error.what()));
  }
}

}  // namespace tw
