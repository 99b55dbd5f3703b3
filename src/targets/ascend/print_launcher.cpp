#include "ir/walk.h"
#include "targets/ascend/printing.h"

namespace tw::ascend {
namespace {

bool is_by_value(const Plan& plan, const Parameter& parameter) {
  return parameter.kind == Parameter::Kind::Integer || plan.work.is_in_register(parameter.tensor);
}

class LauncherPrinter {
 public:
  LauncherPrinter(const Plan& plan, const Lowered& lowered, const std::vector<Layout>& layouts,
                  const std::vector<Example>& examples, Names& names, const std::string& name)
      : plan_(plan),
        program_(plan.program),
        lowered_(lowered),
        layouts_(layouts),
        examples_(examples),
        names_(names),
        name_(name),
        entry_(plan, lowered, name),
        parameters_(entry_parameters(plan, names)),
        written_(written_tensors(program_)) {}

  std::string print() {
    out_.line("// Made by Tilewright. launch.h says how to call it.");
    out_.line("#include \"launch.h\"");
    out_.line();
    include_kernel();
    out_.line("#include \"ascend/host.h\"");
    out_.line();
    out_.line("#ifndef TILEWRIGHT_CUBE_CORES\n#define TILEWRIGHT_CUBE_CORES ", plan_.chip.cube_cores, "\n#endif");
    out_.line();
    out_.line("namespace tl::host {");
    out_.line();
    out_.line("constexpr i64 groups = TILEWRIGHT_CUBE_CORES, vector_cores = 2 * groups;");
    out_.line("static_assert(0 < groups && groups <= npu::kMostGroups);");
    print_shapes();
    open("i64", "workspace_bytes(const Argument* arguments)");
    out_.line("return ", print_workspace(lowered_.slabs, names_, out_), ';');
    out_.close();
    print_enqueue();
    print_launch();
    print_failure();
    out_.line();
    out_.line("}  // namespace tl::host");
    return out_.text();
  }

 private:
  /// The device compiler itself compiles a mixed kernel once for each kind of core.
  void include_kernel() {
    if (entry_.units == kBoth) {
      out_.line("#ifdef __CPU_SIM\n#define __DAV_CUBE__\n#define ", entry_.symbol, ' ', entry_.symbol, "_on_cube");
      out_.line("#include \"kernel.cpp\"\n#undef ", entry_.symbol,
                "\n#undef __DAV_CUBE__\n#define __DAV_VEC__\n#endif");
    }
    out_.line("#include \"kernel.cpp\"");
  }

  void open(std::string_view result, std::string_view signature) {
    out_.line();
    out_.open("extern \"C\" ", result, ' ', name_, '_', signature);
    for (const EntryParameter& parameter : parameters_) {
      if (parameter.type == "i64")
        out_.line("[[maybe_unused]] const i64 ", parameter.name, " = ", parameter.value, ';');
    }
  }

  void print_shapes() {
    open("void", "shape_results(Argument* arguments)");
    for (std::size_t position = 0; position < program_.parameters.size(); ++position) {
      if (program_.parameters[position].kind != Parameter::Kind::Result) continue;
      const Shape& shape = program_[program_.parameters[position].tensor].shape;
      for (std::size_t dim = 0; dim < shape.size(); ++dim) {
        out_.line("arguments[", position, "].shape[", dim, "] = ", names_(max(shape[dim], 0)), ';');
      }
      out_.line("make_row_major(arguments[", position, "], ", shape.size(), ");");
    }
    out_.close();
  }

  void require(const std::string& condition, const Tensor& tensor, const std::string& requirement) {
    out_.line("if (!(", condition, ")) return ", string_literal(cat('\'', tensor.name, "' must ", requirement)), ';');
  }

