#include "harness.h"
#include "support/recurrent_layers.h"

namespace kiln::test {
namespace {

TEST(CpuRecurrent, UsualLayers) {
  const std::vector<Sizes> runs{
      {{"t", 0}, {"b", 2}}, {{"t", 2}, {"b", 0}}, {{"t", 3}, {"b", 1}}, {{"t", 9}, {"b", 13}}};
  const RecurrentText layers[] = {
      {"rnn", 5},
      {"lstm", 16},
      {.cell = "lstm", .hidden = 37, .reverse = true, .lengths = true},
      {.cell = "gru", .hidden = 37, .lengths = true, .constant_weights = false},
      {.cell = "linear gru", .hidden = 20, .reverse = true},
      {"linear gru", 8, "f16"},
  };
  for (const RecurrentText& layer : layers)
    expect_agreement(
        {{layer.graph(), "recurrent", runs, layer.dtype == "f16" ? kHalfTolerance : Tolerance{1e-5, 1e-5}}});
  expect_agreement({{RecurrentText{"lstm", 250}.graph(), "recurrent", {{{"t", 2}, {"b", 1}}}, {1e-5, 1e-5}}});
}

}  // namespace
}  // namespace kiln::test
