#include <cmath>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/multiprocessor.h"

namespace kiln::cuda {
namespace {

/// A lane of the kernel that joins them takes each.
constexpr i64 kMostParts = 32;
constexpr i64 kOutputPartBytes = 48;

/// See AttentionTiling in the kernel.
struct Form {
  int query_warps = 4, key_groups = 1, keys = 64;
  /// Several blocks share the keys.
  bool parted = false;

  int warps() const { return query_warps * key_groups; }
  int rows() const { return 16 * query_warps; }
  int tile_keys() const { return keys * key_groups; }
};

class MmaAttention : public Attention {
 public:
  explicit MmaAttention(const Problem& problem)
      : Attention(problem),
        bias_(bias_code({.width = bias_width()})),
        epilogue_(print_program(problem.region.epilogue, problem.region, {.width = 8})) {}

  /// 0 if the form does not fit.
  int blocks_per_sm(const Form& form) const {
    const i64 registers = form.keys / 2 + value_width / 2 + depth * static_cast<i64>(bytes_of(dtype)) / 8 +
                          bias_registers(bias_, form.keys) + 44;
    for (int count = static_cast<int>(std::clamp<i64>(turns(form), 2, 8)); count > 0; --count) {
      if (registers <= registers_per_thread(count * form.warps()) &&
          shared_bytes(form) <= shared_bytes_for(count, problem.target)) {
        return count;
      }
    }
    return 0;
  }

  /// Whether there are too few rows to fill the device, and keys enough for several blocks.
  bool is_worth_parting(Form form) const {
    form.parted = true;
    return !has_spans && problem.typical_value(parts(form)) > 1;
  }

  /// In cycles, a block's time alone is that of one warp, and its share of a multiprocessor that of all.
  double estimate(const Form& form) const {
    const auto tiles =
        static_cast<double>(ceil_div(problem.typical_value(part_keys(form)), i64{form.tile_keys()}));
    const auto row_bytes = static_cast<double>((depth + value_width) * bytes_of(dtype));
    const double working = form.keys * (row_bytes / 64 + (has_bias() ? 5 : 4.5)) + 150;
    const double loading = form.tile_keys() * row_bytes / 40;
    const double alone = 800 + loading + tiles * (1.5 * working + 400) + 60 * form.key_groups;
    const double share = std::max(tiles * loading, (tiles * working + 500) * form.warps() / 4);
    const auto blocks = static_cast<double>(turns(form));
    return (form.parted ? 2.2e-6 : 0.9e-6) +
           std::hypot(std::ceil(blocks / blocks_per_sm(form)) * alone, blocks * share) / kCyclesPerSecond;
  }

  Proposal propose(const Form& form) const {
    std::vector<Setting> config = settings();
    config.insert(config.end(), {{"kQueryWarps", form.query_warps},
                                 {"kKeyGroups", form.key_groups},
                                 {"kKeys", form.keys},
                                 {"kParted", form.parted},
                                 {"kOneTile", is_one_tile(form)},
                                 {"kWholeTiles", proves_multiple(keys, form.tile_keys())},
                                 {"kBlocksPerSm", blocks_per_sm(form)}});
    KernelCall call{.header = "attention_mma.cuh",
                    .function = "attention_mma",
                    .types = {cuda::settings(config), bias_.text, epilogue_.text},
                    .grid = {blocks(form), parts(form), 1},
                    .threads = 32 * form.warps(),
                    .shared_bytes = shared_bytes(form)};
    Dim guard = is_less(0, keys) * bias_.guard * epilogue_.guard;
    for (int operand = 0; operand < kBias; ++operand) {
      const Strided rows = array(operand);
      guard *= is_less(problem.region.buffers[rows.buffer].size, kMaxNarrowIndex);
      call.arguments.push_back(
          arg::structure({arg::pointer(Address::of(problem.region, rows)), arg::int32(rows.strides[0]),
                          arg::int32(rows.strides[1]), arg::int32(rows.strides[2])}));
    }
    const Argument shape = arg::structure({arg::divisor(row_tiles(form)), arg::divisor(key_heads),
                                           arg::divisor(queries), arg::int32(heads / key_heads),
                                           arg::int32(keys), arg::int32(part_keys(form)), scale(), spans()});
    call.arguments.insert(call.arguments.end(),
                          {shape, bias_.arguments, epilogue_.arguments, arg::pointer(Address::workspace())});
    Proposal proposal{.name = fmt::format("attention-mma-{}x{}x{}{}", form.rows(), form.key_groups, form.keys,
                                          form.parted ? "-parts" : ""),
                      .estimated_seconds = estimate(form),
                      .guard = guard,
                      .calls = {std::move(call)}};
    if (form.parted) add_join(proposal, form);
    return proposal;
  }

 private:
  void add_join(Proposal& proposal, const Form& form) const {
    constexpr int kThreads = 128;
    const Dim runs = batch * heads * queries * ceil_div(problem.anchor().inputs[2].dim(3), 8);
    std::vector<Setting> config = settings();
    config.emplace_back("kThreads", kThreads);
    const Argument rows = arg::structure(
        {arg::divisor(heads), arg::divisor(queries), arg::int32(runs), arg::int32(parts(form)), scale()});
    proposal.workspace_bytes = runs * parts(form) * kOutputPartBytes;
    proposal.calls.emplace_back(
        KernelCall{.header = "attention_parts.cuh",
                   .function = "join_attention_parts",
                   .types = {cuda::settings(config), epilogue_.text},
                   .arguments = {epilogue_.arguments, arg::pointer(Address::workspace()), rows},
                   .grid = {ceil_div(runs, kThreads / 32), 1, 1},
                   .threads = kThreads});
  }

  /// As few as give each multiprocessor two blocks.
  Dim part_keys(const Form& form) const {
    if (!form.parted) return keys;
    const Dim wanted = max(min(2 * problem.target.sm_count / max(blocks(form), 1), kMostParts), 1);
    return round_up(ceil_div(keys, wanted), form.tile_keys());
  }
  Dim parts(const Form& form) const { return form.parted ? ceil_div(keys, part_keys(form)) : 1; }
  bool is_one_tile(const Form& form) const { return proves_less_equal(keys, form.tile_keys()); }
  Dim row_tiles(const Form& form) const { return ceil_div(heads / key_heads * queries, Dim(form.rows())); }
  Dim blocks(const Form& form) const { return batch * key_heads * row_tiles(form); }
  i64 turns(const Form& form) const {
    return ceil_div(problem.typical_value(blocks(form) * parts(form)), i64{problem.target.sm_count});
  }

  i64 shared_bytes(const Form& form) const {
    const i64 tiles = (is_one_tile(form) ? 1 : 2) * panel_bytes() * form.tile_keys();
    return std::max(tiles, (value_width + 8) * 4 * form.key_groups * form.rows());
  }

  ProgramCode bias_, epilogue_;
};

}  // namespace

std::vector<Proposal> mma_attention(const Problem& problem) {
  const MmaAttention tactic(problem);
  std::vector<Form> forms;
  for (const auto& [query_warps, key_groups] :
       {std::pair{4, 1}, {8, 1}, {4, 2}, {2, 2}, {2, 4}, {1, 4}, {1, 8}}) {
    for (int keys = 16; keys <= 64; keys += 16) {
      const Form form{query_warps, key_groups, keys};
      if (tactic.blocks_per_sm(form) == 0) continue;
      forms.push_back(form);
      if (keys <= 32 && tactic.is_worth_parting(form)) forms.push_back({query_warps, key_groups, keys, true});
    }
  }
  return propose_fastest(tactic, std::move(forms));
}

}  // namespace kiln::cuda
