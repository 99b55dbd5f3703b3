#include "bindings/compiler/call.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <optional>

#include "bindings/gil.h"
#include "bindings/ir.h"
#include "bindings/launch/cuda.h"
#include "builder/ops/core.h"
#include "driver/arguments/copies.h"
#include "driver/ascend/target.h"
#include "driver/lower.h"
#include "driver/toolkit/nan_finder.h"
#include "driver/toolkit/program_json.h"
#include "driver/tuning.h"
#include "interpreter/element.h"
#include "ir/printer.h"
#include "passes/analysis/explain.h"
#include "targets/cpu/emit.h"
#include "targets/cuda/target.h"

namespace tw::bindings {
namespace {

/// The elements as doubles if they are floats, and otherwise as 64-bit integers.
nb::bytes widen(const Observed& values) {
  const std::size_t bytes = info(values.dtype).bytes;
  std::vector<std::int64_t> wide(values.data.size() / bytes);
  for (std::size_t index = 0; index < wide.size(); ++index) {
    const interpreter::Element element = interpreter::load_element(values.dtype, &values.data[index * bytes]);
    wide[index] = is_float(values.dtype) ? std::bit_cast<std::int64_t>(interpreter::real_value(element))
                                         : interpreter::integer_value(element);
  }
  return nb::bytes(wide.data(), wide.size() * sizeof(std::int64_t));
}

class PythonObserver : public NanFinder {
 public:
  PythonObserver(const Program& program, std::span<const tl::Argument> arguments, nb::handle on_probe, bool check_nan)
      : NanFinder(program, arguments), on_probe_(on_probe), check_nan_(check_nan) {}

  void observe(const Op& op, std::span<const Observed> tensors, std::span<const std::int64_t> values,
               std::span<const LoopPosition> loops) override {
    const AcquiredGil locked;
    if (on_probe_.is_none()) return;
    nb::list copies;
    for (const Observed& tensor : tensors) copies.append(nb::cast(tensor, nb::rv_policy::copy));
    nb::list iterations;
    for (const LoopPosition& position : loops) iterations.append(position.iteration);
    on_probe_(op.as<Probe>().id, copies, std::vector(values.begin(), values.end()), iterations);
  }
  [[nodiscard]] bool wants_result(const Op& op) const override { return check_nan_ && NanFinder::wants_result(op); }
  void poll() override { raise_pending_signals(); }

 private:
  nb::handle on_probe_;
  bool check_nan_;
};

void add_probe(Builder& builder, int id, const std::vector<Value>& tensors, const std::vector<Sym>& values) {
  Op op{.code = OpCode::Observe};
  for (const Value tensor : tensors) op.inputs.push_back(ops::read(builder, tensor).tensor);
  Probe probe{.id = id};
  for (const Sym& value : values) probe.values.push_back(builder.resolve(value));
  op.attributes = std::move(probe);
  builder.emit(std::move(op));
}

class Call {
 public:
  Call(std::shared_ptr<Kernel> kernel, nb::handle notes, std::span<tl::Argument> arguments, cuda::Site site,
       nb::handle launcher)
      : kernel_(std::move(kernel)),
        notes_(nb::borrow(notes)),
        arguments_(arguments),
        site_(std::move(site)),
        launcher_(nb::borrow(launcher)) {}

  /// Once the launch is over, the caller's memory is no longer ours to touch.
  void close() { kernel_ = nullptr; }

  [[nodiscard]] ReadyCall ready() const { return {kernel(), arguments_, launcher_, site_}; }
  [[nodiscard]] nb::object notes() const { return notes_; }

  [[nodiscard]] nb::object copy() const {
    require_cpu(site_, "checking a call");
    auto copies = std::make_shared<ArgumentCopies>(kernel().infos(), arguments_);
    Call copied(kernel_, notes_, copies->arguments(), site_, launcher_);
    copied.copies_ = std::move(copies);
    return nb::cast(std::move(copied));
  }

  [[nodiscard]] nb::object variant() const {
    nb::list key;
    for (const Layout& layout : kernel().layouts(arguments_)) {
      key.append(nb::make_tuple(layout.row_major, layout.unit_dim, layout.same_as, layout.alias_class));
    }
    return nb::tuple(key);
  }

