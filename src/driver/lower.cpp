#include "driver/lower.h"

#include <exception>
#include <new>

#include "ir/verifier.h"
#include "support/text.h"

namespace tw {
namespace {

void run_and_verify(const Pass& pass, Program& program) {
  const auto blame = [&](std::string_view fault, const Location& where) {
    return Error(ErrorKind::Internal,
                 cat("internal error in the pass '", pass.name, "' on the kernel '", program.name, "': ", fault,
                     ". This is a fault in Tilewright; TILEWRIGHT_INTERPRET=1 runs the kernel without compiling it"),
                 where);
  };
  try {
    pass.run(program);
    verify(program);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Internal) throw;
    throw blame(error.message(), error.where());
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    throw blame(error.what(), nullptr);
  }
}

}  // namespace

Program lower(Program program, const std::vector<Pass>& passes, const PassWatcher& after_pass) {
  for (const Pass& pass : passes) {
    run_and_verify(pass, program);
    if (after_pass && !after_pass(pass.name, program)) break;
  }
  return program;
}

std::vector<Snapshot> stages_of(const Program& recorded, const std::vector<Pass>& passes) {
  std::vector<Snapshot> stages;
  lower(recorded, passes, [&](std::string_view pass, const Program& program) {
    if (program.stage == Stage::Recorded) return true;
    if (stages.empty() || stages.back().program.stage != program.stage) stages.emplace_back();
    stages.back() = {std::string(pass), program};
    return true;
  });
  return stages;
}

}  // namespace tw
