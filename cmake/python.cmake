# The Python module, and the stub that editors and mypy read, which is made from it.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_STRIP_TRAILING_WHITESPACE
                OUTPUT_VARIABLE nanobind_ROOT)
find_package(nanobind CONFIG REQUIRED)
file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS src/bindings/*.cpp)
# NOMINSIZE, because a launch runs through the bindings.
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
target_link_libraries(_core PRIVATE tilewright_core)
precompile_standard_headers(_core <nanobind/nanobind.h>)
install(TARGETS _core LIBRARY DESTINATION tilewright)
if(NOT TILEWRIGHT_SANITIZE)
  nanobind_add_stub(core_stub MODULE _core OUTPUT _core.pyi PYTHON_PATH $<TARGET_FILE_DIR:_core> DEPENDS _core
                    INCLUDE_PRIVATE)
  install(FILES "${PROJECT_BINARY_DIR}/_core.pyi" DESTINATION tilewright)
endif()
