#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "bindings/launch/arguments.h"
#include "bindings/launch/specialisation.h"
#include "driver/capture/capture.h"

namespace tw::bindings {

/// A `Capture`, and the Python arrays whose memory it uses. See `pypto._kernel.capturing.graph.Graph`, which is the
/// `host` here.
class CapturedGraph : public std::enable_shared_from_this<CapturedGraph> {
 public:
  /// The graph that is capturing this thread's launches, or null.
  static std::shared_ptr<CapturedGraph> capturing();

  void begin();
  void add_array_input(nb::handle host, const nb::str& name, nb::handle array);
  /// Launches will be given `placeholder` in place of the number.
  void add_number_input(const nb::str& name, nb::handle placeholder, nb::handle number);
  void add_output(nb::handle host, nb::handle array);
  /// Whether a launch may take some of this array's memory.
  [[nodiscard]] bool touches(nb::handle array) const;
  /// Whether a replay may replace or write some of this array's memory.
  [[nodiscard]] bool changes(nb::handle array) const;
  /// Python has used these dims of the array, a bit for each. A replay that changes any such dim first gives the shapes
  /// of all these arrays to the host's `_check_sizes`. Call it once the last launch has been added.
  void watch_sizes(nb::handle array, const std::string& name, unsigned dims);
  /// Sets whether the host answers for the next launches: no tracer is active, and they suit any sizes that it allows.
  void trust(bool trusts) { trusts_ = trusts; }
  /// The caller sees to it that no array changes its memory or needs gradients, and that none needs a new version.
  void vouch() { is_vouched_for_ = true; }
  [[nodiscard]] bool trusts() const { return trusts_; }
  void end(bool succeeded);

  /// Gives a list of the outputs.
  nb::list replay(nb::handle host, const nb::dict& inputs);
  /// Replaces inputs, and runs nothing.
  void replace(nb::handle host, const nb::dict& inputs);
  [[nodiscard]] std::size_t launch_count() const { return capture_.launch_count(); }

  // The steps of a launch that is being captured.

  /// Before the arguments are read: puts numbers in place of their placeholders.
  void resolve_numbers(Arguments& arguments) const;
  /// Before it runs: refuses what a replay could not repeat.
  void check(const Specialisation& specialisation, const Arguments& arguments) const;
  /// After it has run.
  void add_launch(const Specialisation& specialisation, const Arguments& arguments,
                  std::span<const nb::object> results);

 private:
  using Id = Capture::Id;
  enum class State : std::uint8_t { New, Capturing, Failed, Ready, Replaying };

  /// An operand's array, and what it was like when it was last read. A number or a view has none.
  struct Held {
    nb::object object;
    Array array;
    tl::Argument place{};

    static std::optional<Held> read(nb::handle object);
    [[nodiscard]] ArgumentInfo info() const;
    [[nodiscard]] bool is_like(const Array& other, const tl::Argument& other_place) const;
  };
  using Replacements = std::vector<std::pair<Id, Held>>;

  struct Number {
    Id id;
    nb::object placeholder;
    nb::object value;
  };

  struct Watched {
    Id id;
    int rank;
    unsigned dims;
    tl::Argument allowed;  ///< The last place that the host was content with.
  };

  static Held read_given(nb::handle host, nb::handle array, const std::string& name);
  void require_capturing(const char* method) const;
  void require_ready() const;
  std::string new_input_name(const nb::str& name) const;
  Id hold(Capture::Role role, std::string name, Held held);
  [[nodiscard]] std::optional<Id> find(const Held& held) const;
  Id operand_for(const Kernel& kernel, const Actual& actual);

  Id input_named(nb::handle name) const;
  std::int64_t read_number(nb::handle host, const Number& number, nb::handle value) const;
  Held read_replacement(nb::handle host, Id id, nb::handle value) const;
  void check_arrays(const Replacements& replaced) const;
  void check_sizes(nb::handle host);
  [[nodiscard]] bool must_follow(Id result);
  void rebind(nb::handle host, const nb::dict& inputs);
  void list_written();

  State state_ = State::New;
  Capture capture_;
  std::vector<Held> held_;                       ///< By operand.
  std::vector<Id> arrays_;                       ///< The operands that have one.
  std::unordered_map<PyObject*, Id> by_object_;  ///< While capturing.
  nb::dict inputs_;                              ///< From a name to its operand.
  std::vector<Number> numbers_;
  std::vector<Id> outputs_;
  std::vector<Watched> watched_;
  bool trusts_ = false;
  bool is_vouched_for_ = false;
  nb::object written_;  ///< A tuple of the PyTorch tensors that a replay changes, or null.
};

void bind_graph(nb::module_& module);

}  // namespace tw::bindings
