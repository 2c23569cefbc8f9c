#include "builder/ports.h"

namespace kiln::builder {

std::vector<PortInfo> declared_ports(const std::vector<network::Declaration>& declarations) {
  std::vector<PortInfo> ports;
  for (const network::Declaration& declared : declarations) {
    PortInfo port{.name = declared.name,
                  .dtype = declared.dtype,
                  .sequence = declared.sequence,
                  .optional = declared.optional};
    for (const network::Size& size : declared.shape.value_or(std::vector<network::Size>{})) {
      port.shape.push_back(size.extent);
      port.size_names.push_back(size.extent >= 0 ? std::to_string(size.extent) : size.name);
    }
    ports.push_back(std::move(port));
  }
  return ports;
}

}  // namespace kiln::builder
