// A trtexec command line, with an argument on each line.
#include "common/routes.h"
#include "fuzzer.h"
#include "trtexec/settings.h"
#include "trtexec/shapes.h"

void kiln::fuzz::read_input(std::string_view bytes) {
  static const std::vector<PortInfo> kInputs = {{"x", DType::F32, {kUnknownExtent, 3}},
                                                {"input", DType::I64, {2}}};
  const std::vector<std::string> arguments = trtexec::split(bytes.substr(0, bytes.find('\0')), '\n');
  for (const std::string& argument : arguments) tools::masked(argument);
  const trtexec::Settings settings = trtexec::parse_arguments(arguments);
  settings.files_read();
  settings.files_written();
  settings.layer_precisions.find("layer");
  if (!settings.search.expression.empty()) tools::RouteSpace(settings.search.expression).variations();
  trtexec::build_profiles(settings, kInputs);
}
