#include "driver/toolchain/toolchain.h"

#include <gtest/gtest.h>

#include <csignal>
#include <cstdlib>
#include <map>
#include <thread>

#include "driver/toolchain/cache.h"
#include "driver/toolchain/compiler.h"
#include "driver/toolchain/digest.h"
#include "driver/toolchain/files.h"
#include "driver/toolchain/shared_library.h"
#include "runtime/run.h"
#include "support/error.h"
#include "support/text.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

cpu::Source source_of(const std::string& expression, const std::string& prelude = "") {
  return {cat("#include \"abi.h\"\n", prelude,
              "\nextern \"C\" __attribute__((visibility(\"default\"))) bool tilewright_main(const tl::Argument* a, "
              "tl::Context*) { *static_cast<int*>(a->data) = ",
              expression, "; return true; }\n")};
}

int result_of(const Binary& binary) {
  int result = 0;
  const tl::Argument argument{.data = &result};
  EXPECT_TRUE(binary.entry != nullptr && !runtime::run(binary.entry, &argument)) << binary.notice;
  return result;
}

bool mentions(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

class Toolchain : public testing::Test {
 protected:
  Toolchain() { set("TILEWRIGHT_CACHE_DIR", root() / "cache"); }
  void TearDown() override {
    for (const auto& [name, value] : saved_) {
      value.empty() ? unsetenv(name.c_str()) : setenv(name.c_str(), value.c_str(), 1);
    }
  }

  [[nodiscard]] const fs::path& root() const { return root_.path(); }

  void set(const std::string& name, const std::string& value) {
    saved_.try_emplace(name, environment(name.c_str()));
    setenv(name.c_str(), value.c_str(), 1);
  }

  /// Makes a shell script the compiler. In it, $real is the true one.
  void use_script(const std::string& text, const std::string& name = "compiler") {
    write_private_file(root() / name, cat("#!/bin/sh\nreal='", real_, "'\n", text, "\n"));
    fs::permissions(root() / name, fs::perms::owner_all);
    set("TILEWRIGHT_CXX", root() / name);
  }

  /// Builds a kernel, checks its result, and returns how many times a compiler ran.
  static std::int64_t runs_for(const cpu::Source& source, int expected, const BuildOptions& options = {}) {
    const std::int64_t before = build_counts().compiler_runs;
    EXPECT_EQ(result_of(build_binary(source, options)), expected);
    return build_counts().compiler_runs - before;
  }

  static std::string failure_of(const cpu::Source& source) {
    return message_of([&] { build_binary(source); });
  }

  static std::string failure_of_library(const std::string& text, Isa isa = Isa::Baseline) {
    return message_of([&] { build_shared_library({"libtest.so", {{"unit", text, isa}}, {"none"}}, {}); });
  }

  static std::string message_of(const std::function<void()>& build) {
    try {
      build();
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::Toolchain);
      return error.what();
    }
    return "no error";
  }

  static std::vector<fs::path> files(const std::string& suffix) {
    std::vector<fs::path> found;
    for (const auto& file : fs::directory_iterator(Cache().folder())) {
      if (file.path().extension() == suffix) found.push_back(file.path());
    }
    return found;
  }

 private:
  TemporaryFolder root_{fs::temp_directory_path()};
  std::string real_ = join(find_compiler().value().command, " ");
  std::map<std::string, std::string> saved_;
};

// The expected values are from Python's hashlib.blake2b(digest_size=16).
TEST(Digest, MatchesBlake2b) {
  std::string numbers;
  for (int number = 0; number < 200; ++number) numbers += to_string(number);
  EXPECT_EQ(digest(numbers.substr(0, 0)), "cae66941d9efbd404e4d88758ea67670");
  EXPECT_EQ(digest(numbers.substr(0, 3)), "5a427ec32d0a7c701ae3fd789c870fad");
  EXPECT_EQ(digest(numbers.substr(0, 128)), "1f2d81d0ec19aab0a9aed2790321f0fb");
  EXPECT_EQ(digest(numbers.substr(0, 129)), "e25de77e824a9755c0168b2392975dfc");
  EXPECT_EQ(digest(numbers.substr(0, 400)), "23f97d3c399f58411bfede35bb16bde9");
  EXPECT_NE(digest_of_all({"ab", "c"}), digest_of_all({"a", "bc"}));
}

