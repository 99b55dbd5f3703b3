// The text of a kernel and of its launcher.
#pragma once

#include "targets/ascend/lowering/lower.h"
#include "targets/ascend/target.h"
#include "targets/common/source_writer.h"

namespace tw::ascend {

/// One parameter of the kernel's entry, and what the launcher passes for it.
struct EntryParameter {
  std::string type;
  std::string name;
  std::string value;
};
std::vector<EntryParameter> entry_parameters(const Plan& plan, Names& names);

/// Defines `<name>_at` and `<name>_bytes` for each slab, and returns where the last ends. Host and device both run it.
std::string print_workspace(const std::vector<Slab>& slabs, Names& names, SourceWriter& out);

/// How the kernel's entry is built and called.
struct Entry {
  Entry(const Plan& plan, const Lowered& lowered, const std::string& kernel);

  /// Whether cores wait for each other through A2A3's control block, whose address it then takes last.
  bool has_control_block;
  /// If so, `records` and `ticket` follow the workspace.
  bool records_failures;
  bool reads_failure_flags;
  /// On A2A3, a barrier of vector cores alone hangs without it.
  bool has_aiv_metadata;
  /// The kinds of core that it is built for. On A2A3, a barrier of cube cores hangs unless that is both.
  Units units;
  std::string symbol;
};

void print_kernel(const Plan& plan, const Lowered& lowered, Names& names, Sources& sources);
void print_launcher(const Plan& plan, const Lowered& lowered, const std::vector<Layout>& layouts,
                    const std::vector<Example>& examples, Names& names, Sources& sources);

}  // namespace tw::ascend
