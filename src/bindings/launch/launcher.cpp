#include "bindings/launch/launcher.h"

#include <structmember.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <new>
#include <string>
#include <utility>

#include "bindings/errors.h"
#include "bindings/launch/graph.h"
#include "bindings/launch/invocation.h"
#include "bindings/launch/torch.h"

namespace tw::bindings {
namespace {

/// Only a thread that holds the GIL touches this, but it can lose the GIL whenever Python runs.
struct LauncherState {
  /// Past this many, the one least recently used is forgotten.
  static constexpr std::size_t kMaxSpecialisations = 256;

  Signature signature;
  Guards definition;                                             ///< They hold while the kernel has this signature.
  std::vector<std::shared_ptr<Specialisation>> specialisations;  ///< The most recently used first.
  std::unique_ptr<LauncherState> earlier;  ///< Of an earlier definition, which another thread may still be calling.

  std::shared_ptr<Specialisation> find(const Arguments& arguments) {
    for (std::size_t index = 0; index < specialisations.size(); ++index) {
      std::shared_ptr<Specialisation> candidate = specialisations[index];
      if (!candidate->matches(arguments)) continue;
      const auto position = std::ranges::find(specialisations, candidate);
      if (position != specialisations.end()) std::rotate(specialisations.begin(), position, position + 1);
      return candidate;
    }
    return nullptr;
  }

