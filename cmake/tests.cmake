cmake_minimum_required(VERSION 3.24)
include(FetchContent)
set(BUILD_GMOCK OFF)
set(INSTALL_GTEST OFF)
FetchContent_Declare(googletest GIT_REPOSITORY https://github.com/google/googletest.git GIT_TAG v1.15.2 GIT_SHALLOW ON
                     FIND_PACKAGE_ARGS NAMES GTest)
FetchContent_MakeAvailable(googletest)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
list(FILTER test_sources EXCLUDE REGEX "/tests/cpp/(tilelib|expressions)/")
add_executable(tilewright_tests EXCLUDE_FROM_ALL ${test_sources})
target_link_libraries(tilewright_tests PRIVATE tilewright_core GTest::gtest_main)
target_compile_options(tilewright_tests PRIVATE $<$<CONFIG:Release>:-O0>)
set_property(SOURCE tests/cpp/passes_test.cpp PROPERTY COMPILE_DEFINITIONS TILEWRIGHT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
precompile_standard_headers(tilewright_tests <gtest/gtest.h>)

# The tile library is tested as kernels use it: on its own, optimised, and for this processor.
file(GLOB tilelib_test_sources CONFIGURE_DEPENDS tests/cpp/tilelib/*.cpp)
if(tilelib_test_sources)
  add_executable(tilelib_tests EXCLUDE_FROM_ALL ${tilelib_test_sources})
  target_include_directories(tilelib_tests PRIVATE tilelib)
  target_compile_options(tilelib_tests PRIVATE -O2 -ffp-contract=off -fwrapv -fno-strict-aliasing -fno-math-errno
                                               -Wno-psabi -march=native)
  target_link_libraries(tilelib_tests PRIVATE GTest::gtest_main)
endif()

# C++ expressions are tested as users have them: through their headers and the shared library.
file(GLOB expression_test_sources CONFIGURE_DEPENDS tests/cpp/expressions/*.cpp)
add_executable(expression_tests EXCLUDE_FROM_ALL ${expression_test_sources})
target_include_directories(expression_tests PRIVATE include include/atvoss tilelib/ascend_sim)
target_compile_options(expression_tests PRIVATE -O0 -Wall -Wextra)
target_link_libraries(expression_tests PRIVATE tilewright GTest::gtest_main)
