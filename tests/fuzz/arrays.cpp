#include "common/npy.h"
#include "fuzzer.h"
#include "kiln/file.h"

void kiln::fuzz::read_input(std::string_view bytes) {
  if (bytes.starts_with(tools::kNpzMagic)) {
    tools::parse_npz(bytes);
    return;
  }
  const Tensor array = tools::parse_npy(bytes), again = tools::parse_npy(tools::format_npy(array));
  expect(again.shape() == array.shape() && as_text(again) == as_text(array), "an array survives being saved");
}
