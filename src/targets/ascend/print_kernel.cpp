#include <algorithm>
#include <filesystem>
#include <sstream>

#include "targets/ascend/printing.h"

namespace tw::ascend {
namespace {

using Kind = Statement::Kind;

std::string pipe_name(Pipe pipe) { return cat("PIPE_", tl::npu::kPipeNames[static_cast<std::size_t>(pipe)]); }

std::string flag_call(std::string_view function, Pipe from, Pipe to, const std::string& id) {
  return cat(function, '(', pipe_name(from), ", ", pipe_name(to), ", ", id, ");");
}

/// The user's text, with nothing that could end a comment or continue it.
std::string comment_text(std::string text) {
  constexpr std::size_t kLongest = 100;
  text.resize(std::min(text.size(), kLongest));
  std::ranges::replace_if(
      text, [](char letter) { return letter < ' ' || letter > '~' || letter == '\\' || letter == '?'; }, '_');
  return text;
}

/// The lines printed since the last origin share it.
void extend(std::vector<Location>& origins, std::size_t lines) {
  const Location last = origins.empty() ? nullptr : origins.back();
  origins.resize(lines, last);
}

template <class Predicate>
bool has_statement(const Lowered& lowered, const Predicate& matches) {
  bool found = false;
  for (const CoreCode& code : lowered.cores)
    for_each_statement(code.statements, [&](const Statement& statement) { found = found || matches(statement); });
  return found;
}

bool calls(const Lowered& lowered, std::string_view function) {
  return has_statement(lowered, [&](const Statement& each) { return each.text.find(function) != std::string::npos; });
}

class CorePrinter {
 public:
  CorePrinter(const CoreCode& code, SourceWriter& out, std::vector<Location>& origins)
      : code_(code), out_(out), origins_(origins) {}

  /// Both slots of each ring start empty, and at the end no flag may be left set.
  void print() {
    std::set<int> rings;
    bool exits = false;
    for_each_statement(code_.statements, [&](const Statement& statement) {
      if (statement.kind == Kind::Acquire) rings.insert(statement.ring);
      exits |= statement.text == "goto done;";
    });
    for (const int ring : rings) {
      out_.line("int ", kRings[ring].slot, " = 0;");
      for (const char* id : {"EVENT_ID0", "EVENT_ID1"}) out_.line(ring_flag("set_flag", ring, id));
    }
    print(code_.statements);
    if (exits) out_.line("done:;");
    for (const int ring : rings) {
      for (const char* id : {"EVENT_ID0", "EVENT_ID1"}) out_.line(ring_flag("wait_flag", ring, id));
    }
  }

 private:
  static std::string ring_flag(std::string_view function, int ring, const std::string& id = "") {
    return flag_call(function, kRings[ring].consumer, kRings[ring].producer,
                     id.empty() ? cat("event(", kRings[ring].slot, ')') : id);
  }

  void print(const Statements& statements) {
    const std::map<std::string, std::string> outer = tiles_;
    for (const Statement& statement : statements) print(statement);
    tiles_ = outer;
  }

  void print(const Statement& statement) {
    locate(statement.where);
    switch (statement.kind) {
      case Kind::Loop:
      case Kind::Branch:
        statement.text.empty() ? out_.open() : out_.open(statement.text);
        print(statement.body);
        if (!statement.otherwise.empty()) {
          out_.close();
          out_.open("else");
          print(statement.otherwise);
        }
        out_.close();
        return;
      case Kind::Acquire:
        out_.line(ring_flag("wait_flag", statement.ring));
        held_.insert(statement.ring);
        return;
      case Kind::Release:
        out_.line(ring_flag("set_flag", statement.ring));
        out_.line(kRings[statement.ring].slot, " ^= 1;");
        held_.erase(statement.ring);
        return;
      case Kind::PipeBarrier: out_.line("pipe_barrier(", pipe_name(statement.from), ");"); return;
      case Kind::Flag: {
        // The rings have the first two ids. The rest take turns, so that a pipe that runs ahead seldom reaches its own
        // flag.
        const std::string id = cat("EVENT_ID", 2 + flags_[{statement.from, statement.to}]++ % 6);
        out_.line(flag_call("set_flag", statement.from, statement.to, id), ' ',
                  flag_call("wait_flag", statement.from, statement.to, id));
        return;
      }
      case Kind::Exit:
        for (const int ring : held_) out_.line(ring_flag("set_flag", ring));
        [[fallthrough]];
      case Kind::CoreBarrier: out_.line("pipe_barrier(PIPE_ALL);"); break;
      case Kind::Text: break;
    }
    std::istringstream lines(with_tiles(statement));
    for (std::string line; std::getline(lines, line);) out_.line(line);
  }

