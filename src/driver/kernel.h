#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "abi.h"
#include "driver/arguments/launch_value.h"
#include "driver/arguments/layouts.h"
#include "driver/target.h"
#include "ir/program.h"

namespace tw {

/// A recorded program and its compiled variants: one for each target and `VariantKey` that it has met.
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
  /// Of the variants that have been compiled, the newest first.
  [[nodiscard]] std::vector<VariantKey> keys_for(const Target& target) const;
  [[nodiscard]] const KernelOptions& options() const { return options_; }
  /// A phrase for errors about a tensor parameter.
  [[nodiscard]] std::string argument_name(std::size_t parameter) const;

  /// Dynamic dims that these arguments would broadcast, unlike what was recorded. If there are any, the arguments need
  /// a recording in which those dims are static.
  [[nodiscard]] std::vector<ArgumentDim> broadcast_dims(std::span<const tl::Argument> arguments) const;

  /// Refuses arguments whose dims are not what the program's parameters say, and integers below their bounds.
  void check_dims(std::span<const tl::Argument> arguments) const;

  /// Refuses memory that cannot be used, and gives each result its shape and strides. The caller then allocates them.
  void prepare(std::span<tl::Argument> arguments, bool needs_alignment = true) const;

  // These take prepared arguments, and give the strides that address nothing the values that compiled code expects.

  [[nodiscard]] std::vector<Layout> layouts(std::span<tl::Argument> arguments) const;
  [[nodiscard]] VariantKey key(const Target& target, std::span<tl::Argument> arguments) const;

  /// The variant for these arguments, which is compiled only the first time.
  const std::shared_ptr<Executable>& compile(const Target& target, std::span<tl::Argument> arguments, const Host& host);

  /// Launches the variant for the device that holds the arguments.
  void run(std::span<tl::Argument> arguments, const LaunchContext& context) {
    compile(context.placement.target(), arguments, context.host)->launch(arguments, context);
  }

 private:
  struct Variant {
    const Target* target;
    VariantKey key;
    std::shared_ptr<Executable> executable;
    const Variant* next;
  };

  /// A dim that was taken not to broadcast against another, which only the kernel itself may be able to work out.
  struct Assumption {
    LaunchValue dim;
    std::optional<LaunchValue> other;
  };

  struct RequiredDim {
    ArgumentDim where;
    LaunchValue size;  ///< Of an integer argument, the least.
  };

  void list_required_dims();
  void assume_equal(const Sym& dim, const Sym& other);
  void check_memory(std::size_t parameter, const tl::Argument& argument, bool needs_alignment) const;
  [[nodiscard]] std::vector<Example> examples(const Target& target, std::span<const tl::Argument> arguments) const;
  static const Variant* find_variant(const Variant* head, const Target& target, std::span<const Layout> layouts,
                                     std::span<const Example> examples);
  const Variant& add_variant(const Target& target, VariantKey key, const Host& host);

  Program program_;
  KernelOptions options_;
  std::vector<ArgumentInfo> infos_;
  std::vector<std::vector<LaunchValue>> result_shapes_;
  std::vector<Assumption> assumptions_;
  std::vector<RequiredDim> required_dims_;
  std::atomic<const Variant*> variants_ = nullptr;  ///< A list that only grows, at its head.
};

/// What this process has spent on lowering and compiling variants, summed over its threads.
double seconds_compiling();

}  // namespace tw
