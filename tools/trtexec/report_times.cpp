#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "common/report.h"
#include "common/timing.h"
#include "kiln/file.h"
#include "log.h"
#include "reports.h"

namespace kiln::trtexec {
namespace {

using Times = std::vector<double>;

// A model of a few microseconds would otherwise print a hundred thousand of them.
constexpr std::size_t kMostAverageLines = 1000;

template <class Part>
Times times_of(std::span<const Query> queries, Part part) {
  Times times;
  for (const Query& query : queries) times.push_back(std::invoke(part, query));
  return times;
}

double sum(const Times& times) { return std::accumulate(times.begin(), times.end(), 0.0); }
double mean(const Times& times) { return sum(times) / static_cast<double>(times.size()); }

double deviation(const Times& times) {
  const double centre = mean(times);
  Times squares;
  for (const double time : times) squares.push_back((time - centre) * (time - centre));
  return std::sqrt(mean(squares));
}

void print_statistics(std::string_view label, const Times& times, const Settings& settings) {
  std::string text =
      fmt::format("{}: min = {:g} ms, max = {:g} ms, mean = {:g} ms, median = {:g} ms", label,
                  std::ranges::min(times), std::ranges::max(times), mean(times), tools::median(times));
  for (const double percent : settings.percentiles) {
    text += fmt::format(", percentile({:g}%) = {:g} ms", percent, tools::percentile(times, percent));
  }
  info("{}", text);
}

void print_averages(std::span<const Query> queries, std::size_t runs) {
  for (std::size_t line = 0; line < std::min(queries.size() / runs, kMostAverageLines); ++line) {
    const auto group = queries.subspan(line * runs, runs);
    info("Average on {} runs - GPU latency: {:g} ms - Host latency: {:g} ms (enqueue {:g} ms)", runs,
         mean(times_of(group, &Query::compute)), mean(times_of(group, &Query::latency)),
         mean(times_of(group, &Query::enqueue)));
  }
}

void warn_of_distortions(std::span<const Query> queries, const Device& device) {
  const auto median = [&](double Query::* part) { return tools::median(times_of(queries, part)); };
  const double compute = median(&Query::compute);
  if (device.is_gpu() && median(&Query::enqueue) > 0.8 * compute) {
    warn("Launching takes nearly as long as computing, so the host may limit the throughput.");
  }
  if (std::max(median(&Query::upload), median(&Query::download)) >= compute) {
    warn("A copy takes as long as computing, so copies may limit the throughput.");
  }
  const Times times = times_of(queries, &Query::compute);
  const double spread = 100 * deviation(times) / mean(times);
  if (spread > 2.5) warn("The compute time is unsteady: its deviation is {:g}% of its mean.", spread);
}

tools::Json times_json(std::span<const Query> queries) {
  tools::Json json = tools::Json::array();
  for (const Query& q : queries) {
    json.push_back({{"startEnqMs", q.compute_start},
                    {"endEnqMs", q.compute_start + q.enqueue},
                    {"startH2dMs", q.start},
                    {"endH2dMs", q.start + q.upload},
                    {"startComputeMs", q.compute_start},
                    {"endComputeMs", q.compute_start + q.compute},
                    {"startD2hMs", q.download_start},
                    {"endD2hMs", q.end()},
                    {"h2dMs", q.upload},
                    {"computeMs", q.compute},
                    {"d2hMs", q.download},
                    {"latencyMs", q.latency()}});
  }
  return json;
}

}  // namespace

void report_times(const Trace& trace, const Engine& engine, const Settings& settings) {
  const std::vector<Query>& queries = trace.queries;
  const double wall = (std::ranges::max(times_of(queries, &Query::end)) - queries[0].start) / 1e3;
  const bool gpu = engine.device().is_gpu();
  info("Data transfers: {}; CUDA graph: {}; spin wait: {}", copies_data(engine, settings) ? "on" : "off",
       gpu && settings.cuda_graph ? "on" : "off", gpu && settings.spin_wait ? "on" : "off");
  info("Memory for intermediate values ({}): {} bytes for each stream", settings.allocation,
       trace.arena_bytes);
  info("Warmup completed {} queries over {:g} ms", trace.warm_up_queries, settings.warm_up_ms);
  info("Timing trace has {} queries over {:g} s", queries.size(), wall);
  print_averages(queries, settings.average_runs);

  info("=== Performance summary ===");
  info("Throughput: {:g} qps", static_cast<double>(queries.size()) / wall);
  print_statistics("Latency", times_of(queries, &Query::latency), settings);
  print_statistics("Enqueue Time", times_of(queries, &Query::enqueue), settings);
  print_statistics("H2D Latency", times_of(queries, &Query::upload), settings);
  print_statistics("GPU Compute Time", times_of(queries, &Query::compute), settings);
  print_statistics("D2H Latency", times_of(queries, &Query::download), settings);
  info("Total Host Walltime: {:g} s", wall);
  info("Total GPU Compute Time: {:g} s", sum(times_of(queries, &Query::compute)) / 1e3);
  warn_of_distortions(queries, engine.device());
  if (!settings.times_file.empty()) write_file(settings.times_file, tools::json_text(times_json(queries)));
}

}  // namespace kiln::trtexec
