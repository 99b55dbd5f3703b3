#include "ir/parser.h"

#include <limits>
#include <ranges>
#include <utility>

#include "ir/keywords.h"
#include "ir/scanner.h"
#include "ir/verifier.h"
#include "support/text.h"

namespace tw {
namespace {

using enum OpCode;

/// Without the number that `Names` adds.
std::string stem(const std::string& name) {
  const std::size_t last = name.find_last_not_of("0123456789");
  return last + 1 < name.size() && last > 0 && name[last] == '_' ? name.substr(0, last) : name;
}

class Parser {
 public:
  explicit Parser(std::string_view text) {
    int number = 0;
    for (const auto part : text | std::views::split('\n')) {
      auto line = std::make_shared<const SourceLine>(SourceLine{"<IR>", ++number, {part.begin(), part.end()}});
      if (!Scanner(line, symbols_).at_end()) lines_.push_back(std::move(line));
    }
    if (lines_.empty()) throw Error(ErrorKind::Value, "the text has no program in it");
  }

  Program parse() {
    Scanner in(lines_[next_++], symbols_);
    in.expect("kernel");
    program_.name = in.peek_word().empty() ? in.quoted() : in.word();
    if (in.accept("#")) program_.stage = in.accept_one_of<Stage>(kStages).value_or(Stage::Recorded);
    while (next_ < lines_.size() && parse_parameter()) ++next_;
    program_.body = parse_region(indent_of(0), 0);
    if (next_ < lines_.size()) Scanner(lines_[next_], symbols_).fail("this line is not indented under the kernel");
    return std::move(program_);
  }

 private:
  [[nodiscard]] std::size_t indent_of(std::size_t line) const { return lines_[line]->text.find_first_not_of(' '); }

  static void finish(Scanner& in) {
    if (!in.at_end()) in.expect("#");
  }

  bool parse_parameter() {
    Scanner in(lines_[next_], symbols_);
    const std::string kind = in.word();
    if (in.peek_word().empty()) return false;
    if (kind == "symbol" || kind == "integer") {
      const Sym symbol = define_symbol(in);
      if (kind == "integer") program_.parameters.push_back({.kind = Parameter::Kind::Integer, .symbol = symbol});
    } else if (kind == "argument" || kind == "result") {
      const bool is_given = kind == "argument";
      auto [name, tensor] = parse_typed(in, [&] { return is_given ? launch_value(in, 0) : in.expression(); });
      if (in.accept("strides")) tensor.strides = in.list([&] { return launch_value(in, std::nullopt); });
      if (in.accept("alias")) {
        in.expect("class");
        tensor.alias_class = small_integer(in);
      }
      program_.parameters.push_back({.kind = is_given ? Parameter::Kind::Tensor : Parameter::Kind::Result,
                                     .tensor = tensors_[name] = program_.add(std::move(tensor))});
    } else {
      return false;
    }
    finish(in);
    return true;
  }

  /// A dim or a stride of an argument, which may be a new symbol.
  Sym launch_value(Scanner& in, const std::optional<Sym>& lower) {
    const std::string name(in.peek_word());
    if (!name.empty() && !symbols_.contains(name)) symbols_[name] = Sym::symbol(stem(name), lower);
    return in.expression();
  }

  Sym define_symbol(Scanner& in) {
    const std::string name = in.word();
    std::optional<Sym> lower;
    std::optional<Sym> upper;
    if (in.accept("in")) {
      if (in.at_expression()) lower = in.expression();
      in.expect("..");
      if (in.at_expression()) upper = in.expression();
    }
    return symbols_[name] = Sym::symbol(stem(name), lower, upper);
  }

  static int small_integer(Scanner& in) {
    const std::int64_t value = in.integer();
    if (value != static_cast<int>(value)) in.fail(cat(value, " is too large here"));
    return static_cast<int>(value);
  }

  static DType parse_dtype(Scanner& in) {
    const std::string dtype = in.word();
    const auto row = std::ranges::find(all_dtypes(), dtype, &DTypeInfo::name);
    if (row == all_dtypes().end()) in.fail(cat("there is no dtype '", dtype, '\''));
    return row->dtype;
  }

  static std::vector<int> small_integers(Scanner& in) {
    return in.list([&] { return small_integer(in); });
  }