  /// What the kernel was compiled to assume.
  void check_argument(std::size_t position, const Tensor& tensor) {
    const std::string argument = cat("arguments[", position, ']');
    const std::string with_rank = cat(argument, ", ", tensor.shape.size());
    for (std::size_t dim = 0; dim < tensor.shape.size(); ++dim) {
      if (tensor.shape[dim].is_symbol() && program_.parameters[position].kind == Parameter::Kind::Tensor) continue;
      const std::string size = names_(max(tensor.shape[dim], 0));
      require(cat(argument, ".shape[", dim, "] == ", size), tensor, cat("have the size ", size, " in dim ", dim));
    }
    const Layout& layout = layouts_[position];
    if (layout.row_major) require(cat("is_row_major(", with_rank, ')'), tensor, "be contiguous");
    if (!layout.row_major && examples_[position].is_non_overlapping) {
      require(cat("is_non_overlapping(", with_rank, ')'), tensor,
              "have positive strides, and elements that do not overlap");
    }
    if (!layout.row_major && layout.unit_dim >= 0) {
      require(cat(argument, ".shape[", layout.unit_dim, "] <= 1 || ", argument, ".strides[", layout.unit_dim, "] == 1"),
              tensor, cat("have the stride 1 in dim ", layout.unit_dim));
    }
    if (layout.same_as >= 0) {
      require(cat("is_same_view(arguments[", layout.same_as, "], ", with_rank, ')'), tensor,
              cat("be the same tensor as '", program_[program_.parameters[layout.same_as].tensor].name, '\''));
    }
  }

  void clear(std::string_view memory, std::string_view bytes) {
    out_.open("if (aclrtMemsetAsync(", memory, ", ", bytes, ", 0, ", bytes, ", stream) != ACL_SUCCESS)");
    out_.line("return \"the workspace could not be cleared\";");
    out_.close();
  }

  void print_launch() {
    out_.line();
    out_.open("extern \"C\" const char* ", name_, "_launch(const Argument* arguments, void* workspace, void* stream)");
    clear("own_records(workspace)", "npu::kRecordBytes");
    out_.line("return ", name_, "_enqueue(arguments, workspace, own_records(workspace), 1, stream);");
    out_.close();
  }

  void print_enqueue() {
    open("const char*", "enqueue(const Argument* arguments, void* workspace, i64* records, i64 ticket, void* stream)");
    std::vector<std::string> spans;
    for (std::size_t position = 0; position < program_.parameters.size(); ++position) {
      const Parameter& parameter = program_.parameters[position];
      if (is_by_value(plan_, parameter)) continue;
      const Tensor& tensor = program_[parameter.tensor];
      check_argument(position, tensor);
      spans.push_back(cat("span_of(arguments[", position, "], ", tensor.shape.size(), ", ", info(tensor.dtype).bytes,
                          ", ", written_[number(parameter.tensor)] ? "true" : "false", ", ",
                          examples_[position].is_interleaved ? "true" : "false", "),"));
    }
    out_.open("const Span spans[] =");
    for (const std::string& span : spans) out_.line(span);
    out_.line("written_bytes(workspace, 0, npu::kFlagBytes),");
    out_.line("written_bytes(workspace, npu::kStatusBytes, ", name_, "_workspace_bytes(arguments)),");
    if (entry_.records_failures) out_.line("written_bytes(records, 0, npu::kRecordBytes),");
    out_.close(";");
    out_.line("if (any_overlap(spans)) return \"memory that the kernel writes must overlap no other argument\";");
    if (entry_.reads_failure_flags) clear("workspace", "npu::kFlagBytes");
    print_call();
    out_.line("return nullptr;");
    out_.close();
  }

  void print_call() {
    std::vector<std::string> values;
    for (const EntryParameter& parameter : parameters_)
      values.push_back(parameter.type == "i64" ? parameter.name : parameter.value);
    values.emplace_back("static_cast<uint8_t*>(workspace)");
    if (entry_.records_failures) values.emplace_back("records, ticket");
    if (entry_.has_control_block) {
      values.emplace_back("control_block");
      out_.line("uint64_t control_block = 0;");
    }
    const std::string kernel = cat("npu::", entry_.symbol);
    const std::string blocks = plan_.units == kVector ? "vector_cores" : "groups";
    out_.line("#ifdef __CPU_SIM");
    out_.open("sim::launch(\"", plan_.chip.name, "\", ", blocks, ", ", entry_.units != kVector ? "true" : "false", ", ",
              entry_.units != kCube ? "true" : "false", ", spans, [&]([[maybe_unused]] bool on_cube)");
    out_.line(entry_.units == kBoth ? cat("(on_cube ? ", kernel, "_on_cube : ", kernel, ')') : kernel, '(',
              join(values), ");");
    out_.close(cat(", sim::kHasAivMetadata<", kernel, ">);"));
    out_.line("#else");
    if (entry_.has_control_block) {
      out_.line("uint32_t control_bytes = 0;");
      out_.line(
          "if (rtGetC2cCtrlAddr(&control_block, &control_bytes) != 0) return \"the chip's control block was not "
          "found\";");
    }
    out_.line(kernel, "<<<", blocks, ", nullptr, stream>>>(", join(values), ");");
    out_.line("#endif");
  }

