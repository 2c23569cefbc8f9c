#include "common/trace.h"

#include <nlohmann/json.hpp>

#include "common/report.h"

namespace kiln::tools {
namespace {

constexpr std::size_t kMostRuns = 1000;

Json label(const char* kind, int track, const std::string& name) {
  return {{"ph", "M"}, {"name", kind}, {"pid", 1}, {"tid", track}, {"args", {{"name", name}}}};
}

class Track {
 public:
  Track(Json& events, int id, const std::string& name) : events_(events), id_(id) {
    events_.push_back(label("thread_name", id, name));
  }

  void append(const std::string& name, double seconds, const Json& details) {
    // Whole nanoseconds keep neighbours from overlapping once Perfetto has rounded them.
    const double nanoseconds = std::round(seconds * 1e9);
    events_.push_back({{"ph", "X"},
                       {"name", name},
                       {"pid", 1},
                       {"tid", id_},
                       {"ts", end_ / 1e3},
                       {"dur", nanoseconds / 1e3},
                       {"args", details}});
    end_ += nanoseconds + 1;
  }

 private:
  Json& events_;
  int id_;
  double end_ = 0;
};

}  // namespace

std::string trace_text(const Engine& engine, const std::vector<double>& runs,
                       const std::vector<LayerTime>& layers) {
  Json events =
      Json::array({label("process_name", 1, engine.name() + " on " + device_text(engine.device()))});
  Track run_track(events, 1, "runs");
  for (std::size_t i = 0; i < std::min(runs.size(), kMostRuns); ++i)
    run_track.append("run", runs[i], {{"number", i}});
  Track layer_track(events, 2, "layers, each timed alone");
  const Json details = profile_json(layers);
  for (std::size_t i = 0; i < layers.size(); ++i) {
    layer_track.append(layers[i].layer.op + " " + origins_text(layers[i].layer), layers[i].seconds,
                       details[i]);
  }
  return json_text({{"traceEvents", events}, {"displayTimeUnit", "ns"}});
}

}  // namespace kiln::tools
