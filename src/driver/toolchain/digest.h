#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace tw {

constexpr std::size_t kDigestLength = 32;

/// The 128-bit BLAKE2b hash (RFC 7693), in hexadecimal.
std::string digest(std::string_view bytes);

/// The same for a list, where moving text from one item to the next changes the result.
std::string digest_of_all(const std::vector<std::string>& items);

}  // namespace tw
