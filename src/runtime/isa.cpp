#include "runtime/isa.h"

#include <algorithm>
#include <array>

#include "cpu/amx_permission.h"

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace tw {
namespace {

/// Its flags and needs add to those of its parent.
struct IsaInfo {
  Isa isa;
  std::string_view name;
  std::optional<Isa> parent;
  int lanes;
  std::array<std::string_view, 5> flags;
  X86Features needs;
};

template <class... Positions>
constexpr std::uint32_t bits(Positions... positions) {
  return ((1U << positions) | ...);
}

// clang-format off
constexpr std::array<IsaInfo, 9> kIsas = {{
    {Isa::Baseline, "baseline", {}, 4},
    {Isa::Avx2, "avx2", Isa::Baseline, 8, {"-mavx2", "-mfma", "-mf16c", "-mbmi", "-mbmi2"},
     {.leaf1_ecx = bits(12, 28, 29), .leaf7_ebx = bits(3, 5, 8), .xcr0 = bits(1, 2)}},
    {Isa::Avx2Vnni, "avx2-vnni", Isa::Avx2, 8, {"-mavxvnni"}, {.leaf7_1_eax = bits(4)}},
    {Isa::Avx512, "avx512", Isa::Avx2, 16,
     {"-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"},
     {.leaf7_ebx = bits(16, 17, 30, 31), .xcr0 = bits(5, 6, 7)}},
    {Isa::Avx512Vnni, "avx512-vnni", Isa::Avx512, 16, {"-mavx512vnni"}, {.leaf7_ecx = bits(11)}},
    {Isa::Avx512Bf16, "avx512-bf16", Isa::Avx512Vnni, 16, {"-mavx512bf16"}, {.leaf7_1_eax = bits(5)}},
    {Isa::Amx, "amx", Isa::Avx512Bf16, 16, {"-mamx-tile", "-mamx-int8", "-mamx-bf16"},
     {.leaf7_edx = bits(22, 24, 25), .xcr0 = bits(17, 18)}},
    {Isa::Neon, "neon", {}, 4},
    {Isa::NeonDot, "neon-dot", Isa::Neon, 4, {"-march=armv8.2-a+dotprod"}},
}};
// clang-format on

const IsaInfo& info(Isa isa) { return *std::ranges::find(kIsas, isa, &IsaInfo::isa); }

bool x86_runs(Isa isa, const X86Features& features) {
  const IsaInfo& described = info(isa);
  if (!described.parent) return isa == Isa::Baseline;
  for (const auto word : {&X86Features::leaf1_ecx, &X86Features::leaf7_ebx, &X86Features::leaf7_ecx,
                          &X86Features::leaf7_edx, &X86Features::leaf7_1_eax, &X86Features::xcr0}) {
    if ((described.needs.*word & ~(features.*word)) != 0) return false;
  }
  return x86_runs(*described.parent, features);
}

#ifdef __x86_64__
std::vector<Isa> detect_isas() {
  struct Registers {
    unsigned eax, ebx, ecx, edx;
  };
  const auto ask = [](unsigned leaf, unsigned subleaf) {
    Registers answer{};  // It stays zero if there is no such leaf.
    __get_cpuid_count(leaf, subleaf, &answer.eax, &answer.ebx, &answer.ecx, &answer.edx);
    return answer;
  };
  const Registers basic = ask(1, 0);
  const Registers extended = ask(7, 0);
  X86Features features{basic.ecx, extended.ebx, extended.ecx, extended.edx, extended.eax >= 1 ? ask(7, 1).eax : 0};
  if ((basic.ecx & bit_OSXSAVE) != 0) asm volatile("xgetbv" : "=a"(features.xcr0) : "c"(0) : "edx");
  return isas_with(features);
}
#elif defined(__aarch64__)
std::vector<Isa> detect_isas() {
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return {Isa::Neon};
  return {Isa::Neon, Isa::NeonDot};
}
#else
std::vector<Isa> detect_isas() { return {Isa::Baseline}; }
#endif

const std::vector<Isa> kDetected = detect_isas();  // Asked once, since a virtual machine traps CPUID.

/// Asked late, since the permission makes every later signal stack of the process need 8 KiB more.
bool is_permitted(Isa isa) { return isa != Isa::Amx || tl::request_amx_permission(); }

}  // namespace

std::vector<Isa> all_isas() {
  std::vector<Isa> isas(kIsas.size());
  std::ranges::transform(kIsas, isas.begin(), &IsaInfo::isa);
  return isas;
}

std::string_view to_string(Isa isa) { return info(isa).name; }

std::optional<Isa> isa_named(std::string_view name) {
  const auto found = std::ranges::find(kIsas, name, &IsaInfo::name);
  return found == kIsas.end() ? std::nullopt : std::optional(found->isa);
}

std::vector<Isa> isas_with(const X86Features& features) {
  std::vector<Isa> isas;
  for (const IsaInfo& described : kIsas) {
    if (x86_runs(described.isa, features)) isas.push_back(described.isa);
  }
  return isas;
}

bool processor_runs(Isa isa) { return std::ranges::count(kDetected, isa) != 0 && is_permitted(isa); }

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas = kDetected;
  std::erase_if(isas, [](Isa isa) { return !is_permitted(isa); });
  return isas;
}

std::optional<Isa> without_extension(Isa isa) {
  const std::optional<Isa> parent = info(isa).parent;
  return parent && info(*parent).lanes == info(isa).lanes ? parent : std::nullopt;
}

int lanes_of(Isa isa) { return info(isa).lanes; }

std::vector<std::string> compiler_flags(Isa isa) {
  const IsaInfo& described = info(isa);
  std::vector<std::string> flags = described.parent ? compiler_flags(*described.parent) : std::vector<std::string>();
  for (const std::string_view flag : described.flags) {
    if (!flag.empty()) flags.emplace_back(flag);
  }
  return flags;
}

}  // namespace tw
