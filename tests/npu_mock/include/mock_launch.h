// What the mock bisheng makes of `kernel<<<blocks, nullptr, stream>>>(arguments)`.
#pragma once

#include "acl/acl.h"

#include "ascend_sim/interface.h"

/// The stream gets a copy of the launch, and owns its closure. Its chip only names the family that it was built for.
extern "C" void mock_queue_launch(const tl::sim::Launch& launch, void (*destroy)(const void*), aclrtStream stream);

/// `run(true)` is a cube core's call, and `run(false)` a vector core's.
template <class Span, int kRegions, class Run>
void mock_launch(const char* family, bool has_cube, bool has_vector, bool has_aiv_metadata, int blocks,
                 aclrtStream stream, const Span (&spans)[kRegions], const Run& run) {
  tl::sim::describe_launch(
      family, blocks, has_cube, has_vector, spans, *new Run(run), has_aiv_metadata, [&](const tl::sim::Launch& launch) {
        mock_queue_launch(launch, [](const void* kept) { delete static_cast<const Run*>(kept); }, stream);
      });
}