  [[nodiscard]] nb::typed<nb::list, Snapshot> lower(nb::handle on_graph, Stage last,
                                                    const std::optional<std::string>& chip) const {
    nb::list graphs;
    const auto add = [&](std::string_view pass, const Program& program) {
      if (program.stage > last) return false;
      const nb::object graph = nb::cast(Snapshot{std::string(pass), program});
      graphs.append(graph);
      if (!on_graph.is_none()) on_graph(graph);
      return true;
    };
    add("record", kernel().program());
    tw::lower(kernel().program(),
              chip == "cuda" ? cuda::pipeline(kernel().layouts(arguments_))
              : chip         ? ascend_passes(kernel(), arguments_, ascend::chip_named(*chip))
                             : kernel().passes(kernel().layouts(arguments_)),
              add);
    return graphs;
  }

  void compile() const {
    const ReleasedGil unlocked;
    kernel().compile(arguments_, python_hooks(launcher_));
  }

  void run() const { run_kernel(kernel(), arguments_, site_, launcher_, copies_ != nullptr); }

  /// For tests, which have copied the arguments to a GPU. A number has no address.
  void run_on_gpu(int device, const std::vector<std::optional<std::uintptr_t>>& addresses) const {
    std::vector<tl::Argument> moved(arguments_.begin(), arguments_.end());
    cuda::Site site{.device = device};
    for (std::size_t slot = 0; slot < moved.size(); ++slot) {
      site.is_number.push_back(!addresses.at(slot));
      if (addresses[slot]) moved[slot].data = reinterpret_cast<void*>(*addresses[slot]);
    }
    run_kernel(kernel(), moved, site, launcher_);
  }

  [[nodiscard]] double time(double duration) const {
    require_cpu(site_, "timing a call");
    const RunningKernels running;
    return time_launch(kernel(), arguments_, duration, python_hooks(launcher_, true));
  }

  [[nodiscard]] std::vector<int> size_class() const { return SizeClass(kernel(), arguments_).exponents(); }

  [[nodiscard]] nb::str recorded_text() const { return nb::str(lenient_text(to_string(kernel().program()))); }

  void interpret(const Snapshot* graph, nb::handle on_probe, bool check_nan) const {
    require_cpu(site_, "the interpreter");
    const Program& recorded = kernel().program();
    const Program& program = graph != nullptr ? graph->program : recorded;
    const ReleasedGil unlocked;
    static_cast<void>(kernel().layouts(arguments_));  // Lowered programs expect the strides that this leaves.
    PythonObserver observer(program, arguments_, on_probe, check_nan);
    tw::interpret(program, arguments_, &observer);
  }

  [[nodiscard]] std::size_t parameter_count() const { return kernel().infos().size(); }

  [[nodiscard]] std::vector<std::size_t> outputs() const {
    std::vector<std::size_t> slots;
    for (std::size_t slot = 0; slot < kernel().infos().size(); ++slot) {
      if (kernel().infos()[slot].written) slots.push_back(slot);
    }
    return slots;
  }

  [[nodiscard]] Observed read(std::size_t slot) const {
    require_cpu(site_, "reading an argument");
    if (slot >= kernel().infos().size()) throw nb::index_error("no such argument");
    return copy_values(arguments_[slot], kernel().infos()[slot]);
  }

  [[nodiscard]] nb::list places() const {
    nb::list places;
    for (std::size_t slot = 0; slot < arguments_.size(); ++slot) {
      const tl::Argument& argument = arguments_[slot];
      const ArgumentInfo& about = kernel().infos()[slot];
      const ByteRange range = bytes_spanned(argument, about);
      places.append(nb::make_tuple(to_string(about.dtype), std::vector(argument.shape, argument.shape + about.rank),
                                   std::vector(argument.strides, argument.strides + about.rank),
                                   reinterpret_cast<std::uintptr_t>(argument.data), range.begin, range.end));
    }
    return places;
  }

 private:
  [[nodiscard]] Kernel& kernel() const {
    if (!kernel_) internal_error("a launch was used after it ended");
    return *kernel_;
  }

