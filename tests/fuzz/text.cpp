#include "ir/text.h"

#include "fuzzer.h"

void kiln::fuzz::read_input(std::string_view bytes) {
  static const std::vector<Tensor> kWeights = {Tensor::zeros(DType::F32, {64}),
                                               Tensor::zeros(DType::U8, {0})};
  std::vector<Tensor> weights;
  const std::string printed = print_graph(parse_graph(bytes, kWeights), &weights);
  try {
    parse_graph(printed, weights);
  } catch (const Error& error) {
    std::fprintf(stderr, "%s\n%s\n", error.what(), printed.c_str());
    expect(false, "what is printed can be parsed");
  }
}
