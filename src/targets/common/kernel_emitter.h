#pragma once

#include "ir/names.h"
#include "ir/program.h"
#include "targets/common/source_writer.h"

namespace tw {

/// Prints what is alike on every target: parameters, scalars, checks, local tensors, loops and branches, over
/// tilelib's kernel.h. A target supplies its entry point, its parallel loops and its blocks.
class KernelEmitter {
 public:
  explicit KernelEmitter(const Program& program) : program_(program), names_(program) {}
  KernelEmitter(const KernelEmitter&) = delete;
  KernelEmitter& operator=(const KernelEmitter&) = delete;
  virtual ~KernelEmitter() = default;

 protected:
  /// The statements of a function that has `arguments` and `context`, and returns whether it succeeded.
  void emit_body();
  void emit(const Region& region);
  virtual void emit_iteration(const Op& loop) { emit(loop.regions[0]); }
  virtual void emit_parallel_loop(const Op& loop) = 0;
  virtual void emit_block(const Op& block) = 0;

  const Program& program_;
  Names names_;
  SourceWriter out_;

 private:
  void emit_parameters();
  void emit(const Op& op);
  void emit_declaration(const Op& op);
};

/// The statement for a Let or a ReadScalar.
std::string scalar_definition(const Program& program, const Op& op, Names& names);

/// "for (i64 i = 0; i < n; ++i)"
std::string loop_header(const Sym& index, const Sym& trips, Names& names);

/// A call that records the failure of a check and is false.
std::string failure_call(const Assertion& assertion, Names& names, std::string_view witness = "");

}  // namespace tw
