#include "driver/toolchain/isa.h"

#include "driver/toolchain/files.h"
#include "support/error.h"
#include "support/text.h"

namespace tw {

Isa host_isa() {
  const std::string wanted = environment("TILEWRIGHT_ISA");
  if (wanted.empty()) return supported_isas().back();
  if (const std::optional<Isa> isa = isa_named(wanted); isa && processor_runs(*isa)) return *isa;
  throw Error(ErrorKind::Toolchain, cat("TILEWRIGHT_ISA is '", wanted, "', but this processor runs only: ",
                                        join(supported_isas()), ". Choose one of those, or unset it."));
}

}  // namespace tw
