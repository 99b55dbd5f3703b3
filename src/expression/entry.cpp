// What libtilewright exports.
#include <atomic>
#include <cstdio>
#include <map>
#include <memory>
#include <mutex>

#include "driver/interpreted.h"
#include "driver/kernel.h"
#include "expression/record.h"

namespace tw::expression {
namespace {

thread_local std::string last_error;

class Console final : public Host {
 public:
  void notify(const std::string& notice) const override {
    static std::atomic_flag said;
    if (!said.test_and_set()) std::fprintf(stderr, "tilewright: %s\n", notice.c_str());
  }
};

struct CachedKernel {
  explicit CachedKernel(Program program) : kernel(std::move(program)) {}

  Kernel kernel;
  DevicePlacement on_cpu;
};

CachedKernel& kernel_for(std::span<const Node> nodes, std::span<const Dims> dims) {
  static std::mutex mutex;
  // Never destroyed, since a thread or a destructor may still run a kernel while the process exits.
  static auto& kernels = *new std::map<std::string, std::unique_ptr<CachedKernel>>;
  std::string key(reinterpret_cast<const char*>(nodes.data()), nodes.size_bytes());
  for (const Dims& each : dims) key.append(reinterpret_cast<const char*>(each.data()), each.size() * sizeof(each[0]));
  const std::scoped_lock lock(mutex);
  std::unique_ptr<CachedKernel>& kernel = kernels[key];
  if (!kernel) kernel = std::make_unique<CachedKernel>(record(nodes, dims));
  return *kernel;
}

void run(const tilewright::expression::Program& program, std::span<const tilewright_tensor> arguments) {
  for (Part& part : cut_into_parts(program, arguments)) {
    auto& [kernel, on_cpu] = kernel_for({program.nodes, static_cast<std::size_t>(program.node_count)}, part.dims);
    kernel.prepare(part.arguments);
    if (interpreter_requested()) {
      interpret(kernel.program(), part.arguments, Console());
    } else {
      kernel.run(part.arguments, {Console(), on_cpu});
    }
  }
}

}  // namespace
}  // namespace tw::expression

int tilewright::expression::tilewright_run_expression(const Program* program, const tilewright_tensor* arguments,
                                                      int count) {
  try {
    tw::expression::last_error.clear();
    tw::expression::run(*program, {arguments, static_cast<std::size_t>(count)});
    return 0;
  } catch (const std::exception& error) {
    tw::expression::last_error = error.what();
    // Many callers ignore what Run returns, and would go on with unwritten outputs.
    std::fprintf(stderr, "tilewright: an expression could not run: %s\n", error.what());
    return -1;
  }
}

const char* tilewright::expression::tilewright_expression_error() { return tw::expression::last_error.c_str(); }