  void add(const std::shared_ptr<Specialisation>& specialisation) {
    specialisations.insert(specialisations.begin(), specialisation);
    if (specialisations.size() <= kMaxSpecialisations) return;
    const std::shared_ptr<Specialisation> forgotten = std::move(specialisations.back());  // Freeing it can run Python.
    specialisations.pop_back();
  }
};

struct Launcher {
  PyObject_HEAD vectorcallfunc vectorcall;
  LauncherState* state;
};

/// While PyTorch asks an operator for the shapes of its results, the operator's kernels must not run.
thread_local bool launches_are_skipped = false;

LauncherState& state_of(PyObject* self) {
  LauncherState* state = reinterpret_cast<Launcher*>(self)->state;
  if (state == nullptr) throw Error(ErrorKind::Value, "this kernel is not initialised");
  return *state;
}

nb::list constants_of(const Arguments& arguments) {
  nb::list constants;
  for (const Actual& actual : arguments.actuals()) {
    if (actual.kind == ArgumentKind::Constant) constants.append(nb::handle(actual.key));
  }
  return constants;
}

LauncherState& current_state(nb::handle self) {
  if (!state_of(self.ptr()).definition.hold()) self.attr("_redefine")();
  return state_of(self.ptr());
}

/// Null inside another kernel's body.
std::shared_ptr<Specialisation> record(nb::handle self, LauncherState& state, const Arguments& arguments,
                                       const PythonCall& call) {
  std::shared_ptr<Specialisation> made = Specialisation::record(self, arguments, call.forward(self, "_choose"));
  if (made) state.add(made);
  return made;
}

/// Whether one of PyTorch's tracers is to be given the call, as an operator.
bool is_traced(nb::handle self, const PythonCall& call) {
  const Torch* torch = Torch::known();
  return torch != nullptr && torch->may_intercept() && call.forward(self, "_is_traced").is(Py_True);
}

nb::object launch(nb::handle self, const PythonCall& call, LaunchMode mode) {
  LauncherState& state = current_state(self);
  Arguments arguments;
  if (!arguments.bind(state.signature, call)) return call.forward(self, "_refuse_call");
  if (launches_are_skipped) return call.forward(self, "_skipped");
  const std::shared_ptr<CapturedGraph> graph = CapturedGraph::capturing();
  if (graph) graph->resolve_numbers(arguments);
  arguments.read(self);
  if (!graph && !mode.action.is_valid() && is_traced(self, call)) return call.forward(self, "_traced");
  std::shared_ptr<Specialisation> specialisation = state.find(arguments);
  if (!specialisation) specialisation = record(self, state, arguments, call);
  if (!specialisation) return call.forward(self, "_inline");
  if (graph && mode.writes) {
    graph->check(*specialisation, arguments);
    specialisation->assumptions().attr("note_captured")(constants_of(arguments));
    mode.graph = graph.get();
  }
  return invoke(self, *specialisation, arguments, mode);
}

/// Our errors about a call belong to the line that made it.
void raise_at_caller(nb::handle self, const Error& error) {
  if (error.where() || error.kind() == ErrorKind::Internal) {
    set_python_error(error);
    return;
  }
  const nb::object place = self.attr("_calling_line")();
  const SourceLine line{
      .file = nb::bytes(place[0]).c_str(), .line = nb::cast<int>(place[1]), .text = nb::bytes(place[2]).c_str()};
  set_python_error(Error(error.kind(), error.message(), std::make_shared<SourceLine>(line)));
}

/// Runs the body of a function that Python calls directly, where no C++ exception may escape.
template <class Body>
PyObject* catching(PyObject* self, const Body& body) {
  try {
    try {
      return body().release().ptr();
    } catch (const Error& error) {
      raise_at_caller(self, error);
    }
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    set_python_error(Error(ErrorKind::Memory, "out of memory"));
  } catch (const std::exception& error) {
    set_python_error(Error(ErrorKind::Internal, error.what()));
  }
  return nullptr;
}

PyObject* launcher_call(PyObject* self, PyObject* const* values, std::size_t count, PyObject* keywords) {
  const PythonCall call{values, static_cast<std::size_t>(PyVectorcall_NARGS(count)), keywords};
  return catching(self, [&] { return launch(self, call, {}); });
}

PyObject* launcher_launch_with(PyObject* self, PyObject* const* values, Py_ssize_t count, PyObject* keywords) {
  return catching(self, [&] {
    if (count < 2) throw Error(ErrorKind::Type, "_launch_with needs an action, and whether it writes");
    const PythonCall call{values + 2, static_cast<std::size_t>(count - 2), keywords};
    return launch(self, call, {.action = values[0], .writes = values[1] == Py_True});
  });
}

PyObject* launcher_notes_for(PyObject* self, PyObject* const* values, Py_ssize_t count, PyObject* keywords) {
  return catching(self, [&] {
    const PythonCall call{values, static_cast<std::size_t>(count), keywords};
    LauncherState& state = current_state(self);
    Arguments arguments;
    if (!arguments.bind(state.signature, call)) return call.forward(self, "_refuse_call");
    arguments.read(self);
    std::shared_ptr<Specialisation> specialisation = state.find(arguments);
    if (!specialisation) specialisation = record(self, state, arguments, call);
    if (!specialisation) throw Error(ErrorKind::Unsupported, "another kernel is being recorded");
    return nb::borrow(specialisation->notes());
  });
}

PyObject* launcher_recorded(PyObject* self, PyObject* /*unused*/) {
  return catching(self, [&] {
    nb::list recorded;
    for (const auto& specialisation : state_of(self).specialisations) {
      recorded.append(nb::make_tuple(specialisation->notes(), KernelHandle{specialisation->kernel()}));
    }
    return recorded;
  });
}

Annotation read_annotation(nb::handle parameter) {
  Annotation read{.is_integer = nb::cast<bool>(parameter.attr("is_integer")),
                  .is_uniform = nb::cast<bool>(parameter.attr("is_uniform"))};
  for (const nb::handle item : parameter.attr("items")) read.items.push_back(read_annotation(item));
  return read;
}

/// Reads an `inspect.Signature` that has no `*args` or `**kwargs`, and the front end's `Parameter`s for it.
Signature read_signature(nb::handle signature, nb::handle parameters) {
  Signature read;
  for (const nb::handle parameter : signature.attr("parameters").attr("values")()) {
    const nb::object kind = parameter.attr("kind");
    read.positional_only += static_cast<std::size_t>(kind.is(parameter.attr("POSITIONAL_ONLY")));
    read.positional += static_cast<std::size_t>(!kind.is(parameter.attr("KEYWORD_ONLY")));
    const nb::object name = parameter.attr("name");
    const nb::object default_value = parameter.attr("default");
    const nb::object described = parameters[read.parameters.size()];
    read.parameters.push_back(
        {.name = name,
         .default_value = default_value.is(parameter.attr("empty")) ? nb::object() : default_value,
         .described = described,
         .annotation = read_annotation(described)});
  }
  return read;
}

int launcher_init(PyObject* self, PyObject* values, PyObject* /*keywords*/) {
  PyObject* signature = nullptr;
  PyObject* parameters = nullptr;
  PyObject* guards = nullptr;
  if (PyArg_ParseTuple(values, "OOO", &signature, &parameters, &guards) == 0) return -1;
  const nb::object done = nb::steal(catching(self, [&] {
    auto& launcher = *reinterpret_cast<Launcher*>(self);
    auto* state = new LauncherState{.signature = read_signature(signature, parameters), .definition = Guards(guards)};
    state->earlier.reset(std::exchange(launcher.state, state));
    if (state->earlier) const auto dropped = std::exchange(state->earlier->specialisations, {});
    launcher.vectorcall = launcher_call;
    // A subclass's `__call__` is for Dynamo, which looks it up by name. Python's own calls go past it.
    Py_TYPE(self)->tp_call = PyVectorcall_Call;
    Py_TYPE(self)->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
    return nb::object(nb::none());
  }));
  return done.is_valid() ? 0 : -1;
}

int launcher_traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  for (const LauncherState* state = reinterpret_cast<Launcher*>(self)->state; state != nullptr;
       state = state->earlier.get()) {
    for (const Signature::Parameter& parameter : state->signature.parameters) {
      Py_VISIT(parameter.default_value.ptr());
      Py_VISIT(parameter.described.ptr());
    }
    if (const int stop = state->definition.traverse(visit, arg)) return stop;
    for (const auto& specialisation : state->specialisations) {
      if (const int stop = specialisation->traverse(visit, arg)) return stop;
    }
  }
  return 0;
}

int launcher_clear(PyObject* self) {
  delete std::exchange(reinterpret_cast<Launcher*>(self)->state, nullptr);
  return 0;
}

void launcher_dealloc(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  launcher_clear(self);
  type->tp_free(self);
  Py_DECREF(type);
}

template <class Function>
void* as_slot(Function* function) {
  return reinterpret_cast<void*>(function);
}

}  // namespace

