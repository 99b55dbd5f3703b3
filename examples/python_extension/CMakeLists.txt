cmake_minimum_required(VERSION 3.21)
project(ascend_ops LANGUAGES CXX)

set(SOC ascend950 CACHE STRING "Which folder of each operator to build")
set(TORCH_ROOT "" CACHE PATH "The folder of the torch package")
set(TORCH_CXX11_ABI 1 CACHE STRING "As PyTorch was built")
find_package(Tilewright REQUIRED)

add_library(ops MODULE)
target_compile_definitions(ops PRIVATE EXTENSION_MODULE_NAME=ascend_ops _GLIBCXX_USE_CXX11_ABI=${TORCH_CXX11_ABI})
# Not find_package(Torch), which needs the CUDA toolkit if PyTorch was built with it.
target_include_directories(ops SYSTEM PRIVATE "${TORCH_ROOT}/include" "${TORCH_ROOT}/include/torch/csrc/api/include")
target_link_directories(ops PRIVATE "${TORCH_ROOT}/lib")
target_link_libraries(ops PRIVATE Tilewright::torch_host torch_cpu c10)
# Every source gets this header first. It maps the NPU's stream and dispatch key to the host's.
target_precompile_headers(ops PRIVATE <tilewright_torch.h>)
set_target_properties(ops PROPERTIES PREFIX _ INSTALL_RPATH $ORIGIN)

# Adds the folder's C++ files. Its arguments are for the NPU's compiler, so the host has no use for them.
function(add_sources)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  target_sources(ops PRIVATE ${sources})
endfunction()

file(GLOB lists CONFIGURE_DEPENDS csrc/*/${SOC}/CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory("${folder}")
endforeach()

# With its own copy of libtilewright, the wheel needs only PyTorch.
install(TARGETS ops LIBRARY DESTINATION .)
install(IMPORTED_RUNTIME_ARTIFACTS Tilewright::atvoss LIBRARY DESTINATION .)