  static std::vector<std::int64_t> integers(Scanner& in) {
    return in.list([&] { return in.integer(); });
  }

  /// "name: f32[n, 4]"
  template <class ReadDim>
  static std::pair<std::string, Tensor> parse_typed(Scanner& in, const ReadDim& dim) {
    std::string name = in.word();
    in.expect(":");
    Tensor tensor{.dtype = parse_dtype(in), .name = stem(name) == "t" ? "" : stem(name)};
    if (Scanner(in).accept("[")) tensor.shape = in.list(dim);
    return {std::move(name), std::move(tensor)};
  }

  TensorId tensor(Scanner& in) {
    const std::string name = in.word();
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) in.fail(cat("no tensor is called '", name, '\''));
    return found->second;
  }

  Region parse_region(std::size_t outer_indent, int depth) {
    constexpr int kDeepest = 200;
    Region region;
    while (next_ < lines_.size() && indent_of(next_) > outer_indent) {
      if (depth > kDeepest) Scanner(lines_[next_], symbols_).fail("this region is nested too deeply");
      region.push_back(parse_op(depth));
    }
    return region;
  }

  /// An op has the user's line that the last comment named, or else its own.
  Location locate(const Location& line) {
    constexpr std::string_view kMark = "  # line ";
    // A label is quoted, so its own "#" comes later than this one. A message's comes earlier, but inside quotes.
    for (std::size_t at = line->text.find(kMark); at != std::string::npos; at = line->text.find(kMark, at + 1)) {
      if (std::ranges::count(std::string_view(line->text).substr(0, at), '"') % 2 != 0) continue;
      const Location comment =
          std::make_shared<const SourceLine>(SourceLine{line->file, line->line, line->text.substr(at + kMark.size())});
      Scanner in(comment, symbols_);
      SourceLine users{program_.name, small_integer(in)};
      if (in.accept(",")) users.label = in.quoted();
      users_line_ = std::make_shared<const SourceLine>(std::move(users));
      break;
    }
    return users_line_ ? users_line_ : line;
  }

  Op parse_op(int depth) {
    const std::size_t indent = indent_of(next_);
    Scanner in(lines_[next_], symbols_);
    Op op{.where = locate(lines_[next_++])};
    std::vector<std::pair<std::string, TensorId>> results;
    if (Scanner ahead = in; !ahead.word().empty() && ahead.accept(":")) {
      while (results.empty() || in.accept(",")) {
        auto [name, result] = parse_typed(in, [&] { return in.expression(); });
        results.emplace_back(std::move(name), program_.add(std::move(result)));
        op.results.push_back(results.back().second);
      }
      in.expect("=");
    }
    const std::string name = in.word();
    const std::optional<OpCode> code = find_op(name);
    if (!code) in.fail(cat("there is no op '", name, '\''));
    op.code = *code;
    const OpGroup group = info(op.code).group;
    if (group != OpGroup::Structure && op.results.size() == 1) op.result = std::exchange(op.results, {}).front();
    if (group != OpGroup::Structure) parse_operands(in, op);
    parse_attributes(in, op);
    parse_hints(in, op);
    finish(in);
    if (group == OpGroup::Structure) op.regions.push_back(parse_region(indent, depth + 1));
    if (op.code == For) op.as<Loop>().conditional = std::ranges::count(op.regions[0], Condition, &Op::code) > 0;
    if (op.code == If) {
      const bool has_else =
          next_ < lines_.size() && indent_of(next_) == indent && Scanner(lines_[next_], symbols_).accept("else");
      next_ += has_else ? 1 : 0;
      op.regions.push_back(has_else ? parse_region(indent, depth + 1) : Region());
    }
    for (const auto& [result_name, result] : results) tensors_[result_name] = result;
    return op;
  }

  void parse_operands(Scanner& in, Op& op) {
    const OpInfo& row = info(op.code);
    if (op.code != Load && (row.group == OpGroup::Memory || row.group == OpGroup::Reduction)) {
      op.target = tensor(in);
      in.expect("<-");
    }
    if (row.max_inputs == 0 || (row.min_inputs == 0 && !tensors_.contains(std::string(in.peek_word())))) return;
    while (op.inputs.empty() || in.accept(",")) op.inputs.push_back(tensor(in));
  }