  std::shared_ptr<Kernel> kernel_;
  nb::object notes_;
  std::span<tl::Argument> arguments_;
  cuda::Site site_;
  nb::object launcher_;
  std::shared_ptr<ArgumentCopies> copies_;
};

}  // namespace

nb::object lenient_text(const std::string& text) {
  return take_result(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

nb::str json_text(const std::string& text) {
  return nb::str(take_result(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace")));
}

RemarksList remarks_list(const std::vector<Remark>& remarks) {
  nb::list listed;
  for (const auto& [where, text] : remarks) {
    if (!where) continue;
    listed.append(
        nb::make_tuple(lenient_text(where->file), where->line, lenient_text(where->text), lenient_text(text)));
  }
  return listed;
}

ReadyCall ready_call(nb::handle call) { return nb::cast<const Call&>(call).ready(); }

LaunchHooks python_hooks(nb::handle launcher, bool is_trial) {
  const auto notify = [launcher](const std::string& notice) {
    const AcquiredGil locked;
    launcher.attr("_notify")(lenient_text(notice));
  };
  return {.poll = raise_pending_signals, .notify = notify, .gpu = python_host(launcher), .is_trial = is_trial};
}

void run_kernel(Kernel& kernel, std::span<tl::Argument> arguments, const cuda::Site& site, nb::handle launcher,
                bool is_trial) {
  const bool interpreted = interpreter_requested();  // With the GIL, under which Python changes the environment.
  if (interpreted) require_cpu(site, "the interpreter");
  const RunningKernels running;
  if (interpreted) {
    kernel.interpret(arguments, python_hooks(launcher));
  } else if (site.device >= 0) {
    cuda::launch(kernel, arguments, site, python_host(launcher));
  } else {
    kernel.run(arguments, python_hooks(launcher, is_trial));
  }
}

bool run_action(nb::handle action, const Specialisation& specialisation, std::span<tl::Argument> arguments,
                const cuda::Site& site, nb::handle launcher) {
  const nb::object call = nb::cast(Call(specialisation.kernel(), specialisation.notes(), arguments, site, launcher));
  const std::unique_ptr<Call, void (*)(Call*)> closer(nb::inst_ptr<Call>(call), [](Call* open) { open->close(); });
  return action(call).ptr() != Py_False;
}

void bind_call(nb::module_& module) {
  using namespace nb::literals;
  module.def("interpreter_requested", interpreter_requested);
  module.def("observe", add_probe, "builder"_a, "id"_a, "tensors"_a, "values"_a);

  nb::class_<Observed>(module, "Values", "A copy of a tensor's valid elements.")
      .def_ro("dtype", &Observed::dtype)
      .def_prop_ro("is_float", [](const Observed& values) { return is_float(values.dtype); })
      .def_ro("shape", &Observed::shape)
      .def_prop_ro("stored", [](const Observed& values) { return nb::bytes(values.data.data(), values.data.size()); })
      .def_prop_ro("widened", widen);

  nb::enum_<Stage>(module, "Stage")
      .value("Recorded", Stage::Recorded)
      .value("Tensor", Stage::Tensor)
      .value("Tile", Stage::Tile)
      .value("Block", Stage::Block)
      .value("Execute", Stage::Execute);

  nb::class_<Snapshot>(module, "Graph", "A kernel's program, as one pass left it.")
      .def_ro("after", &Snapshot::after)
      .def_prop_ro("stage", [](const Snapshot& graph) { return graph.program.stage; })
      .def_prop_ro("text", [](const Snapshot& graph) { return nb::str(lenient_text(to_string(graph.program))); })
      .def(
          "explain", [](const Snapshot& graph) { return remarks_list(explain(graph.program)); },
          "The file, number and text of a line, and a note on it.")
      .def("emit", [](const Snapshot& graph) { return nb::str(lenient_text(cpu::emit(graph.program).kernel)); });

  nb::class_<Call>(module, "Call", "A launch whose arguments are ready.")
      .def("copy", &Call::copy, nb::sig("def copy(self) -> Call"), "The same launch on copies of the arguments.")
      .def_prop_ro("notes", &Call::notes, nb::sig("def notes(self) -> typing.Any"))
      .def_prop_ro("variant", &Call::variant, "Equal for launches of one recording that share compiled code.")
      .def_prop_ro("is_on_gpu", [](const Call& call) { return call.ready().site.device >= 0; })
      .def_prop_ro("parameter_count", &Call::parameter_count)
      .def_prop_ro("outputs", &Call::outputs, "The positions of the program's parameters that it writes.")
      .def("lower", &Call::lower, "on_graph"_a = nb::none(), "last"_a = Stage::Execute, "chip"_a = nb::none(),
           "The recorded graph, then the graph after each pass.")
      .def("compile", &Call::compile)
      .def("run", &Call::run)
      .def("run_on_gpu", &Call::run_on_gpu, "device"_a, "addresses"_a)
      .def("time", &Call::time, "duration"_a, "The seconds that it takes, on copies of what it writes.")
      .def_prop_ro("size_class", &Call::size_class, "Equal for launches of one recording that share a tuning.")
      .def_prop_ro("recorded_text", &Call::recorded_text)
      .def("interpret", &Call::interpret, "graph"_a = nb::none(), "on_probe"_a = nb::none(), "check_nan"_a = false)
      .def("places", &Call::places, nb::sig("def places(self) -> list[typing.Any]"),
           "For each argument: its dtype, shape, strides and address, and the range of its bytes.")
      .def("read", &Call::read, "slot"_a);
}

}  // namespace tw::bindings
