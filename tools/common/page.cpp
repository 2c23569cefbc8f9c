#include "common/page.h"

#include <nlohmann/json.hpp>

#include "common/report.h"

namespace kiln::tools {
namespace {

constexpr std::string_view kPage =
#include "page.inc"
    ;
constexpr std::string_view kPlaceholder = "ENGINE_JSON";

}  // namespace

std::string page_text(const Engine& engine, const std::vector<LayerTime>& times) {
  std::vector<LayerTime> all;  // with those that the host does, and those of branches not taken
  for (const LayerInfo& layer : engine.layers()) all.push_back({layer});
  for (const LayerTime& time : times) all[time.position] = time;
  const Json data = {
      {"name", engine.name()}, {"summary", engine_text(engine)}, {"layers", profile_json(all)}};
  const std::size_t place = kPage.find(kPlaceholder);
  std::string page(kPage.substr(0, place));
  // Without a <, nothing in a model's names can end the element that holds the data.
  for (const char letter : json_text(data)) page += letter == '<' ? "\\u003c" : std::string(1, letter);
  page += kPage.substr(place + kPlaceholder.size());
  return page;
}

}  // namespace kiln::tools
