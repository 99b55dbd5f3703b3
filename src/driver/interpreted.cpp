#include "driver/interpreted.h"

#include <cstdlib>
#include <string_view>

#include "interpreter/interpreter.h"

namespace tw {
namespace {

class Poller : public Observer {
 public:
  explicit Poller(const Host& host) : host_(host) {}

  void poll() override { host_.poll(); }

 private:
  const Host& host_;
};

class InterpretedExecutable final : public Executable {
 public:
  explicit InterpretedExecutable(Program program) : program_(std::move(program)) {}

  void launch(std::span<const tl::Argument> arguments, const LaunchContext& context) const override {
    interpret(program_, arguments, context.host);
  }

 private:
  Program program_;
};

}  // namespace

bool interpreter_requested() {
  const char* value = std::getenv("TILEWRIGHT_INTERPRET");  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr && *value != '\0' && std::string_view(value) != "0";
}

void interpret(const Program& program, std::span<const tl::Argument> arguments, const Host& host) {
  Poller poller(host);
  interpret(program, arguments, &poller);
}

std::shared_ptr<Executable> make_interpreted(Program program) {
  return std::make_shared<InterpretedExecutable>(std::move(program));
}

}  // namespace tw
