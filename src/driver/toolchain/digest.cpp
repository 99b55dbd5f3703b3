#include "driver/toolchain/digest.h"

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "support/text.h"

namespace tw {
namespace {

static_assert(std::endian::native == std::endian::little);

using HashState = std::array<std::uint64_t, 8>;

constexpr std::size_t kHashBlock = 128;
constexpr HashState kHashStart = {0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1,
                                  0x510e527fade682d1, 0x9b05688c2b3e6c1f, 0x1f83d9abfb41bd6b, 0x5be0cd19137e2179};
/// The order in which each round reads the block's words, one hexadecimal digit a word.
constexpr std::array<std::uint64_t, 12> kWordOrders = {0x0123456789abcdef, 0xea489fd61c02b753, 0xb8c052fdae367194,
                                                       0x7931dcbe265a40f8, 0x905724afe1bc683d, 0x2c6a0b834d75fe19,
                                                       0xc51fed4a0763928b, 0xdb7ec13950f4862a, 0x6fe9b308c2d714a5,
                                                       0xa2847615fb9e3cd0, 0x0123456789abcdef, 0xea489fd61c02b753};

void compress_block(HashState& state, std::string_view block, std::uint64_t total, bool last) {
  std::array<std::uint64_t, 16> words{};
  if (!block.empty()) std::memcpy(words.data(), block.data(), block.size());
  std::array<std::uint64_t, 16> v{};
  for (int i = 0; i < 8; ++i) {
    v[i] = state[i];
    v[i + 8] = kHashStart[i];
  }
  v[12] ^= total;
  if (last) v[14] = ~v[14];
  for (std::uint64_t order : kWordOrders) {
    const auto half = [&](int a, int b, int c, int d, int first_turn, int second_turn) {
      order = std::rotl(order, 4);
      v[a] += v[b] + words[order & 15];
      v[d] = std::rotr(v[d] ^ v[a], first_turn);
      v[c] += v[d];
      v[b] = std::rotr(v[b] ^ v[c], second_turn);
    };
    for (int slant = 0; slant < 2; ++slant) {  // The columns, then the diagonals.
      for (int a = 0; a < 4; ++a) {
        const int b = 4 + (a + slant) % 4;
        const int c = 8 + (a + 2 * slant) % 4;
        const int d = 12 + (a + 3 * slant) % 4;
        half(a, b, c, d, 32, 24);
        half(a, b, c, d, 16, 63);
      }
    }
  }
  for (int i = 0; i < 8; ++i) state[i] ^= v[i] ^ v[i + 8];
}

}  // namespace

std::string digest(std::string_view bytes) {
  constexpr std::size_t kBytes = kDigestLength / 2;
  HashState state = kHashStart;
  state[0] ^= 0x01010000 | kBytes;
  std::size_t done = 0;
  for (; bytes.size() - done > kHashBlock; done += kHashBlock) {
    compress_block(state, bytes.substr(done, kHashBlock), done + kHashBlock, false);
  }
  compress_block(state, bytes.substr(done), bytes.size(), true);

  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (std::size_t i = 0; i < kBytes; ++i) {
    const std::uint64_t byte = state[i / 8] >> (i % 8 * 8);
    text += {kDigits[(byte >> 4) & 15], kDigits[byte & 15]};
  }
  return text;
}

std::string digest_of_all(const std::vector<std::string>& items) {
  return digest(join(items, "", [](const std::string& item) { return cat(item.size(), ':', item); }));
}

}  // namespace tw
