#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace tw {

constexpr std::size_t kDigestLength = 32;

/// The 128-bit BLAKE2b hash (RFC 7693), in hexadecimal. Stored tunings and bundles carry it.
/// No library serves: C++ has no such hash, libtilewright has no Python, and an install may need only a compiler.
std::string digest(std::string_view bytes);

/// The same for a list, where moving text from one item to the next changes the result.
std::string digest_of_all(const std::vector<std::string>& items);

}  // namespace tw
