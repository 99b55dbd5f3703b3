#include "targets/cpu/lookups.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "passes/analysis/addressing.h"

namespace tw::cpu {
namespace {

constexpr int kCodeBits = 4;
/// As a count of bits: the value may be negative.
constexpr int kAllBits = 32;
/// A shorter chain is no slower than a shuffle.
constexpr int kLeastCost = 3;

class LookupFinder {
 public:
  LookupFinder(const Program& program, const Region& body, const std::function<bool(TensorId)>& varies)
      : program_(program), body_(body), varies_(varies) {}

  std::vector<Lookup> find() {
    for (const Op& op : body_) {
      for (const TensorId input : op.inputs) users_[input].push_back(&op);
      if (op.result == TensorId::None || !is_narrow_integer(op.result)) continue;
      if (op.code == OpCode::Constant) constants_[op.result] = op.as<Literal>().integer;
      bits_[op.result] = significant_bits(op);
    }
    std::vector<Lookup> found;
    for (const Op& op : body_) {
      if (!is_code(op) || taken_.contains(&op)) continue;
      Lookup lookup = follow(op);
      if (lookup.cost < kLeastCost || !has_one_result(lookup)) continue;
      lookup.stored_as = only_stored_as(lookup.chain.back()->result);
      taken_.insert(lookup.chain.begin(), lookup.chain.end());
      found.push_back(std::move(lookup));
    }
    return found;
  }

 private:
  [[nodiscard]] bool is_narrow_integer(TensorId value) const {
    return is_integer(program_[value].dtype) && compute_type(program_[value].dtype) == DType::I32;
  }

  [[nodiscard]] std::optional<std::int64_t> constant(TensorId value) const {
    const auto found = constants_.find(value);
    return found == constants_.end() ? std::nullopt : std::optional(found->second);
  }

  [[nodiscard]] int bits(TensorId value) const { return bits_.contains(value) ? bits_.at(value) : kAllBits; }

  /// How many of the result's low bits can be set.
  [[nodiscard]] int significant_bits(const Op& op) const {
    const DType dtype = program_[op.result].dtype;
    const int width = 8 * info(dtype).bytes;
    const int found = bits_before_wrapping(op);
    if (info(dtype).kind == NumberKind::Signed) return found < width ? found : kAllBits;
    return std::min(found, width);
  }

  [[nodiscard]] int bits_before_wrapping(const Op& op) const {
    const auto input = [&](std::size_t position) { return bits(op.inputs[position]); };
    switch (op.code) {
      case OpCode::Constant:
        return static_cast<int>(std::bit_width(static_cast<std::uint32_t>(op.as<Literal>().integer)));
      case OpCode::Copy:
      case OpCode::Cast: return input(0);
      case OpCode::And: return std::min(input(0), input(1));
      case OpCode::Or:
      case OpCode::Xor: return std::max(input(0), input(1));
      case OpCode::Select: return std::max(input(1), input(2));
      case OpCode::Shl:
      case OpCode::Shr: {
        const int count = static_cast<int>(std::clamp<std::int64_t>(constant(op.inputs[1]).value_or(0), 0, kAllBits));
        if (input(0) == kAllBits || (op.code == OpCode::Shl && count == 0)) return kAllBits;
        return std::clamp(input(0) + (op.code == OpCode::Shl ? count : -count), 0, kAllBits);
      }
      default: return kAllBits;
    }
  }

  [[nodiscard]] bool reads_only_low_bits(const Op& user, TensorId value) const {
    if (user.inputs.size() != 2 || user.inputs[0] != value || !constant(user.inputs[1])) return false;
    if (user.code == OpCode::And) return bits(user.inputs[1]) <= kCodeBits;
    return user.code == OpCode::Shl &&
           constant(user.inputs[1]) >= 8 * info(program_[user.result].dtype).bytes - kCodeBits;
  }

  bool is_code(const Op& op) {
    if (op.result == TensorId::None || !is_narrow_integer(op.result) || !varies_(op.result)) return false;
    return bits(op.result) <= kCodeBits || std::ranges::all_of(users_[op.result], [&](const Op* user) {
             return reads_only_low_bits(*user, op.result);
           });
  }

  [[nodiscard]] Lookup follow(const Op& code) const {
    Lookup lookup{code.result};
    std::set<TensorId> decided{code.result};
    const auto is_decided = [&](TensorId input) { return decided.contains(input); };
    const auto is_known = [&](TensorId input) { return is_decided(input) || !varies_(input); };
    for (const Op& op : std::span(&code + 1, body_.data() + body_.size())) {
      if (info(op.code).group != OpGroup::Elementwise || info(program_[op.result].dtype).bytes > 4 ||
          std::ranges::none_of(op.inputs, is_decided) || !std::ranges::all_of(op.inputs, is_known))
        continue;
      decided.insert(op.result);
      lookup.chain.push_back(&op);
      lookup.cost += info(op.code).cost;
    }
    return lookup;
  }

  std::optional<DType> only_stored_as(TensorId value) {
    const std::vector<const Op*>& users = users_[value];
    if (users.size() != 1 || !is_plain_store(*users[0]) || program_[value].dtype != DType::F32) return std::nullopt;
    const DType stored = program_[users[0]->target].dtype;
    return stored == DType::BF16 || stored == DType::F16 ? std::optional(stored) : std::nullopt;
  }

  bool has_one_result(const Lookup& lookup) {
    const auto is_inside = [&](const Op* user) { return std::ranges::count(lookup.chain, user) > 0; };
    return std::all_of(lookup.chain.begin(), lookup.chain.end() - 1,
                       [&](const Op* op) { return std::ranges::all_of(users_[op->result], is_inside); });
  }

  const Program& program_;
  const Region& body_;
  const std::function<bool(TensorId)>& varies_;
  std::map<TensorId, std::vector<const Op*>> users_;
  std::map<TensorId, std::int64_t> constants_;
  std::map<TensorId, int> bits_;
  std::set<const Op*> taken_;
};

}  // namespace

std::vector<Lookup> find_lookups(const Program& program, const Region& body,
                                 const std::function<bool(TensorId)>& varies) {
  return LookupFinder(program, body, varies).find();
}

}  // namespace tw::cpu
