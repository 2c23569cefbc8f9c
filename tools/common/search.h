// Finds the fastest build route that is accurate enough. Each trial is a child process.
#pragma once

#include <functional>

#include "common/search_cache.h"

namespace kiln::tools {

/// A child builds by the route, saves the engine, and writes a Measurement to the result file.
struct TrialOrder {
  std::string route;
  std::filesystem::path engine_file, result_file;
};

/// What differs between the programs that search.
struct SearchFront {
  std::string program;
  /// A child's arguments, from those of the request.
  std::function<std::vector<std::string>(std::vector<std::string>, const TrialOrder&)> arguments;
  std::function<void(const Trial&)> on_begin, on_end;
};

struct SearchResult {
  Trial best;
  std::size_t valid = 0, total = 0;
  std::filesystem::path engine_file;
};

/// Those that the search would try. Throws Error for a mixed one.
std::vector<std::string> routes_of(const SearchRequest& request);
void print_routes(const SearchRequest& request);

/// Both throw Error if no trial is valid.
SearchResult start_search(const SearchRequest& request, const std::filesystem::path& cache_file,
                          const SearchFront& front);
SearchResult continue_search(const std::filesystem::path& cache_file, const SearchFront& front);

}  // namespace kiln::tools