TEST_F(Toolchain, CompilesOnceAndLeavesNothingElse) {
  set("TILEWRIGHT_CACHE_DIR", root() / "a b;$(c) 'd\" -e");
  EXPECT_EQ(runs_for(source_of("6 * 7"), 42), 1);
  const std::int64_t hits = build_counts().cache_hits;
  EXPECT_EQ(runs_for(source_of("6 * 7"), 42), 0);
  EXPECT_EQ(build_counts().cache_hits, hits + 1);
  EXPECT_EQ(Cache().usage().kernels, 1);
  EXPECT_TRUE(fs::is_empty(Cache().workplace()));
  EXPECT_EQ(fs::status(Cache().folder()).permissions(), fs::perms::owner_all);
}

TEST_F(Toolchain, TheKeyCoversWhatDecidesTheCode) {
  const cpu::Source source = source_of("VALUE", "#ifndef VALUE\n#define VALUE 1\n#endif");
  EXPECT_EQ(runs_for(source, 1), 1);
  EXPECT_EQ(runs_for(source, 1, {.debug = true}), 1);
  if (host_isa() != supported_isas()[0]) {
    EXPECT_EQ(runs_for(source, 1, {.isa = supported_isas()[0]}), 1);
  }
  use_script("exec $real -DVALUE=2 \"$@\"");
  EXPECT_EQ(runs_for(source, 2), 1);
  use_script("exec $real -DVALUE=2 \"$@\"", "moved, with a space");
  EXPECT_EQ(runs_for(source, 2), 0);
  set("TILEWRIGHT_CXXFLAGS", "-UVALUE -DVALUE=3");
  EXPECT_EQ(runs_for(source, 3), 1);
}

TEST_F(Toolchain, LineMarksCountOnlyWhenDebugging) {
  const cpu::Source here = source_of("1", "#line 5 \"here.py\"");
  const cpu::Source there = source_of("1", "  #line 9 \"there.py\"");
  EXPECT_EQ(runs_for(here, 1) + runs_for(there, 1), 1);
  EXPECT_EQ(runs_for(here, 1, {.debug = true}) + runs_for(there, 1, {.debug = true}), 2);
}

TEST_F(Toolchain, ASupportUnitIsCompiledOnce) {
  cpu::Source first = source_of("helper()", "int helper();");
  cpu::Source second = source_of("helper() + 1", "int helper();");
  first.support = second.support = {"int helper() { return 5; }"};
  EXPECT_EQ(runs_for(first, 5), 3);
  EXPECT_EQ(runs_for(second, 6), 1);
  second.support = {"int helper() { return 8; }"};
  EXPECT_EQ(runs_for(second, 9), 3);
}

TEST_F(Toolchain, ACompilerThatRefusesTuningFlagsGoesWithout) {
  const Isa isa = processor_runs(Isa::Avx2) ? Isa::Avx2 : host_isa();
  use_script(R"(for flag; do case $flag in -mmove*) echo "unknown argument: '$flag'"; exit 1;; esac; done
                exec $real "$@")");
  cpu::Source source = source_of("helper()", "int helper();");
  source.support = {"int helper() { return 5; }"};
  EXPECT_GT(runs_for(source, 5, {.isa = isa}), 0);
  EXPECT_EQ(runs_for(source, 5, {.isa = isa}), 0);
  EXPECT_EQ(runs_for(source_of("6"), 6, {.isa = isa}), 1);
  EXPECT_TRUE(files(".log").empty());
}

// Nothing that these kernels do needs a vector, so they run on any processor of the family.
TEST_F(Toolchain, ToolsTooOldForAnExtensionGoWithout) {
#ifdef __x86_64__
  const Isa asked = Isa::Amx;
  const std::string newest = "-mamx-tile";
  const std::string oldest = "-mavx512vnni";
  const std::string macro = "__AMX_INT8__";
#else
  const Isa asked = Isa::NeonDot;
  const std::string newest = "-march=armv8.2-a+dotprod";
  const std::string oldest = newest;
  const std::string macro = "__ARM_FEATURE_DOTPROD";
#endif
  const std::string support = cat("int helper() { return 5; }\n#ifdef ", macro, '\n', trial_program(asked), "#endif\n");
  int version = 0;
  const auto notice_if = [&](const std::string& refusal) {
    use_script(cat(refusal, "\nexec $real \"$@\" # Version ", ++version));
    cpu::Source source = source_of("helper()", "int helper();");
    source.support = {support};
    const Binary binary = build_binary(source, {.isa = asked});
    EXPECT_EQ(result_of(binary), 5);
    EXPECT_EQ(runs_for(source, 5, {.isa = asked}), 0);
    return binary.notice;
  };
  const auto refusing = [](const std::string& flag) { return cat("case \"$*\" in *", flag, "*) exit 1;; esac"); };
  const std::string one_down =
      cat("too old for ", asked, ", so this kernel is compiled for ", *without_extension(asked));
  EXPECT_EQ(notice_if(""), "");
  EXPECT_TRUE(mentions(notice_if(refusing(newest)), one_down + '.'));
  EXPECT_TRUE(mentions(notice_if(refusing(oldest)), asked == Isa::Amx ? "compiled for avx512." : "compiled for neon."));
  // An assembler that lacks an instruction, under a compiler that takes the flag.
  EXPECT_TRUE(mentions(notice_if("sed -i 's/tilerelease\\|sdot/unknown/' *.cpp"), one_down + '.'));
  EXPECT_TRUE(mentions(failure_of_library(support, asked), cat("too old for ", asked, ", which libtest.so needs")));
  EXPECT_TRUE(files(".log").empty());
  EXPECT_THROW(build_binary(source_of("1", "asm(\"no_such_instruction\");"), {.isa = asked}), Error);
}

