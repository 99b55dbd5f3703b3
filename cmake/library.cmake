# libtilewright, which C++ expressions link, with its headers and its CMake package.
include(CMakePackageConfigHelpers)

# Beside the Python package if that is built. CMake looks in PREFIX/tilewright too.
if(TILEWRIGHT_PYTHON)
  set(root tilewright/)
endif()

file(GLOB expression_sources CONFIGURE_DEPENDS src/expression/*.cpp)
add_library(tilewright SHARED ${expression_sources})
target_link_libraries(tilewright PRIVATE tilewright_core)
target_link_options(tilewright PRIVATE LINKER:--exclude-libs,ALL)
target_compile_features(tilewright PUBLIC cxx_std_20)
target_include_directories(tilewright INTERFACE $<INSTALL_INTERFACE:${root}include> $<INSTALL_INTERFACE:${root}include/atvoss>)
precompile_standard_headers(tilewright)
set_target_properties(tilewright PROPERTIES EXPORT_NAME atvoss)

add_library(torch_host INTERFACE)
target_link_libraries(torch_host INTERFACE tilewright)
target_include_directories(torch_host INTERFACE $<INSTALL_INTERFACE:${root}include/torch_host>)

install(TARGETS tilewright torch_host EXPORT Tilewright LIBRARY DESTINATION ${root}lib)
install(DIRECTORY include/ DESTINATION ${root}include MESSAGE_NEVER)
install(FILES tilelib/ascend_sim/acl/acl.h DESTINATION ${root}include/atvoss/acl)
install(EXPORT Tilewright NAMESPACE Tilewright:: FILE TilewrightConfig.cmake DESTINATION ${root}lib/cmake/Tilewright)
# Every release keeps the interface of the earlier ones.
write_basic_package_version_file(TilewrightConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/TilewrightConfigVersion.cmake" DESTINATION ${root}lib/cmake/Tilewright)