  void print_failure() {
    out_.line();
    out_.open("extern \"C\" const char* ", name_, "_failure(const void* workspace, Fault* fault, int* fields)");
    out_.line("if (!find_fault(workspace, fault)) return nullptr;");
    std::set<int> messages;
    walk(program_.body, [&](const Op& op) {
      if (const auto* assertion = std::get_if<Assertion>(&op.attributes)) messages.insert(assertion->message);
    });
    for (const int number : messages) {
      const Message& message = program_.messages[number];
      const std::string line = message.where ? cat("line ", message.where->line, ": ") : "";
      out_.open("if (fault->message == ", number, ')');
      out_.line("*fields = ", message.fields, ';');
      out_.line("return ", string_literal(line + message.text), ';');
      out_.close();
    }
    out_.line("*fields = 2;");
    out_.line("return \"a temporary whose size comes from data needs {} bytes, and the workspace has {} for it\";");
    out_.close();
  }

  const Plan& plan_;
  const Program& program_;
  const Lowered& lowered_;
  const std::vector<Layout>& layouts_;
  const std::vector<Example>& examples_;
  Names& names_;
  const std::string& name_;
  Entry entry_;
  std::vector<EntryParameter> parameters_;
  std::vector<bool> written_;
  SourceWriter out_;
};

std::string header_text(const Plan& plan, const std::string& name) {
  SourceWriter out;
  out.line("// Made by Tilewright for ", plan.chip.name, ". The functions take these arguments, in order:");
  Names names(plan.program);
  for (const Parameter& parameter : plan.program.parameters) {
    if (parameter.kind == Parameter::Kind::Integer) {
      out.line("//   ", names(parameter.symbol), ": an int64_t on the host");
    } else if (const Tensor& tensor = plan.program[parameter.tensor]; plan.work.is_in_register(parameter.tensor)) {
      out.line("//   ", names(parameter.tensor), ": a double on the host");
    } else {
      const std::string tensor_name = names(parameter.tensor);
      out.line("//   ", tensor_name, ": ", tensor.dtype, '[',
               join(tensor.shape, ", ", [&](const Sym& dim) { return names(dim); }), "] on the device",
               parameter.kind == Parameter::Kind::Result ? ", a result" : "");
    }
  }
  out.line("#pragma once\n\n#include \"abi.h\"\n\nextern \"C\" {\n");
  out.line("/// Fills in the shapes and strides of the results, which the caller then allocates.");
  out.line("void ", name, "_shape_results(tl::Argument* arguments);\n");
  out.line("tl::i64 ", name, "_workspace_bytes(const tl::Argument* arguments);\n");
  out.line("/// Puts the kernel on an aclrtStream. Returns null, or why it does not take these arguments.");
  out.line("const char* ", name, "_launch(const tl::Argument* arguments, void* workspace, void* stream);\n");
  out.line("/// Once the stream has finished: null, or the message of the check that failed.");
  out.line("/// Each of its first `fields` {} stands for one of the fault's values.");
  out.line("const char* ", name, "_failure(const void* workspace, tl::Fault* fault, int* fields);\n");
  out.line("/// As a launch, but a failed check goes to `records` with the positive `ticket`, and stays there through");
  out.line("/// later launches. They are device memory, which starts as zeros: see ascend/status.h.");
  out.line(
      "const char* ", name,
      "_enqueue(const tl::Argument* arguments, void* workspace, tl::i64* records, tl::i64 ticket, void* stream);\n}");
  return out.text();
}

}  // namespace

void print_launcher(const Plan& plan, const Lowered& lowered, const std::vector<Layout>& layouts,
                    const std::vector<Example>& examples, Names& names, Sources& sources) {
  sources.launcher = LauncherPrinter(plan, lowered, layouts, examples, names, sources.name).print();
  sources.header = header_text(plan, sources.name);
  for (const Parameter& parameter : plan.program.parameters)
    sources.is_by_value.push_back(is_by_value(plan, parameter));
}

}  // namespace tw::ascend
