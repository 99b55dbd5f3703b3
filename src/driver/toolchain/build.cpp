#include "driver/toolchain/build.h"

#include <dlfcn.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <set>

#include "driver/toolchain/compilation.h"
#include "driver/toolchain/digest.h"
#include "driver/toolchain/files.h"
#include "driver/toolchain/process.h"
#include "driver/toolchain/tilelib.h"
#include "support/error.h"
#include "support/text.h"

namespace tw {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr const char* kLibrary = "library.so";

/// By a compiler's identity and the set that was asked for. Only tools that refuse the best options have an entry.
thread_local std::map<std::pair<std::string, Isa>, IsaOptions> accepted_options;

Words concatenate(const std::vector<Words>& lists) {
  Words all;
  for (const Words& words : lists) all.insert(all.end(), words.begin(), words.end());
  return all;
}

/// One build in one folder. It throws std::system_error if the fault lies with the place.
class Build {
 public:
  Build(const Compiler& compiler, const BuildPlan& plan, const Cache& cache, bool is_in_cache)
      : compiler_(compiler),
        plan_(plan),
        cache_(cache),
        is_in_cache_(is_in_cache),
        work_(is_in_cache ? cache.workplace() : fs::temp_directory_path()) {
    if (const auto exposed = exposed_part(work_.path())) {
      throw std::system_error(std::make_error_code(std::errc::permission_denied),
                              cat("other users can write to ", exposed->string()));
    }
    for (const auto& [path, text] : embedded_files())
      if (path.starts_with("tilelib/")) write(path, text);
    for (const auto& [path, text] : plan.files) write(path, text);
  }

  BuildResult run(const std::function<void(const fs::path&)>& use) {
    std::optional<CompileFailure> failure = compile_and_link();
    // Testing the tools beforehand would cost every user time, for the sake of the few whose tools are old.
    if (failure && find_accepted_options()) failure = compile_and_link();
    if (failure && plan_.is_for_host && failure->output.find("internal compiler error") != std::string::npos) {
      // Such crashes are nearly all in passes that only -O2 runs, and a slower kernel is better than none.
      last_resort_ = {"-O1"};
      failure = compile_and_link();
    }
    if (failure) report(*failure);
    use(work_.path() / kLibrary);
    return {.downgrades = downgrades(), .is_less_optimised = !last_resort_.empty()};
  }

 private:
  struct Job {
    std::unique_ptr<Process> process;
    std::string output_file;
    std::optional<CacheKey> key;
  };

  void write(const fs::path& path, std::string_view bytes) const {
    if (path.has_parent_path()) make_private_folders(work_.path() / path.parent_path());
    write_private_file(work_.path() / path, bytes);
  }

  [[nodiscard]] IsaOptions options_for(Isa isa) const {
    const auto found = accepted_options.find({compiler_.identity, isa});
    return found != accepted_options.end() ? found->second : isa_options(isa).front();
  }

  [[nodiscard]] std::map<Isa, Isa> downgrades() const {
    std::map<Isa, Isa> found;
    for (const Unit& unit : plan_.units)
      if (const Isa used = options_for(unit.isa).isa; used != unit.isa) found[unit.isa] = used;
    return found;
  }

  [[nodiscard]] Words command(const IsaOptions& options, const Words& flags, const Words& arguments) const {
    if (!plan_.is_for_host) return concatenate({compiler_.command, flags, arguments});
    return concatenate({compiler_.command,
                        options.tuning_flags,
                        unit_flags(options.isa),
                        {"-Itilelib", cat("-fdebug-prefix-map=", work_.path().string(), "=.")},
                        flags,
                        last_resort_,
                        arguments});
  }

  /// It is that of what was asked for, so that a process with old tools finds the object at once.
  [[nodiscard]] std::optional<CacheKey> object_key(const Unit& unit) const {
    if (!unit.caches_object) return std::nullopt;
    const Words parts = {unit.name, unit.text, join(unit.flags, " "), toolchain_settings(unit.isa)};
    return CacheKey{digest_of_all(parts), compiler_.identity, ".o"};
  }

  /// Writes each unit's cached object or else its source, and returns the latter units.
  [[nodiscard]] std::vector<const Unit*> write_units() const {
    std::vector<const Unit*> missing;
    for (const Unit& unit : plan_.units) {
      const std::optional<CacheKey> key = object_key(unit);
      if (const auto entry = key ? cache_.find(*key) : std::nullopt) {
        write(unit.name + ".o", entry->bytes);
      } else {
        write(unit.name + ".cpp", unit.text);
        missing.push_back(&unit);
      }
    }
    return missing;
  }

  std::optional<CompileFailure> compile_and_link() {
    if (const auto refused = downgrades(); !refused.empty() && !plan_.allows_downgrades) {
      throw Error(ErrorKind::Toolchain, cat(too_old_for(compiler_, refused.begin()->first), ", which ", plan_.subject,
                                            " needs. Update them."));
    }
    const std::vector<const Unit*> missing = write_units();
    // A lone unit whose object is not kept is compiled by the command that links, which saves a process.
    const Unit* lone = missing.size() == 1 && !missing[0]->caches_object ? missing[0] : nullptr;
    if (lone == nullptr) {
      if (auto failure = compile(missing)) return failure;
    }
    Words arguments;
    for (const Unit& unit : plan_.units) arguments.push_back(unit.name + (&unit == lone ? ".cpp" : ".o"));
    arguments = concatenate({arguments, {"-shared"}, plan_.link_flags, {"-o", kLibrary}});
    const Words link = lone != nullptr ? command(options_for(lone->isa), lone->flags, arguments)
                                       : command({Isa::Baseline}, {}, arguments);
    return finish({std::make_unique<Process>(link, work_.path()), kLibrary, plan_.key});
  }