  void locate(const Location& where) {
    if (!where || (last_ && last_->line == where->line && last_->file == where->file)) return;
    extend(origins_, out_.line_count());
    out_.line("// ", comment_text(cat(std::filesystem::path(where->file).filename().string(), ':', where->line, ": ",
                                      where->text)));
    origins_.push_back(last_ = where);
  }

  [[nodiscard]] std::string address_of(const TileUse& tile) const {
    const Buffer& buffer = code_.buffers[tile.buffer];
    return cat(buffer.address, buffer.ring < 0 ? "" : cat(" + ", kRings[buffer.ring].slot, " * ", buffer.slot_bytes),
               tile.offset.empty() ? "" : cat(" + ", tile.offset));
  }

  /// A tile owns no memory, so each scope declares those that it uses.
  std::string declare(const TileUse& tile) {
    std::string& name =
        tiles_[cat(tile.buffer, tile.type, tile.extents, '+', tile.offset, tile.moves ? cat('#', count_) : "")];
    if (name.empty()) {
      name = cat("tile", count_++);
      out_.line(tile.type, ' ', name, tile.extents.empty() ? "" : cat('(', tile.extents, ')'), ';',
                tile.moves ? "" : cat(" TASSIGN(", name, ", ", address_of(tile), ");"));
    }
    return name;
  }

  std::string with_tiles(const Statement& statement) {
    std::vector<std::string> names;
    for (const TileUse& tile : statement.tiles) names.push_back(declare(tile));
    std::string text;
    for (std::size_t at = 0; at < statement.text.size();) {
      const char letter = statement.text[at++];
      if (letter != '$' && letter != '@') {
        text += letter;
        continue;
      }
      std::size_t digits = 0;
      const std::size_t number = std::stoul(statement.text.substr(at, 3), &digits);
      text += letter == '$' ? names[number] : address_of(statement.tiles[number]);
      at += digits;
    }
    return text;
  }

