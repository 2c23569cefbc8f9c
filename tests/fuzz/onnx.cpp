#include "fuzzer.h"
#include "network/importer_module.h"
#include "network/lower.h"

void kiln::fuzz::read_input(std::string_view bytes) {
  network::Network network;
  network::kiln_import_onnx({bytes, "the input"}, network);
  network::lower(network);
}
