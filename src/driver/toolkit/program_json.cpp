#include "driver/toolkit/program_json.h"

#include <array>
#include <map>
#include <unordered_map>

#include "driver/toolchain/digest.h"
#include "driver/toolkit/line_table.h"
#include "ir/printer.h"
#include "ir/walk.h"
#include "passes/analysis/workload.h"

namespace tw {
namespace {

constexpr int kVersion = 1;

class GraphWriter {
 public:
  GraphWriter(const Snapshot& graph, Names names, LineTable& lines)
      : graph_(graph), program_(graph.program), names_(std::move(names)), lines_(lines) {}

  std::string write() {
    JsonObject json;
    json.text("stage", to_string(program_.stage)).text("after", graph_.after).add("parameters", parameters());
    json.add("ops", region(program_.body));
    return cat(json.add("tensors", json_array(tensors_)));
  }

 private:
  std::string parameters() {
    const std::vector<bool> written = written_tensors(program_);
    return json_array(program_.parameters, [&](const Parameter& parameter) {
      JsonObject json;
      if (parameter.kind == Parameter::Kind::Integer)
        return json.text("kind", "integer").text("name", parameter.symbol.name());
      json.text("kind", parameter.kind == Parameter::Kind::Result ? "result" : "tensor");
      return json.add("tensor", tensor(parameter.tensor)).flag("written", written[number(parameter.tensor)]);
    });
  }

  /// Its position among those that the graph mentions.
  std::size_t tensor(TensorId id) {
    const auto [entry, is_new] = positions_.try_emplace(id, tensors_.size());
    if (is_new) {
      const Tensor& described = program_[id];
      JsonObject json;
      json.text("symbol", names_(id)).text("name", described.name).text("dtype", to_string(described.dtype));
      tensors_.push_back(json.add("shape", expressions(described.shape)));
    }
    return entry->second;
  }

  /// A number where that is what it is.
  std::string expression(const Sym& value) { return value.constant() ? cat(value) : json_string(names_(value)); }
  std::string expressions(const Shape& values) {
    return json_array(values, [&](const Sym& value) { return expression(value); });
  }

  std::string region(const Region& ops) {
    return json_array(ops, [&](const Op& op) { return describe(op); });
  }

  JsonObject describe(const Op& op) {
    JsonObject json;
    json.add("id", next_op_++).text("op", info(op.code).name).add("line", lines_(op.where));
    json.add("inputs", json_array(op.inputs, [&](TensorId input) { return tensor(input); }));
    if (op.result != TensorId::None) json.add("result", tensor(op.result));
    if (op.target != TensorId::None) json.add("target", tensor(op.target));
    for (const auto& [key, carried] : {std::pair("arguments", &op.arguments), std::pair("results", &op.results)}) {
      if (!carried->empty()) json.add(key, json_array(*carried, [&](TensorId value) { return tensor(value); }));
    }
    const std::string attributes = attributes_text(program_, op, names_);
    if (!attributes.empty()) json.text("attributes", std::string_view(attributes).substr(1));
    if (const auto* loop = std::get_if<Loop>(&op.attributes)) {
      json.text("kind", std::array{"loop", "tiles", "phase"}[static_cast<std::size_t>(loop->origin)]);
      json.add("trips", expression(loop->trips)).flag("parallel", loop->parallel.has_value());
    }
    if (const auto* domain = std::get_if<Domain>(&op.attributes)) {
      json.add("block", next_block_++).text("kind", kind_of(op)).add("extents", expressions(domain->extents));
    }
    if (!op.regions.empty())
      json.add("regions", json_array(op.regions, [&](const Region& inner) { return region(inner); }));
    return json;
  }

  const Snapshot& graph_;
  const Program& program_;
  Names names_;
  LineTable& lines_;
  std::map<TensorId, std::size_t> positions_;
  std::vector<JsonObject> tensors_;
  int next_op_ = 0;
  int next_block_ = 0;
};

class KernelWriter {
 public:
  KernelWriter(std::span<const Snapshot> graphs, std::string_view target) : graphs_(graphs) {
    const Program& last = graphs.back().program;
    json_.text("id", kernel_id(last, target)).text("name", last.name).text("target", target);
  }

  /// `owners` may be empty. Otherwise it has, as `origins` has, an entry for each line.
  void add_code(const std::string& text, const std::vector<Location>& origins, const std::vector<const Op*>& owners) {
    std::unordered_map<const Op*, int> ids{{nullptr, -1}};
    walk(graphs_.back().program.body, [&](const Op& op) { ids.emplace(&op, ids.size() - 1); });
    JsonObject code;
    code.text("text", text).add("lines", json_array(origins, [&](const Location& where) { return lines_(where); }));
    json_.add("code", code.add("ops", json_array(owners, [&](const Op* op) { return ids.at(op); })));
  }

  /// `last_names` are for the last graph.
  std::string finish(const std::vector<Remark>& remarks, const Names& last_names) {
    json_.add("notes", json_array(remarks, [&](const Remark& remark) {
                return JsonObject().add("line", lines_(remark.where)).text("text", remark.text);
              }));
    json_.add(
        "graphs", json_array(graphs_, [&](const Snapshot& graph) {
          return GraphWriter(graph, &graph == &graphs_.back() ? last_names : Names(graph.program), lines_).write();
        }));
    json_.add("lines", lines_.json());
    JsonObject file;
    return cat(file.text("format", "tilewright-program").add("version", kVersion).add("kernels", cat('[', json_, ']')));
  }

 private:
  std::span<const Snapshot> graphs_;
  JsonObject json_;
  LineTable lines_;
};

}  // namespace

std::string kernel_id(const Program& last_graph, std::string_view target) {
  constexpr std::size_t kDigits = 12;
  return digest(cat(target, '\n', last_graph)).substr(0, kDigits);
}

std::string program_json(std::span<const Snapshot> graphs, const Target& target, const VariantKey& key) {
  const Program& last = graphs.back().program;
  KernelWriter writer(graphs, target.describe().name);
  if (last.stage != Stage::Execute) return writer.finish(last.remarks, Names(last));
  const SourceListing listing = target.emit(last, key);
  writer.add_code(listing.text, listing.origins, listing.owners);
  return writer.finish(listing.remarks, listing.names.value_or(Names(last)));
}

}  // namespace tw
