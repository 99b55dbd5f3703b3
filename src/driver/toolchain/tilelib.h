// The headers that generated code includes, the simulator's sources, which a saved Ascend project carries, and the
// runtime's, which go into an exported library. The build copies them into the binary, so it needs no files beside it.
#pragma once

#include <span>
#include <string_view>

namespace tw {

struct EmbeddedFile {
  std::string_view path;  ///< From the root of the source tree.
  std::string_view text;
};
std::span<const EmbeddedFile> embedded_files();

/// Changes whenever any of them does.
std::string_view tilelib_digest();

}  // namespace tw
