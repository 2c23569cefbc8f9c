// What the tactics for attention have in common.
#pragma once

#include <algorithm>

#include "backends/cuda/codegen/program_code.h"
#include "backends/cuda/family.h"

namespace kiln::cuda {

/// The region of an attention node. Queries, keys and values are in memory, with aligned rows.
struct Attention {
  static constexpr int kBias = 3;

  explicit Attention(const Problem& problem);

  const Problem& problem;
  DType dtype;
  Dim batch, heads, key_heads, queries, keys;
  /// The head sizes, rounded up to what a tensor core takes at once.
  i64 depth, value_width;
  /// Whether a first kernel finds the keys that each query sees; see kernels/attention_spans.cuh.
  bool has_spans;

  bool has_bias() const { return problem.region.operands.size() > kBias; }
  Strided array(int operand) const { return problem.region.operands[operand].as_array().value(); }
  /// Of the keys and values of one position, in shared memory.
  i64 panel_bytes() const;
  std::vector<Setting> settings() const;
  Argument scale() const;
  /// An empty program if there is no bias.
  ProgramCode bias_code(CodeOptions options) const;
  /// Pairs of keys, unless the last may be cut short: loads under conditions are not shared between rows.
  int bias_width() const { return proves_multiple(keys, 2) ? 2 : 1; }
  /// What a lane needs to hold the bias of that many keys.
  i64 bias_registers(const ProgramCode& code, int count) const;
  /// A device::KeySpans.
  Argument spans() const;
  /// Puts the kernel that finds the spans first, if there are any.
  Proposal with_spans(Proposal proposal) const;

 private:
  /// Of the batch, as far as the bias differs along it.
  Dim distinct_masks() const;
};

/// Proposes the few forms that `tactic` expects to be fastest.
template <class Tactic, class Form>
std::vector<Proposal> propose_fastest(const Tactic& tactic, std::vector<Form> forms) {
  constexpr std::size_t kMostProposals = 8;
  std::ranges::stable_sort(forms, {}, [&](const Form& form) { return tactic.estimate(form); });
  std::vector<Proposal> proposals;
  for (std::size_t i = 0; i < std::min(forms.size(), kMostProposals); ++i)
    proposals.push_back(tactic.with_spans(tactic.propose(forms[i])));
  return proposals;
}

/// A rule that aligns the rows of queries, keys and values in the products that make them.
std::optional<Value> pad_heads(passes::Rewriter& rw, const Node& attention, const Target& target);

/// For many queries, on Hopper.
std::vector<Proposal> wgmma_attention(const Problem& problem);
std::vector<Proposal> mma_attention(const Problem& problem);
/// Gives the parts of a bias that come from a table a kernel of their own.
std::optional<Value> store_table_bias(passes::Rewriter& rw, const Node& node, const Target& target);

}  // namespace kiln::cuda
