#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "autodiff/derivative.h"
#include "bindings/bindings.h"

namespace tw::bindings {

namespace nb = nanobind;
using namespace nb::literals;

void bind_autodiff(nb::module_& module) {
  nb::class_<Backward>(module, "Backward")
      .def_ro("program", &Backward::program)
      .def_ro("reads", &Backward::reads, "For each of its arguments, whether it reads the elements.");
  nb::class_<Derivative>(module, "Derivative", "Its lists have an entry for each parameter of the primal.")
      .def(nb::init<const Program&, std::vector<bool>, const std::vector<int>&>(), "primal"_a, "wanted"_a, "same_as"_a)
      .def_prop_ro("varying_outputs", &Derivative::varying_outputs)
      .def_prop_ro(
          "forward", [](const Derivative& self) { return self.forward(); },
          "The primal with its residuals as further results. None if there are none.")
      .def("backward", &Derivative::backward, "seeded"_a, "uses_residuals"_a);
}

}  // namespace tw::bindings
