#include "api/port_formats.h"

#include <algorithm>
#include <charconv>

#include "api/access.h"
#include "base/error.h"
#include "kiln/suggest.h"
#include "network/edit.h"

namespace kiln {
namespace {

std::string key_of(const std::string& port) { return "format." + port; }

void store_ranges(std::vector<Profile>& profiles, const std::string& input, const PortFormat& format) {
  for (Profile& profile : profiles) {
    if (!profile.shapes.contains(input)) continue;
    ExtentRange& range = profile.shapes.at(input);
    for (Extents* shape : {&range.min, &range.opt, &range.max}) *shape = format.stored_shape(*shape);
  }
}

// Sizes keep their names, by which those of different inputs are known to be equal.
void store_declaration(network::Declaration& input, const PortFormat& format, const Extents& shape) {
  std::vector<std::string> names;
  for (const network::Size& size : *input.shape) {
    if (size.extent < 0) names.push_back(size.name);
  }
  input.shape->clear();
  for (std::size_t next = 0; const i64 extent : format.stored_shape(shape))
    input.shape->push_back({extent, extent < 0 ? names[next++] : ""});
}

}  // namespace

network::Network with_formats(const Network& network, const std::map<std::string, IoFormat>& formats,
                              builder::BuildSettings& settings) {
  network::Network result = Access::contents(network);
  if (formats.empty()) return result;
  std::vector<PortInfo> ports = network.inputs();
  const std::size_t input_count = ports.size();
  std::ranges::copy(network.describe(names_of(network.outputs())), std::back_inserter(ports));

  for (const auto& [name, wanted] : formats) {
    const auto port = std::ranges::find(ports, name, &PortInfo::name);
    if (port == ports.end()) {
      throw Error(fmt::format("a format is given for '{}', which is no input or output", name),
                  suggest(name, names_of(ports)));
    }
    if (wanted == IoFormat::Linear) continue;
    PortFormat format{wanted};
    const i64 axis = std::ssize(port->shape) - format.spatial_axes() - 1;
    require(axis >= 0 && port->shape[axis] > 0,
            "'{}' has shape {}, but {} needs a fixed number of channels and {} axes after them", name,
            shape_text(port->shape), name_of(wanted), format.spatial_axes());
    format.channels = port->shape[axis];

    const bool is_input = port - ports.begin() < input_count;
    network::Layer layer{.name = fmt::format("{} in {}", name, name_of(wanted)),
                         .op_type = is_input ? "Unpack" : "Pack",
                         .attributes = {{"axis", axis}, {"blocked", i64{format.is_blocked()}}},
                         .domain = "kiln"};
    layer.attributes[is_input ? "channels" : "multiple"] = is_input ? format.channels : format.components();
    network::Declaration& declared = network::adapt_port(result, is_input, name, std::move(layer));
    if (is_input) {
      store_declaration(declared, format, port->shape);
      store_ranges(settings.profiles, name, format);
    } else {
      declared.shape.reset();
    }
    settings.notes[key_of(name)] = fmt::format("{} {}", name_of(wanted), format.channels);
  }
  return result;
}

PortFormat recorded_format(const runtime::EngineContents& contents, const std::string& port) {
  const auto found = contents.settings.find(key_of(port));
  if (found == contents.settings.end()) return {};
  const std::string& text = found->second;
  const std::size_t space = text.find(' ');
  PortFormat format{parse_io_format(text.substr(0, space))};
  std::from_chars(text.data() + (space + 1), text.data() + text.size(), format.channels);
  return format;
}

}  // namespace kiln
