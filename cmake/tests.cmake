# GoogleTest comes from the system, or else from a folder of its sources, which the Makefile fetches.
set(TILEWRIGHT_GTEST_SOURCES "" CACHE PATH "GoogleTest's sources, used if it is not installed")
find_package(Threads REQUIRED)
find_package(GTest QUIET)
if(NOT GTest_FOUND)
  if(NOT EXISTS "${TILEWRIGHT_GTEST_SOURCES}/src/gtest-all.cc")
    message(FATAL_ERROR "The C++ tests need GoogleTest. Install it, or run `make test`, which fetches it.")
  endif()
  add_library(gtest_main STATIC EXCLUDE_FROM_ALL "${TILEWRIGHT_GTEST_SOURCES}/src/gtest-all.cc"
                                                 "${TILEWRIGHT_GTEST_SOURCES}/src/gtest_main.cc")
  target_include_directories(gtest_main SYSTEM PUBLIC "${TILEWRIGHT_GTEST_SOURCES}/include"
                             PRIVATE "${TILEWRIGHT_GTEST_SOURCES}")
  target_compile_options(gtest_main PRIVATE -O0)
  target_link_libraries(gtest_main PUBLIC Threads::Threads)
  add_library(GTest::gtest_main ALIAS gtest_main)
endif()

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
list(FILTER test_sources EXCLUDE REGEX "/tests/cpp/(tilelib|expressions)/")
add_executable(tilewright_tests EXCLUDE_FROM_ALL ${test_sources})
target_link_libraries(tilewright_tests PRIVATE tilewright_core GTest::gtest_main)
target_compile_options(tilewright_tests PRIVATE $<$<CONFIG:Release>:-O0>)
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
