#include "driver/cuda/cubin.h"

#include <array>
#include <memory>

#include "driver/toolchain/compilation.h"
#include "driver/toolchain/compiler.h"
#include "driver/toolchain/digest.h"
#include "driver/toolchain/tilelib.h"
#include "support/error.h"
#include "support/text.h"

namespace tw::cuda {
namespace {

/// NVRTC has no standard headers.
constexpr const char* kIntegerTypes = R"(#pragma once
namespace std {
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;
}
)";

std::string run_nvrtc(const Nvrtc& compiler, const std::string& source, const std::string& architecture) {
  std::vector<const char*> names{"cstdint"};
  std::vector<const char*> texts{kIntegerTypes};
  for (const auto& [path, text] : embedded_files()) {
    if (!path.starts_with("tilelib/cuda/") && path != "tilelib/exact_formats.h") continue;
    // Both are whole string literals.
    names.push_back(path.substr(path.find('/') + 1).data());  // NOLINT(bugprone-suspicious-stringview-data-usage)
    texts.push_back(text.data());                             // NOLINT(bugprone-suspicious-stringview-data-usage)
  }
  Handle program = nullptr;
  if (compiler.CreateProgram(&program, source.c_str(), "kernel.cu", static_cast<int>(names.size()), texts.data(),
                             names.data()) != 0) {
    throw Error(ErrorKind::Toolchain, "NVRTC could not take this kernel");
  }
  const std::unique_ptr<Handle, int (*)(Handle*)> owner(&program, compiler.DestroyProgram);
  const std::string target = "--gpu-architecture=" + architecture;
  // With no contraction, fusing changes no elementwise result.
  const std::array options{target.c_str(), "--std=c++20", "--device-as-default-execution-space", "--fmad=false"};
  const bool succeeded = compiler.CompileProgram(program, options.size(), options.data()) == 0;
  std::size_t size = 0;
  (succeeded ? compiler.GetCUBINSize : compiler.GetProgramLogSize)(program, &size);
  std::string output(size, '\0');
  (succeeded ? compiler.GetCUBIN : compiler.GetProgramLog)(program, output.data());
  if (succeeded) return output;
  report({.compiler = compiler.identity,
          .subject = "this kernel for " + architecture,
          .command = join(options, " "),
          .output = output,
          .source = source});
}

}  // namespace

std::string compile_cubin(const Nvrtc& compiler, const std::string& source, const std::string& architecture) {
  const std::string text = without_line_marks(source);
  const CacheKey key{digest_of_all({text, architecture, std::string(tilelib_digest())}), digest(compiler.identity),
                     ".cubin"};
  return compile_cached(key, [&] { return run_nvrtc(compiler, text, architecture); });
}

}  // namespace tw::cuda