  void parse_attributes(Scanner& in, Op& op) {
    const auto result = [&]() -> const Tensor& {
      if (op.result == TensorId::None) in.fail("this op needs one result");
      return program_[op.result];
    };
    switch (op.code) {
      case Exp:
        if (!in.accept("below")) return;
        [[fallthrough]];
      case Constant:
        op.attributes = is_float(result().dtype) ? Literal{.real = in.real()} : Literal{.integer = in.integer()};
        return;
      case IndexValue:
      case Condition:
      case If: op.attributes = Formula{in.expression()}; return;
      case Cast:
        op.attributes =
            Conversion{in.accept_one_of<Rounding>(kRoundings).value_or(Rounding::Default), in.accept("saturating")};
        return;
      case Declare: op.attributes = parse_storage(in); return;
      case Barrier: op.attributes = parse_barrier(in); return;
      case Remap:
        in.expect("at");
        op.attributes = Mapping{in.expressions(), in.accept("valid") ? in.expressions() : result().shape};
        return;
      case Sort:
        in.expect("along");
        op.attributes = Along{small_integer(in), in.accept("descending")};
        return;
      case Reduce:
      case Scan: {
        const Combiner combiner = parse_combiner(in);
        in.expect("over");
        op.attributes = Reduction{combiner, small_integers(in)};
        return;
      }
      case Gather:
      case Insert:
      case Load:
      case Store:
      case ReduceInto:
      case ScanInto:
      case SortInto:
      case MatmulInto:
      case PackedMatmulInto: op.attributes = parse_access(in); return;
      case PackedMatmul: op.attributes = parse_packing(in); return;
      case Let:
      case ReadScalar:
      case ValidShape: op.attributes = parse_binding(in); return;
      case Check:
      case CheckEach: op.attributes = parse_assertion(in, op); return;
      case Observe:
        in.expect("probe");
        op.attributes = Probe{small_integer(in), in.expressions()};
        return;
      case For: parse_loop(in, op); return;
      case Block: op.attributes = parse_domain(in); return;
      default: return;
    }
  }

  static Combiner parse_combiner(Scanner& in) {
    const std::optional<Combiner> combiner = in.accept_one_of<Combiner>(kCombiners);
    if (!combiner) in.fail("expected Sum, Prod, Max or Min");
    return *combiner;
  }

  Storage parse_storage(Scanner& in) {
    Storage storage{.zeroed = in.accept("zeroed"),
                    .space = in.accept_one_of<MemorySpace>(kMemorySpaces).value_or(MemorySpace::Scratch)};
    if (storage.space == MemorySpace::Workspace && in.accept("bytes")) storage.workspace_bytes = in.expression();
    if (in.accept("copies")) storage.copies = small_integer(in);
    if (storage.space == MemorySpace::Shared || (in.accept("or") && in.accept("shared"))) {
      in.expect("bytes");
      storage.shared_bytes = small_integer(in);
      in.expect("at");
      storage.shared_offset = small_integer(in);
    }
    if (in.accept("reusing")) storage.reuses = tensor(in);
    return storage;
  }

  static ExecutionScope parse_scope(Scanner& in) {
    const std::optional<ExecutionScope> scope = in.accept_one_of<ExecutionScope>(kExecutionScopes);
    if (!scope) in.fail("expected a scope, such as 'device' or 'cta'");
    return scope.value();
  }

  static Synchronisation parse_barrier(Scanner& in) {
    const Synchronisation barrier{parse_scope(in), in.accept("propagating")};
    if (barrier.propagates_failure) in.expect("failure");
    return barrier;
  }

  static Packing parse_packing(Scanner& in) {
    const auto factor = [&] {
      const DType dtype = parse_dtype(in);
      in.expect("per");
      return Packing::Factor{dtype, small_integer(in)};
    };
    in.expect("bits");
    Packing packing{.bits = small_integer(in)};
    in.expect("zero");
    packing.zero_point = small_integer(in);
    if (in.accept("table")) packing.table = small_integers(in);
    in.expect("scale");
    packing.scale = in.list(factor);
    if (in.accept("offset")) packing.offset = in.list(factor);
    return packing;
  }