TEST_F(Toolchain, WithNoCompilerTheCacheStillServes) {
  runs_for(source_of("1"), 1);
  set("TILEWRIGHT_CXX", "/no/such/compiler");
  EXPECT_EQ(runs_for(source_of("1"), 1), 0);
  const Binary missing = build_binary(source_of("2"));
  EXPECT_EQ(missing.entry, nullptr);
  EXPECT_TRUE(mentions(missing.notice, "No C++ compiler was found at '/no/such/compiler'")) << missing.notice;
}

TEST_F(Toolchain, ADamagedEntryIsRebuilt) {
  runs_for(source_of("2"), 2);
  const std::string other = *read_file(files(".so").at(0));
  Cache().trim(0);
  runs_for(source_of("1"), 1);
  const fs::path entry = files(".so").at(0);
  const std::string good = *read_file(entry);
  std::string flipped = good;
  flipped[good.size() / 2] ^= 1;
  for (const std::string& damaged : {std::string(), good.substr(0, good.size() / 2), flipped, good + "x", other}) {
    write_private_file(entry, damaged);
    EXPECT_EQ(runs_for(source_of("1"), 1), 1);
  }
  EXPECT_EQ(runs_for(source_of("1"), 1), 0);
}

TEST_F(Toolchain, NothingIsLoadedThatOthersCouldHaveWritten) {
  runs_for(source_of("1"), 1);
  for (const fs::path& folder : {Cache().folder(), Cache().folder().parent_path()}) {
    fs::permissions(folder, fs::perms::all);
    EXPECT_EQ(runs_for(source_of("1"), 1), 1);
    const std::string notice = build_binary(source_of("1")).notice;
    EXPECT_TRUE(mentions(notice, "because other users can write to " + folder.string() + ".")) << notice;
    fs::permissions(folder, fs::perms::owner_all);
  }
  EXPECT_EQ(runs_for(source_of("1"), 1), 0);
  fs::permissions(files(".so").at(0), fs::perms::all);
  EXPECT_EQ(runs_for(source_of("1"), 1), 1);
}

TEST_F(Toolchain, AFolderThatCannotBeWrittenOnlyCostsTime) {
  runs_for(source_of("1"), 1);
  // Permissions do not stop the superuser, but a file in a folder's place stops anyone.
  const fs::path workplace = Cache().workplace();
  fs::remove(workplace);
  write_private_file(workplace, "");
  EXPECT_EQ(runs_for(source_of("1"), 1), 0);
  const Binary binary = build_binary(source_of("2"));
  EXPECT_EQ(result_of(binary), 2);
  EXPECT_TRUE(mentions(binary.notice, "not being cached")) << binary.notice;

  set("TILEWRIGHT_CACHE_DIR", workplace / "below");
  EXPECT_EQ(runs_for(source_of("3"), 3), 1);
  set("TMPDIR", workplace);
  EXPECT_TRUE(mentions(failure_of(source_of("4")), "neither in the cache"));
}

TEST_F(Toolchain, AFullDiskMovesTheBuildElsewhere) {
  // `room` is the file that a failed build writes, to see if it can.
  use_script("case $PWD in */compiled-v*) ln -s /dev/full room; exit 1;; esac; exec $real \"$@\"");
  const Binary binary = build_binary(source_of("1"));
  EXPECT_EQ(result_of(binary), 1);
  EXPECT_TRUE(mentions(binary.notice, "the disk is full")) << binary.notice;
}

