#include "driver/toolchain/isa.h"

#include <gtest/gtest.h>

#include "support/text.h"

#ifdef __x86_64__
#include <cpuid.h>

namespace tw {
namespace {

// The compiler's header is a second source for the positions of the bits. g++ and Clang spell those of AMX differently.
#ifdef bit_AMX_TILE
constexpr std::uint32_t kAmx = bit_AMX_TILE | bit_AMX_INT8 | bit_AMX_BF16;
#else
constexpr std::uint32_t kAmx = bit_AMXTILE | bit_AMXINT8 | bit_AMXBF16;
#endif
constexpr std::uint32_t kAvx2 = bit_AVX2 | bit_BMI | bit_BMI2;
constexpr std::uint32_t kAvx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL;
constexpr X86Features kEverything = {.leaf1_ecx = bit_AVX | bit_FMA | bit_F16C,
                                     .leaf7_ebx = kAvx2 | kAvx512,
                                     .leaf7_ecx = bit_AVX512VNNI,
                                     .leaf7_edx = kAmx,
                                     .leaf7_1_eax = bit_AVXVNNI | bit_AVX512BF16,
                                     .xcr0 = 0x600e7};

/// Each bit of `missing` is taken away in turn.
void expect_without(std::uint32_t X86Features::* word, std::uint32_t missing, const std::string& names) {
  for (; missing != 0; missing &= missing - 1) {
    X86Features features = kEverything;
    features.*word &= ~(missing & -missing);
    EXPECT_EQ(join(isas_with(features), " "), names) << std::hex << missing;
  }
}

TEST(Isa, EachNeedsAllOfItsFeaturesAndThoseBelow) {
  EXPECT_EQ(join(isas_with(kEverything), " "), "baseline avx2 avx2-vnni avx512 avx512-vnni avx512-bf16 amx");
  expect_without(&X86Features::leaf1_ecx, kEverything.leaf1_ecx, "baseline");
  expect_without(&X86Features::leaf7_ebx, kAvx2, "baseline");
  expect_without(&X86Features::leaf7_ebx, kAvx512, "baseline avx2 avx2-vnni");
  expect_without(&X86Features::leaf7_ecx, bit_AVX512VNNI, "baseline avx2 avx2-vnni avx512");
  expect_without(&X86Features::leaf7_1_eax, bit_AVX512BF16, "baseline avx2 avx2-vnni avx512 avx512-vnni");
  expect_without(&X86Features::leaf7_1_eax, bit_AVXVNNI, "baseline avx2 avx512 avx512-vnni avx512-bf16 amx");
  expect_without(&X86Features::leaf7_edx, kAmx, "baseline avx2 avx2-vnni avx512 avx512-vnni avx512-bf16");
}

TEST(Isa, TheSystemMustSaveTheRegisters) {
  expect_without(&X86Features::xcr0, 0x6, "baseline");
  expect_without(&X86Features::xcr0, 0xe0, "baseline avx2 avx2-vnni");
  expect_without(&X86Features::xcr0, 0x60000, "baseline avx2 avx2-vnni avx512 avx512-vnni avx512-bf16");
}

}  // namespace
}  // namespace tw
#endif
