#include "builder/progress_relay.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "base/parallel.h"
#include "compiler/progress.h"

namespace kiln::test {
namespace {

// No job ends by itself, so the test ends only if each learns of the cancellation in the middle of its step.
TEST(ProgressRelay, CancelsJobsInTheMiddleOfAStep) {
  std::vector<std::string> events;
  builder::ProgressRelay relay([&, caller = std::this_thread::get_id()](const ProgressEvent& event) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    events.push_back(fmt::format("{} {}", event.phase, event.done));
    return event.kind != ProgressEvent::Kind::Step;
  });
  {
    const compiler::Phase outer(relay.monitor(), "outer", 1);
    const compiler::Phase inner(outer, "inner", 2);
    const auto endless = [](i64) {
      for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) stop_if_cancelled();
    };
    EXPECT_THROW(parallel_jobs(2, endless), Cancelled);
  }
  EXPECT_THAT(events, testing::ElementsAre("outer 0", "inner 0", "inner 0", "inner 0", "outer 0"));
}

}  // namespace
}  // namespace kiln::test
