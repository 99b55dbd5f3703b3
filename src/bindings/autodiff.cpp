#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "autodiff/derivative.h"
#include "bindings/bindings.h"

namespace tw::bindings {

namespace nb = nanobind;
using namespace nb::literals;

namespace {

/// The other results become local tensors, which nothing reads, so the passes remove the work that fills them.
Program with_results(Program program, const std::vector<bool>& kept) {
  const std::size_t first = program.parameters.size() - kept.size();
  for (std::size_t index = kept.size(); index-- > 0;) {
    if (kept[index]) continue;
    const auto dropped = program.parameters.begin() + static_cast<std::ptrdiff_t>(first + index);
    program.body.insert(program.body.begin(),
                        Op{.code = OpCode::Declare, .result = dropped->tensor, .attributes = Storage{.zeroed = true}});
    program.parameters.erase(dropped);
  }
  return program;
}

}  // namespace

void bind_autodiff(nb::module_& module) {
  nb::class_<Backward>(module, "Backward")
      .def(
          "program",
          [](const Backward& self, const std::vector<bool>& kept) { return with_results(self.program, kept); },
          "kept"_a, "With those of the gradients that are marked.")
      .def_ro("reads", &Backward::reads, "For each of its arguments, whether it reads the elements.");
  nb::class_<Derivative>(module, "Derivative", "Its lists have an entry for each parameter of the primal.")
      .def(nb::init<const Program&, std::vector<bool>, const std::vector<int>&>(), "primal"_a, "wanted"_a, "same_as"_a)
      .def_prop_ro("varying_outputs", &Derivative::varying_outputs)
      .def_prop_ro("saved_outputs", &Derivative::saved_outputs)
      .def_prop_ro(
          "forward", [](const Derivative& self) { return self.forward(); },
          "The primal with its residuals as further results. None if there are none.")
      .def("backward", &Derivative::backward, "seeded"_a, "uses_residuals"_a);
}

}  // namespace tw::bindings
