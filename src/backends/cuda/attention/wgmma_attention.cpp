#include <cmath>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/multiprocessor.h"
#include "backends/cuda/tile_copies.h"

namespace kiln::cuda {
namespace {

constexpr i64 kBarrierBytes = 256;
constexpr i64 kMostStages = 8;
constexpr int kProducerRegisters = 24;

/// See AttentionBlock in the kernel.
struct Form {
  int groups = 2, blocks_per_sm = 1, keys = 64;

  int rows() const { return 64 * groups; }
  int starting_registers() const { return registers_per_thread(4 * (groups + 1) * blocks_per_sm); }
  int registers() const {
    return (starting_registers() * (groups + 1) - kProducerRegisters) / groups / 8 * 8;
  }
};

class WgmmaAttention : public Attention {
 public:
  explicit WgmmaAttention(const Problem& problem)
      : Attention(problem),
        bias_(bias_code({.width = bias_width()})),
        epilogue_(print_program(problem.region.epilogue, problem.region, {.width = 4})) {}

  bool applies() const {
    for (int operand = 0; operand < kBias; ++operand) {
      if (repeats_elements(array(operand), problem.anchor().inputs[operand].shape())) return false;
    }
    return dtype != DType::F32;
  }

  bool fits(const Form& form) const {
    const bool shrinks = keys.is_static() && form.keys - 16 >= keys.value() && form.keys > 32;
    // The assembler wants each product to fit the registers that a thread starts with.
    if (std::max<i64>(form.keys, value_width) / 2 + 32 > form.starting_registers()) return false;
    return form.keys / 2 + value_width / 2 + std::max<i64>(bias_registers(bias_, form.keys), form.keys / 8) +
                   24 <=
               form.registers() &&
           stages(form) >= 2 && !shrinks;
  }

  double estimate(const Form& form) const {
    const auto length = static_cast<double>(
        problem.typical_value(ceil_div(keys, Dim(form.keys)) * form.keys - form.keys + last_keys(form)));
    const double tiles = std::ceil(length / form.keys);
    // Of one warpgroup, in cycles.
    // Each tile reads the queries from shared memory again, and waits for its two products.
    const double multiplying =
        length * static_cast<double>(depth + value_width) / 32 + tiles * static_cast<double>(depth);
    const double issuing =
        length * (has_bias() ? 4.5 : 4) + tiles * (60 + 0.5 * static_cast<double>(value_width)) + 250;
    const auto turns =
        static_cast<double>(ceil_div(problem.typical_value(tasks(form)), i64{problem.target.sm_count}));
    const double alone = std::ceil(turns / form.blocks_per_sm) * (multiplying + 1.3 * issuing + tiles * 250);
    const double shared = turns * std::max(form.groups * std::max(multiplying, issuing),
                                           length * static_cast<double>(panel_bytes()) / 32);
    return 2.2e-6 + std::hypot(alone, shared) / kCyclesPerSecond;
  }

  Proposal propose(const Form& form) const {
    std::vector<Setting> config = settings();
    config.insert(config.end(), {{"kGroups", form.groups},
                                 {"kBlocksPerSm", form.blocks_per_sm},
                                 {"kRegisters", form.registers()},
                                 {"kStages", stages(form)},
                                 {"kKeys", form.keys},
                                 {"kLastKeys", last_keys(form)},
                                 {"kWholeRows", proves_multiple(queries, form.rows())},
                                 {"kOneTile", proves_less_equal(keys, form.keys)},
                                 {"kWholeTiles", proves_multiple(keys - last_keys(form), form.keys)}});
    const Argument shape =
        arg::structure({arg::divisor(row_tiles(form)), arg::divisor(heads), arg::divisor(heads / key_heads),
                        arg::int32(tasks(form)), arg::int32(queries), arg::int32(keys), scale(), spans()});
    return {
        .name = fmt::format("attention-wgmma-{}x{}-b{}", form.rows(), form.keys, form.blocks_per_sm),
        .estimated_seconds = estimate(form),
        .guard = is_less(0, keys) * is_less(keys, kMaxNarrowIndex) * bias_.guard * epilogue_.guard,
        .calls = {KernelCall{.header = "attention_wgmma.cuh",
                             .function = "attention_wgmma",
                             .types = {cuda::settings(config), bias_.text, epilogue_.text},
                             .arguments = {map(0, form.rows()), map(1, form.keys), map(2, form.keys), shape,
                                           bias_.arguments, epilogue_.arguments},
                             .grid = {min(tasks(form), problem.target.sm_count * form.blocks_per_sm), 1, 1},
                             .threads = 128 * (form.groups + 1),
                             .shared_bytes = fixed_bytes(form) + stages(form) * form.keys * panel_bytes()}}};
  }

 private:
  Dim row_tiles(const Form& form) const { return ceil_div(queries, Dim(form.rows())); }
  Dim tasks(const Form& form) const { return batch * heads * row_tiles(form); }
  i64 last_keys(const Form& form) const {
    return keys.is_static() ? round_up((keys - 1) % form.keys + 1, 16).value() : form.keys;
  }
  i64 fixed_bytes(const Form& form) const {
    return kBarrierBytes + 4 * round_up(depth, i64{64}) * form.rows();
  }
  i64 stages(const Form& form) const {
    return std::min((shared_bytes_for(form.blocks_per_sm, problem.target) - fixed_bytes(form)) /
                        (form.keys * panel_bytes()),
                    kMostStages);
  }

  Argument map(int operand, int rows) const {
    const Strided stored = array(operand);
    const Shape& shape = problem.anchor().inputs[operand].shape();
    TensorMap boxes = swizzled_map(dtype, Address::of(problem.region, stored), {shape.rbegin(), shape.rend()},
                                   {stored.strides.rbegin() + 1, stored.strides.rend()}, 128);
    boxes.box = {64, rows, 1, 1};
    return arg::tensor_map(std::move(boxes));
  }

  ProgramCode bias_, epilogue_;
};

}  // namespace

std::vector<Proposal> wgmma_attention(const Problem& problem) {
  if (!problem.target.has_wgmma()) return {};
  const WgmmaAttention tactic(problem);
  if (!tactic.applies()) return {};
  std::vector<Form> forms;
  for (const auto& [groups, blocks_per_sm] : {std::pair{1, 3}, {2, 2}, {2, 1}, {3, 1}, {4, 1}}) {
    for (int keys = 32; keys <= 128; keys += 16) {
      const Form form{groups, blocks_per_sm, keys};
      if (tactic.fits(form)) forms.push_back(form);
    }
  }
  return propose_fastest(tactic, std::move(forms));
}

}  // namespace kiln::cuda
