#include <algorithm>

#include "passes/analysis/addressing.h"
#include "passes/common/editing.h"
#include "targets/cuda/graph/epilogues.h"
#include "targets/cuda/graph/passes.h"

namespace tw::cuda {
namespace {

/// Calls `visit` with each matmul that has an epilogue, and with that epilogue.
void for_each_epilogue(Program& program,
                       const std::function<void(Region&, Region::iterator, Region::iterator)>& visit) {
  const std::vector<int> uses = count_private_uses(program);
  for_each_region(program.body, [&](Region& region) {
    for (auto op = region.end(); op != region.begin();) {
      --op;
      if (const std::optional<std::ptrdiff_t> position = find_epilogue(program, uses, region, op - region.begin()))
        visit(region, op, region.begin() + *position);
    }
  });
}

}  // namespace

void keep_epilogues_whole(Program& program) {
  for_each_epilogue(program, [](Region& /*region*/, Region::iterator /*matmul*/, Region::iterator epilogue) {
    auto& domain = epilogue->as<Domain>();
    domain.forced_tile.assign(domain.extents.size(), Domain::kWhole);
  });
}

void fuse_epilogues(Program& program) {
  for_each_epilogue(program, [](Region& region, Region::iterator matmul, Region::iterator epilogue) {
    std::ranges::find(region, sink_of(*matmul).target, &Op::result)->as<Storage>().space = MemorySpace::Accumulator;
    std::rotate(matmul, matmul + 1, epilogue);
  });
}

}  // namespace tw::cuda
