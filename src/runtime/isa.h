#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tw {

/// The instruction sets that CPU code is compiled for. `Baseline` is whatever the compiler assumes by default.
/// Of those that one processor runs, a later one is better.
enum class Isa : std::uint8_t { Baseline, Avx2, Avx2Vnni, Avx512, Avx512Vnni, Avx512Bf16, Amx, Neon, NeonDot };

std::vector<Isa> all_isas();
std::string_view to_string(Isa isa);
std::optional<Isa> isa_named(std::string_view name);

/// For AMX, this asks Linux for permission to use it.
bool processor_runs(Isa isa);
/// All of those, the best last.
std::vector<Isa> supported_isas();

/// The set that `isa` adds dot-product instructions to, if any. Code for the two can be linked together.
std::optional<Isa> without_extension(Isa isa);

/// How many 32-bit elements a vector has.
int lanes_of(Isa isa);

std::vector<std::string> compiler_flags(Isa isa);

/// What an x86 processor says of itself: registers from leaves of CPUID, and the state that the system saves.
struct X86Features {
  std::uint32_t leaf1_ecx;
  std::uint32_t leaf7_ebx;
  std::uint32_t leaf7_ecx;
  std::uint32_t leaf7_edx;
  std::uint32_t leaf7_1_eax;
  std::uint32_t xcr0;
};

/// The best last.
std::vector<Isa> isas_with(const X86Features& features);

}  // namespace tw
