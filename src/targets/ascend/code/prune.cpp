#include <algorithm>
#include <cctype>
#include <unordered_set>

#include "targets/ascend/code/passes.h"

namespace tw::ascend {
namespace {

/// Scalar code is text, in which every name is distinct, so a statement reads the names that it spells.
class Liveness {
 public:
  Liveness(CoreCode& code, const std::set<std::string>& locals, std::set<std::string>& live_locals)
      : code_(code), locals_(locals), live_locals_(live_locals) {}

  /// Whether it found more.
  bool search() {
    const std::size_t before = live_.size();
    search(code_.statements);
    return live_.size() != before;
  }

  void remove_dead(Statements& statements) const {
    Statements kept;
    for (Statement& statement : statements) {
      if (!live_.contains(&statement)) continue;
      remove_dead(statement.body);
      remove_dead(statement.otherwise);
      kept.push_back(std::move(statement));
    }
    statements = std::move(kept);
  }

 private:
  bool search(const Statements& statements) {
    bool any = false;
    for (auto statement = statements.rbegin(); statement != statements.rend(); ++statement) {
      bool is_live = statement->defines.empty() || names_.contains(statement->defines) ||
                     (!statement->declares && live_locals_.contains(statement->defines));
      if (statement->kind == Statement::Kind::Loop || statement->kind == Statement::Kind::Branch) {
        is_live = search(statement->otherwise);
        is_live |= search(statement->body);
      }
      if (is_live && live_.insert(&*statement).second) read_operands(*statement);
      any |= is_live;
    }
    return any;
  }

  void read_operands(const Statement& statement) {
    read(statement.text);
    for (const TileUse& tile : statement.tiles) {
      names_.insert(code_.buffers[tile.buffer].name);
      read(tile.extents);
      read(tile.offset);
    }
  }

  void read(const std::string& text) {
    const auto is_in_name = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
    for (auto start = text.begin(); (start = std::find_if(start, text.end(), is_in_name)) != text.end();) {
      const auto end = std::find_if_not(start, text.end(), is_in_name);
      const std::string& name = *names_.emplace(start, end).first;
      if (locals_.contains(name)) live_locals_.insert(name);
      start = end;
    }
  }

  CoreCode& code_;
  const std::set<std::string>& locals_;
  std::set<std::string>& live_locals_;
  std::unordered_set<std::string> names_;
  std::unordered_set<const Statement*> live_;
};

}  // namespace

std::set<std::string> prune(std::span<CoreCode> cores, const std::set<std::string>& locals) {
  std::set<std::string> live_locals;
  std::vector<Liveness> searches;
  for (CoreCode& code : cores) searches.emplace_back(code, locals, live_locals);
  while (std::ranges::count_if(searches, [](Liveness& liveness) { return liveness.search(); }) > 0) {
  }
  for (std::size_t core = 0; core < cores.size(); ++core) searches[core].remove_dead(cores[core].statements);
  return live_locals;
}

}  // namespace tw::ascend