  const CoreCode& code_;
  SourceWriter& out_;
  std::vector<Location>& origins_;
  std::map<std::string, std::string> tiles_;
  std::map<std::pair<Pipe, Pipe>, int> flags_;
  std::set<int> held_;
  int count_ = 0;
  Location last_;
};

}  // namespace

std::vector<EntryParameter> entry_parameters(const Plan& plan, Names& names) {
  std::vector<EntryParameter> parameters;
  for (std::size_t position = 0; position < plan.program.parameters.size(); ++position) {
    const Parameter& parameter = plan.program.parameters[position];
    const std::string argument = cat("arguments[", position, ']');
    if (parameter.kind == Parameter::Kind::Integer) {
      parameters.push_back({"i64", names(parameter.symbol), cat("word_at(", argument, ')')});
      continue;
    }
    if (plan.work.is_in_register(parameter.tensor)) {
      parameters.push_back({"i64", names(parameter.tensor) + "_bits", cat("word_at(", argument, ')')});
      continue;
    }
    const Tensor& tensor = plan.program[parameter.tensor];
    const std::string element = element_type(tensor.dtype, plan.chip);
    parameters.push_back({cat("__gm__ ", element, '*'), names(parameter.tensor),
                          cat("static_cast<", element, "*>(", argument, ".data)")});
    for (const auto& [field, values] : {std::pair("shape", &tensor.shape), std::pair("strides", &tensor.strides)}) {
      for (std::size_t dim = 0; dim < values->size() && parameter.kind == Parameter::Kind::Tensor; ++dim) {
        if ((*values)[dim].is_symbol())
          parameters.push_back({"i64", names((*values)[dim]), cat(argument, '.', field, '[', dim, ']')});
      }
    }
  }
  return parameters;
}

std::string print_workspace(const std::vector<Slab>& slabs, Names& names, SourceWriter& out) {
  std::string end = "npu::kStatusBytes";
  for (const auto& [name, bytes, owner, tensor, shares] : slabs) {
    if (!shares.empty()) {
      out.line("const i64 ", name, "_at = ", shares, "_at, ", name, "_bytes = ", shares, "_bytes;");
      continue;
    }
    out.line("const i64 ", name, "_at = ", end, ", ", name, "_bytes = ", names(bytes), ';');
    end = cat(name, "_at + ",
              owner == Owner::Chip    ? ""
              : owner == Owner::Group ? "groups * "
                                      : "vector_cores * ",
              name, "_bytes");
  }
  return end;
}

Entry::Entry(const Plan& plan, const Lowered& lowered, const std::string& kernel)
    : has_control_block(
          !plan.chip.family->has_registers &&
          has_statement(lowered, [](const Statement& statement) { return statement.kind == Kind::CoreBarrier; })),
      records_failures(calls(lowered, "record_failure(")),
      reads_failure_flags(calls(lowered, "failure_flag(")),
      has_aiv_metadata(has_control_block && plan.units == kVector),
      units(has_control_block && plan.units == kCube ? kBoth : plan.units),
      // The vendor's own use of the metadata has this suffix, which the runtime may look for.
      symbol(cat(kernel, "_kernel", has_aiv_metadata ? "_mix_aiv" : "")) {}

void print_kernel(const Plan& plan, const Lowered& lowered, Names& names, Sources& sources) {
  SourceWriter out;
  out.line("// Made by Tilewright for ", plan.chip.name, '.');
  for (const char* header : {"<cstddef>", "<cstdint>", "<pto/pto-inst.hpp>", "\"ascend/device.h\""})
    out.line("#include ", header);
  out.line();
  out.line("namespace tl::npu {");
  out.line();
  std::vector<std::string> parameters;
  for (const EntryParameter& parameter : entry_parameters(plan, names))
    parameters.push_back(cat(parameter.type, ' ', parameter.name));
  parameters.emplace_back("__gm__ uint8_t* workspace");
  const Entry entry(plan, lowered, sources.name);
  if (entry.records_failures) parameters.emplace_back("__gm__ i64* records, i64 ticket");
  if (entry.has_control_block) parameters.emplace_back("uint64_t control_block");
  out.open("extern \"C\" __global__ AICORE void ", entry.symbol, '(', join(parameters), ')');
  if (entry.has_control_block) out.line("set_ffts_base_addr(control_block);");
  if (plan.units != kVector) out.line("const i64 groups = get_block_num();");
  if (plan.units != kCube)
    out.line("const i64 vector_cores = ", plan.units == kBoth ? "2 * groups;" : "get_block_num();");
  for (const Parameter& parameter : plan.program.parameters) {
    if (parameter.kind != Parameter::Kind::Tensor || !plan.work.is_in_register(parameter.tensor)) continue;
    out.line("const f64 ", names(parameter.tensor), "{uint64_t(", names(parameter.tensor), "_bits)};");
  }
  print_workspace(lowered.slabs, names, out);
  for (const CoreCode& code : lowered.cores) {
    if (entry.units == kBoth)
      out.line(&code == lowered.cores.data() ? "#if defined(__DAV_CUBE__)" : "#elif defined(__DAV_VEC__)");
    CorePrinter(code, out, sources.origins).print();
  }
  if (entry.units == kBoth) out.line("#endif");
  extend(sources.origins, out.line_count());
  out.close();
  out.line();
  out.line("}  // namespace tl::npu");
  if (entry.has_aiv_metadata) {
    out.line();
    out.line("using tl::npu::", entry.symbol, ';');
    out.line("PTO_SYNCALL_AIV_KERNEL_META(", entry.symbol, ");");
  }
  sources.kernel = out.text();
  sources.aicore_arch = cat(plan.chip.family->aicore_arch, entry.units == kBoth   ? ""
                                                           : entry.units == kCube ? "-cube"
                                                                                  : "-vec");
}

}  // namespace tw::ascend
