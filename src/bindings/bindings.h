#pragma once

#include <nanobind/nanobind.h>

namespace tw::bindings {

void bind_errors(nanobind::module_& module);
void bind_ir(nanobind::module_& module);
void bind_builder(nanobind::module_& module);
void bind_ops(nanobind::module_& module);
void bind_autodiff(nanobind::module_& module);
void bind_launch(nanobind::module_& module);
void bind_export(nanobind::module_& module);
void bind_loaded(nanobind::module_& module);
void bind_snapshot(nanobind::module_& module);
void bind_system(nanobind::module_& module);

}  // namespace tw::bindings
