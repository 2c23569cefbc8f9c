#include "harness.h"
#include "support/recurrent_layers.h"

namespace kiln::test {
namespace {

const std::vector<Sizes> kRuns{
    {{"t", 0}, {"b", 2}}, {{"t", 2}, {"b", 0}}, {{"t", 1}, {"b", 1}}, {{"t", 9}, {"b", 3}}};

Case row(const RecurrentText& layer, Tolerance tolerance = {1e-5, 1e-5}) {
  return {layer.graph(), "recurrent", kRuns, tolerance};
}

/// The older cards run these in one block too, some with their weights in memory.
const std::vector<Case> kLayers{
    row({"rnn", 5}),
    row({"lstm", 16}),
    row({.cell = "lstm", .hidden = 130, .reverse = true, .lengths = true}),
    row({.cell = "gru", .hidden = 37, .lengths = true, .constant_weights = false}),
    row({"gru", 200}),
    row({.cell = "linear gru", .hidden = 64, .dtype = "f16", .reverse = true}, kHalfTolerance),
};
KILN_CUDA_TABLE(CudaRecurrent, kLayers)

Case in_grid(const RecurrentText& layer, i64 sequences, Tolerance tolerance = {1e-5, 1e-5}) {
  Case grid{layer.graph(), "recurrent-grid", kRuns, tolerance};
  grid.sizes.push_back({{"t", 3}, {"b", 11}});
  grid.sizes.push_back({{"t", 5}, {"b", sequences}});
  return grid;
}

/// The last number of sequences decides how many teams there are, and how many each takes at a time.
const std::vector<Case> kLargeLayers{
    in_grid({"lstm", 1024}, 1),
    in_grid({.cell = "linear gru", .hidden = 770, .reverse = true, .lengths = true}, 3),
    in_grid({.cell = "gru", .hidden = 501, .constant_weights = false}, 9),
    in_grid({"lstm", 300}, 70),
    in_grid({.cell = "rnn", .hidden = 1800, .dtype = "f16"}, 2, kHalfTolerance),
};
KILN_CUDA_TABLE(CudaRecurrentGrid, kLargeLayers)

TEST(CudaRecurrentGrid, RunsWithWeightsInMemory) {
  expect_agreement({kLargeLayers[0], kLargeLayers[1]}, {{"multiprocessors", "30"}});
}

TEST(CudaRecurrent, RunsInClusters) { expect_agreement({row({"lstm", 256}), row({"linear gru", 404})}); }

}  // namespace
}  // namespace kiln::test