  [[nodiscard]] std::optional<CompileFailure> compile(const std::vector<const Unit*>& units) const {
    std::deque<Job> running;
    for (auto next = units.begin(); next != units.end() || !running.empty(); running.pop_front()) {
      for (; next != units.end() && std::ssize(running) < plan_.jobs; ++next) {
        const Unit& unit = **next;
        const std::string object = unit.name + ".o";
        const Words words = command(options_for(unit.isa), unit.flags, {"-c", unit.name + ".cpp", "-o", object});
        running.push_back({std::make_unique<Process>(words, work_.path()), object, object_key(unit)});
      }
      if (auto failure = finish(running.front())) return failure;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<CompileFailure> finish(const Job& job) const {
    const bool succeeded = job.process->finish(plan_.poll);
    count_compiler_run();
    const std::optional<std::string> bytes = read_file(work_.path() / job.output_file);
    if (succeeded && bytes) {
      if (is_in_cache_ && job.key) cache_.publish(*job.key, *bytes);
      return std::nullopt;
    }
    // A compiler fails alike on a full disk, which writing as much as it would shows.
    constexpr std::size_t kRoom = 4 << 20;
    write("room", std::string(kRoom, ' '));
    fs::remove(work_.path() / "room");
    return CompileFailure{
        .compiler = compiler_.command[0],
        .subject = plan_.subject,
        .command = join(job.process->command(), " "),
        .output = job.process->output(),
        .source = join(plan_.units, "\n", [](const Unit& unit) { return cat(unit.name, ".cpp:\n", unit.text); })};
  }

  /// Finds the best options that compile a test program, for each set. Returns whether any differ from those in use.
  [[nodiscard]] bool find_accepted_options() const {
    const auto is_accepted = [&](const IsaOptions& options) {
      write("trial.cpp", trial_program(options.isa));
      return Process(command(options, {}, {"-c", "trial.cpp", "-o", "trial.o"}), work_.path()).finish(plan_.poll);
    };
    std::set<Isa> isas;
    for (const Unit& unit : plan_.units) isas.insert(unit.isa);
    bool changed = false;
    for (const Isa isa : isas) {
      const std::vector<IsaOptions> candidates = isa_options(isa);
      if (candidates.size() == 1) continue;
      const auto best = std::ranges::find_if(candidates, is_accepted);
      if (best == candidates.end() || *best == options_for(isa)) continue;
      accepted_options[{compiler_.identity, isa}] = *best;
      changed = true;
    }
    return changed;
  }

  const Compiler& compiler_;
  const BuildPlan& plan_;
  const Cache& cache_;
  bool is_in_cache_;
  TemporaryFolder work_;
  Words last_resort_;
};

/// Throws std::system_error, since the fault lies with the place: it may forbid running code.
std::shared_ptr<void> open_library(const fs::path& path) {
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw std::system_error(std::make_error_code(std::errc::executable_format_error), dlerror());
  return {handle, dlclose};
}

}  // namespace

std::string BuildResult::cache_notice() const {
  return cache_problem.empty()
             ? ""
             : cat("Compiled kernels are not being cached, because ", cache_problem, ". ", kCacheAdvice);
}

BuildResult build_library(const Compiler& compiler, const BuildPlan& plan,
                          const std::function<void(const fs::path&)>& use) {
  const Cache cache;
  std::string problem = cache.problem();
  try {
    if (problem.empty()) return Build(compiler, plan, cache, true).run(use);
  } catch (const std::system_error& error) {
    problem = error.what();
  }
  try {
    BuildResult result = Build(compiler, plan, cache, false).run(use);
    result.cache_problem = problem;
    return result;
  } catch (const std::system_error& error) {
    throw Error(ErrorKind::Toolchain,
                cat("There is nowhere to build ", plan.subject, ", neither in the cache (", problem,
                    ") nor in the temporary folder (", error.what(), "). ", kCacheAdvice));
  }
}

std::shared_ptr<void> load_cached_library(const CacheKey& key) {
  const auto entry = Cache().find(key);
  if (!entry) return nullptr;
  try {
    return open_library(entry->path);
  } catch (const std::system_error&) {
    return nullptr;  // Just dropped by another process, or built against a newer C library.
  }
}

std::pair<std::shared_ptr<void>, BuildResult> build_and_load_library(const Compiler& compiler, const BuildPlan& plan) {
  std::shared_ptr<void> library;
  BuildResult result = build_library(compiler, plan, [&](const fs::path& built) {
    // The cache's copy is preferred, since debuggers and profilers will still find that file.
    library = load_cached_library(plan.key.value());
    if (!library) library = open_library(built);
  });
  return {std::move(library), std::move(result)};
}

}  // namespace tw
