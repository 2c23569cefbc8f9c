#include "common/search.h"

#include <algorithm>
#include <optional>

#include "common/child.h"
#include "common/messages.h"
#include "common/routes.h"
#include "common/tensor_files.h"
#include "common/timing.h"
#include "kiln/file.h"

namespace kiln::tools {
namespace {

namespace fs = std::filesystem;

// It lies beside the cache, so that the best engine so far outlasts a kill.
fs::path work_folder(const fs::path& cache_file) { return absolute(cache_file) += ".trials"; }

bool beats(const Trial& trial, const std::optional<Trial>& other) {
  return trial.valid() &&
         (!other || !other->valid() || trial.measurement.milliseconds < other->measurement.milliseconds);
}

void copy_engine(const fs::path& from, const fs::path& to) { write_file(to, as_text(read_file(from))); }

class Search {
 public:
  Search(const fs::path& cache_file, const SearchFront& front)
      : front_(front), folder_(work_folder(cache_file)), cache_(cache_file, front.program) {}

  SearchResult run() {
    create_directory(folder_);
    permissions(folder_, fs::perms::owner_all);
    try_routes();
    const std::optional<Trial> winner = best();
    if (winner && !request().engine_file.empty()) save(*winner);
    remove_all(folder_);
    const std::vector<Trial>& trials = cache_.trials();
    if (!winner) fail("none of the {} trials succeeded", trials.size());
    return {*winner, static_cast<std::size_t>(std::ranges::count_if(trials, &Trial::valid)), trials.size(),
            request().engine_file};
  }

 private:
  const SearchRequest& request() const { return cache_.request(); }
  fs::path engine_of(const Trial& trial) const { return folder_ / fmt::format("{}.engine", trial.index); }

  std::optional<Trial> recorded(const std::string& route) const {
    const auto found = std::ranges::find(cache_.trials(), route, &Trial::route);
    return found == cache_.trials().end() ? std::nullopt : std::optional(*found);
  }

  std::optional<Trial> best() const {
    std::optional<Trial> result;
    for (const Trial& trial : cache_.trials()) {
      if (beats(trial, result)) result = trial;
    }
    return result;
  }

  void try_routes() {
    const RouteSpace space(request().expression);
    const auto visit = [this](const std::string& route) { return try_route(route); };
    space.for_each(request().algorithm == "full", visit);
    if (request().algorithm != "mixed") return;
    std::vector<std::string> promising;
    for (const auto& [knob, route] : space.variations()) {
      const std::optional<Trial> trial = recorded(route);
      if (!trial) return;  // time ran out
      if (beats(*trial, recorded(space.baseline()))) promising.push_back(knob);
    }
    if (promising.size() >= 2) space.restricted_to(promising).for_each(true, visit);
  }

  // Returns false once time has run out. Every run makes at least one trial, so that resuming gets somewhere.
  bool try_route(const std::string& route) {
    if (recorded(route)) return true;
    if (has_tried_ && request().time_limit >= 0 && stopwatch_.seconds() > request().time_limit) return false;
    has_tried_ = true;
    const Trial trial = measure({.index = cache_.trials().size(), .route = route});
    const std::optional<Trial> loser = beats(trial, best()) ? best() : trial;
    cache_.append(trial);
    if (loser) remove(engine_of(*loser));
    return true;
  }

  Trial measure(Trial trial) const {
    const TrialOrder order{trial.route, folder_ / "unchecked.engine", folder_ / "result.json"};
    remove(order.result_file);
    front_.on_begin(trial);
    trial.error = run_child(front_.arguments(request().arguments, order), request().trial_deadline);
    if (exists(order.result_file)) {
      trial.measurement = Measurement::read(order.result_file);
      if (trial.measurement.accuracy_failed) trial.error.clear();  // a result, whatever the exit status
    } else if (trial.error.empty()) {
      trial.error = "it reported no result";
    }
    if (request().keep_all_engines && trial.error.empty()) {
      copy_engine(order.engine_file, fmt::format("{}.iter{}", request().engine_file.string(), trial.index));
    }
    if (trial.valid()) rename(order.engine_file, engine_of(trial));
    front_.on_end(trial);
    return trial;
  }

  // A run that ended in order left no engines behind, so a winner from then is built and checked again.
  void save(const Trial& winner) const {
    if (!exists(engine_of(winner)) && !measure(winner).valid()) {
      fail("the best route, '{}', failed when it was built again", winner.route);
    }
    copy_engine(engine_of(winner), request().engine_file);
  }

  const SearchFront& front_;
  const fs::path folder_;
  SearchCache cache_;
  const Stopwatch stopwatch_;
  bool has_tried_ = false;
};

}  // namespace

std::vector<std::string> routes_of(const SearchRequest& request) {
  if (request.algorithm == "mixed") fail("the routes of a mixed search depend on its timings");
  std::vector<std::string> routes;
  RouteSpace(request.expression).for_each(request.algorithm == "full", [&](const std::string& route) {
    routes.push_back(route);
    return true;
  });
  return routes;
}

void print_routes(const SearchRequest& request) {
  std::size_t index = 0;
  for (const std::string& route : routes_of(request)) fmt::print("[{}]:{}\n", index++, route);
}

SearchResult start_search(const SearchRequest& request, const fs::path& cache_file,
                          const SearchFront& front) {
  const RouteSpace checked(request.expression);
  std::vector written = {cache_file};
  if (!request.engine_file.empty()) written.push_back(request.engine_file);
  require_writable(written, request.files);
  if (const fs::path folder = work_folder(cache_file); exists(folder) && !exists(cache_file)) {
    throw Error(fmt::format("{} already exists", folder.string()), "remove it, or name another cache file");
  }
  SearchCache::create(cache_file, front.program, request);
  return continue_search(cache_file, front);
}

SearchResult continue_search(const fs::path& cache_file, const SearchFront& front) {
  return Search(cache_file, front).run();
}

}  // namespace kiln::tools