  static Access parse_access(Scanner& in) {
    in.expect("at");
    Access access{.index = in.expressions()};
    if (in.accept("indirect")) access.indirect_dims = small_integers(in);
    if (in.accept("by")) access.combiner = parse_combiner(in);
    if (in.accept("adding")) access.adds = in.accept("if") ? in.expression() : 1;
    if (in.accept("first")) access.count = in.expression();
    access.descending = in.accept("descending");
    if (in.peek_word() == "bits") access.packing = std::make_shared<Packing>(parse_packing(in));
    return access;
  }

  Binding parse_binding(Scanner& in) {
    Binding binding;
    if (in.peek_word() != "as") binding.values = in.expressions();
    in.expect("as");
    binding.symbols = in.list([&] { return define_symbol(in); });
    return binding;
  }

  Assertion parse_assertion(Scanner& in, const Op& op) {
    Assertion assertion{.condition = op.code == Check ? in.expression() : 1,
                        .message = static_cast<int>(program_.messages.size())};
    in.expect("else");
    Message message{in.accept_one_of<ErrorKind>(kErrorKinds).value_or(ErrorKind::Check), in.quoted(), op.where};
    assertion.values = in.expressions();
    message.fields =
        in.accept("fields") ? small_integer(in) : assertion.values.size() + (op.inputs.size() == 2 ? 1 : 0);
    program_.messages.push_back(std::move(message));
    return assertion;
  }

  void parse_loop(Scanner& in, Op& op) {
    const std::string index = in.word();
    Loop loop{.trips = in.accept("<") ? in.expression() : Loop::kUnbounded};
    loop.index = symbols_[index] = Loop::make_index(stem(index), loop.trips);
    loop.origin = in.accept_one_of<Loop::Origin>(kLoopOrigins).value_or(Loop::Origin::User);
    loop.inspected = in.accept("inspected");
    if (in.accept("parallel")) loop.parallel = in.accept("on") ? parse_scope(in) : ExecutionScope::Thread;
    loop.independent = in.accept("independent") || (loop.parallel && !loop.inspected);
    if (loop.parallel && in.accept(",")) {
      in.expect("work");
      loop.work = in.expression();
      if (in.accept("ways")) loop.inner_trips = in.expression();
    }
    if (in.accept("pipelined")) {
      in.expect("interval");
      loop.initiation_interval = small_integer(in);
    }
    op.attributes = std::move(loop);
    if (!in.accept("carrying")) return;
    std::vector<std::string> names;
    while (names.empty() || in.accept(",")) {
      names.push_back(in.word());
      in.expect("=");
      op.inputs.push_back(tensor(in));
    }
    if (names.size() != op.results.size()) in.fail("a loop has a result for each value that it carries");
    for (std::size_t position = 0; position < names.size(); ++position) {
      Tensor argument = program_[op.results[position]];
      argument.name = stem(names[position]) == "t" ? "" : stem(names[position]);
      op.arguments.push_back(tensors_[names[position]] = program_.add(std::move(argument)));
    }
  }

  static Domain parse_domain(Scanner& in) {
    Domain domain{.extents = in.expressions()};
    while (in.accept("reducing")) {
      const std::optional<Sym> axis = named_axis(in.word());
      if (!axis) in.fail("expected an axis, such as a0");
      domain.reduction_axes |= axis->axes();
    }
    if (in.accept("tile"))
      domain.forced_tile = in.list([&] { return in.accept("whole") ? Domain::kWhole : in.integer(); });
    return domain;
  }

  static void parse_hints(Scanner& in, Op& op) {
    TileHints hints;
    for (const auto& [name, hint] :
         {std::pair("vector_tile", &hints.vector), std::pair("matrix_tile", &hints.matrix)}) {
      if (!in.accept(name)) continue;
      *hint = {integers(in),
               in.accept_one_of<TileHint::Strength>(kHintStrengths).value_or(TileHint::Strength::Suggested)};
    }
    if (hints != TileHints()) op.hints = std::make_shared<const TileHints>(std::move(hints));
  }

  Program program_;
  std::vector<Location> lines_;
  std::size_t next_ = 0;
  Location users_line_;
  SymbolTable symbols_;
  std::unordered_map<std::string, TensorId> tensors_;
};

}  // namespace

Program parse_program(std::string_view text) {
  Program program = Parser(text).parse();
  try {
    verify(program);
  } catch (const Error& error) {
    throw Error(ErrorKind::Value, error.message(), error.where());
  }
  return program;
}

}  // namespace tw