void bind_launcher(nb::module_& module) {
  static auto members =
      std::to_array<PyMemberDef>({{"__vectorcalloffset__", T_PYSSIZET, offsetof(Launcher, vectorcall), READONLY}, {}});
  static auto methods = std::to_array<PyMethodDef>({
      {"_launch_with", reinterpret_cast<PyCFunction>(as_slot(launcher_launch_with)), METH_FASTCALL | METH_KEYWORDS,
       "_launch_with(action, writes, /, *args, **kwargs): a call in which action(Call) replaces the run."},
      {"_notes_for", reinterpret_cast<PyCFunction>(as_slot(launcher_notes_for)), METH_FASTCALL | METH_KEYWORDS,
       "The notes of the recording that such a call would use. The elements of its arrays are not touched."},
      {"_recorded", launcher_recorded, METH_NOARGS, "For each recording that it keeps, its notes and its Kernel."},
      {},
  });
  auto slots = std::to_array<PyType_Slot>({
      {Py_tp_new, as_slot(PyType_GenericNew)},
      {Py_tp_init, as_slot(launcher_init)},
      {Py_tp_call, as_slot(PyVectorcall_Call)},
      {Py_tp_traverse, as_slot(launcher_traverse)},
      {Py_tp_clear, as_slot(launcher_clear)},
      {Py_tp_dealloc, as_slot(launcher_dealloc)},
      {Py_tp_members, members.data()},
      {Py_tp_methods, methods.data()},
      {},
  });
  // The stub is made from the module under another name, and leaves out a class that does not share it.
  static const std::string name = std::string(PyModule_GetName(module.ptr())) + ".Launcher";
  PyType_Spec spec{.name = name.c_str(),
                   .basicsize = sizeof(Launcher),
                   .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
                   .slots = slots.data()};
  module.attr("Launcher") = take_result(PyType_FromSpec(&spec));
  module.def(
      "skip_launches", [](bool skip) { return std::exchange(launches_are_skipped, skip); }, nb::arg("skip"),
      "Sets whether this thread's calls of kernels do nothing. Returns the previous setting.");
}

}  // namespace tw::bindings
