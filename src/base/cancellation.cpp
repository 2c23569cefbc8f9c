#include "base/cancellation.h"

#include <utility>

#include "kiln/progress.h"

namespace kiln {
namespace {

thread_local const CancellationQuery* current_query = nullptr;

}  // namespace

CancellationScope::CancellationScope(const CancellationQuery* query)
    : outer_(std::exchange(current_query, query)) {}

CancellationScope::~CancellationScope() { current_query = outer_; }

const CancellationQuery* cancellation_query() { return current_query; }

bool is_cancelled() { return current_query != nullptr && (*current_query)(); }

void stop_if_cancelled() {
  if (is_cancelled()) throw Cancelled();
}

}  // namespace kiln
