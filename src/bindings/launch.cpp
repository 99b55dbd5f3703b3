#include "bindings/bindings.h"
#include "bindings/compiler/call.h"
#include "bindings/compiler/toolkit.h"
#include "bindings/launch/graph.h"
#include "bindings/launch/launch_graph.h"
#include "bindings/launch/launcher.h"
#include "bindings/launch/specialisation.h"
#include "bindings/launch/torch.h"

namespace tw::bindings {

void bind_launch(nanobind::module_& module) {
  bind_targets(module);
  bind_call(module);
  bind_ascend(module);
  bind_toolkit(module);
  bind_specialisation(module);
  bind_launcher(module);
  bind_graph(module);
  bind_launch_graph(module);
  bind_torch(module);
}

}  // namespace tw::bindings
