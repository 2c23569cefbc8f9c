#include "kiln/names.h"

#include <gtest/gtest.h>

namespace kiln::test {
namespace {

TEST(Names, ReachTheLastOfEachEnum) {
  EXPECT_EQ(name_of(LogLevel::Off), "off");
  EXPECT_EQ(name_of(ProgressEvent::Kind::Finish), "finish");
  EXPECT_EQ(name_of(Quantization::Int4Weights), "int4-weights");
  EXPECT_EQ(name_of(RangeMethod::Entropy), "entropy");
  EXPECT_EQ(name_of(Durability::Process), "process");
}

}  // namespace
}  // namespace kiln::test
