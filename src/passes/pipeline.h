#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "ir/program.h"
#include "passes/machine.h"

namespace tw {

/// What a compiled variant may assume about one argument's memory.
struct Layout {
  bool row_major = true;
  int unit_dim = -1;    ///< Otherwise, a dim whose stride is 1, if there is one. The other strides are read at launch.
  int same_as = -1;     ///< An earlier parameter with the same address, dtype, shape and strides.
  int alias_class = 0;  ///< Arguments that overlap in any other way, one of them written, share a non-zero class.

  friend bool operator==(const Layout&, const Layout&) = default;
};

struct Pass {
  std::string_view name;
  std::function<void(Program&)> run;
};

inline auto for_machine(const Machine& machine, void (*pass)(Program&, const Machine&)) {
  return [pass, machine](Program& program) { pass(program, machine); };
}

/// The last pass of a stage.
inline auto reaching(Stage stage, void (*pass)(Program&)) {
  return [stage, pass](Program& program) {
    pass(program);
    program.stage = stage;
  };
}

/// The passes from a recorded program to its execute graph, in order. `layouts` has one entry for each parameter.
/// Passes keep the parameters and the messages as they are numbered. The caller verifies, times and dumps.
std::vector<Pass> pipeline(const Machine& machine, const std::vector<Layout>& layouts);

/// The first of those, which every target runs: up to blocks, and which loops are independent.
std::vector<Pass> opening_passes(const std::vector<Layout>& layouts, bool has_packed_matmul = false);

}  // namespace tw