TEST_F(Toolchain, TheLeastRecentlyUsedEntriesGo) {
  set("TILEWRIGHT_CACHE_MB", "0.1");
  const Cache cache;
  const auto key = [](int number) { return CacheKey{cat("entry", number), "compiler", ".so"}; };
  for (int number = 0; number < 30; ++number) {
    cache.publish(key(number), std::string(10000, 'x'));
    EXPECT_LE(cache.usage().bytes, cache.limit());
    for (const fs::path& file : files(".so"))
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::minutes(1));
    EXPECT_TRUE(cache.find(key(0)));
  }
  EXPECT_TRUE(cache.find(key(25)));
  EXPECT_FALSE(cache.find(key(15)));
  set("TILEWRIGHT_CACHE_MB", "0");
  EXPECT_EQ(runs_for(source_of("1"), 1), 1);
  EXPECT_EQ(Cache().usage().bytes, 0);
}

TEST_F(Toolchain, WhatAKilledProcessLeftIsClearedLater) {
  const fs::path workplace = Cache().workplace();
  make_private_folders(workplace / "old" / "tilelib");
  make_private_folders(workplace / "in use");
  fs::last_write_time(workplace / "old", fs::file_time_type::clock::now() - std::chrono::hours(25));
  runs_for(source_of("1"), 1);
  EXPECT_FALSE(fs::exists(workplace / "old"));
  EXPECT_TRUE(fs::exists(workplace / "in use"));
}

TEST_F(Toolchain, AFailureIsOneLineThatNamesALog) {
  const std::string message = failure_of(source_of("not_declared + nor_this"));
  ASSERT_EQ(files(".log").size(), 1U);
  EXPECT_TRUE(mentions(message, files(".log")[0])) << message;
  EXPECT_FALSE(mentions(message, "\n") || mentions(message, "nor_this")) << message;
  EXPECT_TRUE(mentions(*read_file(files(".log")[0]), "nor_this"));
  EXPECT_EQ(Cache().usage().kernels, 0);

  EXPECT_TRUE(mentions(failure_of_library("not_a_type x;"), "could not compile libtest.so (error: "));
  EXPECT_EQ(files(".log").size(), 2U);

  use_script("kill -KILL $$");
  EXPECT_TRUE(mentions(failure_of(source_of("1")), "ended by signal 9"));
  use_script("exit 0");
  EXPECT_TRUE(mentions(failure_of(source_of("1")), "could not compile this kernel (no message)"));
}

TEST_F(Toolchain, BadSettingsAreNamed) {
  for (const auto& [name, value] : std::map<std::string, std::string>{
           {"TILEWRIGHT_CACHE_MB", "1GB"}, {"TILEWRIGHT_ISA", "sse9"}, {"TILEWRIGHT_CXXFLAGS", "-Ofast"}}) {
    set(name, value);
    const std::string message = failure_of(source_of("1"));
    EXPECT_TRUE(mentions(message, name) && mentions(message, value)) << message;
    set(name, "");
  }
}

TEST_F(Toolchain, AnInterruptStopsTheCompilerAndItsChildren) {
  const fs::path marker = root() / "child";
  use_script(cat("sleep 600 & echo $! > '", marker.string(), "'; wait"));
  const auto interrupt = [&] {
    if (read_file(marker).value_or("").ends_with('\n')) throw std::logic_error("interrupted");
  };
  EXPECT_THROW(build_binary(source_of("1"), {.poll = interrupt}), std::logic_error);
  EXPECT_TRUE(fs::is_empty(Cache().workplace()));
  const fs::path program = cat("/proc/", std::stoi(*read_file(marker)), "/exe");
  for (int tries = 0; tries < 3000 && fs::exists(program); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  EXPECT_FALSE(fs::exists(program));
}

TEST_F(Toolchain, WorksInAnApplicationThatIgnoresItsChildren) {
  const auto before = std::signal(SIGCHLD, SIG_IGN);
  EXPECT_EQ(runs_for(source_of("1"), 1), 1);
  EXPECT_TRUE(mentions(failure_of(source_of("not_declared")), "not_declared"));
  std::signal(SIGCHLD, before);
}

TEST_F(Toolchain, ThreadsMayBuildTheSameKernelAtOnce) {
  std::vector<std::jthread> threads;
  for (int index = 0; index < 4; ++index) threads.emplace_back([] { runs_for(source_of("7"), 7); });
  threads.clear();
  EXPECT_EQ(Cache().usage().kernels, 1);
}

}  // namespace
}  // namespace tw
