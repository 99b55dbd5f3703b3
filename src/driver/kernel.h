#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "abi.h"
#include "driver/arguments/launch_value.h"
#include "driver/arguments/layouts.h"
#include "driver/cuda/target.h"
#include "driver/toolchain/toolchain.h"
#include "ir/program.h"

namespace tw {

class Profile;

struct KernelOptions {
  std::int64_t workspace_limit = 0;  ///< In bytes. 0 is no limit.
  bool debug_info = false;
  /// If set, the kernel is compiled to time itself, and its launches are recorded here. Only `Kernel::run` can then
  /// call its entries.
  std::shared_ptr<Profile> profile;
};

/// How a compilation or an interpretation reaches whoever waits for it. Either function may be empty, and either may
/// throw.
struct LaunchHooks {
  std::function<void()> poll;
  std::function<void(const std::string&)> notify;
  cuda::Host gpu;
  bool is_trial = false;  ///< It is none of the user's calls, so no profile records it.
};

/// A recorded program and its compiled variants: one for each list of layouts that it has been launched with.
///
/// Any number of threads may use it at once. It holds no lock, so a forked child can use it too; the price is that two
/// threads which both need a new variant both lower it.
class Kernel {
 public:
  /// `equal_dims` are the pairs given to `Builder::assume_no_broadcast`.
  explicit Kernel(Program program, std::span<const std::pair<Sym, Sym>> equal_dims = {}, KernelOptions options = {});
  Kernel(const Kernel&) = delete;
  Kernel(Kernel&&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  Kernel& operator=(Kernel&&) = delete;
  ~Kernel();

  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] std::span<const ArgumentInfo> infos() const { return infos_; }
  /// The parameters before this one are the caller's.
  [[nodiscard]] std::size_t first_result() const { return infos_.size() - result_shapes_.size(); }
  [[nodiscard]] std::size_t variant_count() const;
  /// Of each variant, the newest first.
  [[nodiscard]] std::vector<std::vector<Layout>> variant_layouts() const;
  [[nodiscard]] const KernelOptions& options() const { return options_; }
  [[nodiscard]] cuda::Variants& gpu_variants() const { return *gpu_variants_; }
  /// A phrase for errors about a tensor parameter.
  [[nodiscard]] std::string argument_name(std::size_t parameter) const;

  /// Dynamic dims that these arguments would broadcast, unlike what was recorded. If there are any, the arguments need
  /// a recording in which those dims are static.
  [[nodiscard]] std::vector<ArgumentDim> broadcast_dims(std::span<const tl::Argument> arguments) const;

  /// Refuses memory that cannot be used, and gives each result its shape and strides. The caller then allocates them.
  void prepare(std::span<tl::Argument> arguments) const;

  /// The layouts that `run` would compile for.
  [[nodiscard]] std::vector<Layout> layouts(std::span<tl::Argument> arguments) const;

  [[nodiscard]] std::vector<Pass> passes(const std::vector<Layout>& layouts) const;

  /// Compiles the variant for prepared arguments, unless that has been done. Gives its entry, which is null if there
  /// is no compiler.
  tl::Entry compile(std::span<tl::Argument> arguments, const LaunchHooks& hooks = {});

  /// Runs that variant or, with no compiler, the interpreter. A failed check throws.
  void run(std::span<tl::Argument> arguments, const LaunchHooks& hooks = {});
  /// The same, given what `compile` returned for these arguments.
  void run(tl::Entry entry, std::span<const tl::Argument> arguments, const LaunchHooks& hooks = {}) const;

  void interpret(std::span<const tl::Argument> arguments, const LaunchHooks& hooks = {}) const;

 private:
  struct Variant {
    std::vector<Layout> layouts;
    Binary binary;
    std::size_t number_in_profile = 0;
    std::size_t block_count = 0;
    const Variant* next = nullptr;
  };

  /// A dim that was taken not to broadcast against another, which only the kernel itself may be able to work out.
  struct Assumption {
    LaunchValue dim;
    std::optional<LaunchValue> other;
  };

  void assume_equal(const Sym& dim, const Sym& other);
  void check_memory(std::size_t parameter, const tl::Argument& argument) const;
  const Variant& variant_for(std::span<tl::Argument> arguments, const LaunchHooks& hooks);
  const Variant& add_variant(std::vector<Layout> layouts, const LaunchHooks& hooks);
  [[nodiscard]] std::optional<tl::Fault> run_profiled(tl::Entry entry, std::span<const tl::Argument> arguments,
                                                      bool is_recorded) const;
  [[nodiscard]] Error explain(const tl::Fault& fault) const;

  Program program_;
  KernelOptions options_;
  std::vector<ArgumentInfo> infos_;
  std::vector<std::vector<LaunchValue>> result_shapes_;
  std::vector<Assumption> assumptions_;
  std::atomic<const Variant*> variants_ = nullptr;  ///< A list that only grows, at its head.
  std::shared_ptr<cuda::Variants> gpu_variants_ = cuda::make_variants();
};

/// The size of a prepared result.
std::int64_t result_bytes(const tl::Argument& result, const ArgumentInfo& info);

/// Whether TILEWRIGHT_INTERPRET asks for the interpreter.
bool interpreter_requested();

}  // namespace tw
