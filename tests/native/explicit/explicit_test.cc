#include <gtest/gtest.h>

#include "bench/explicit/frame_table.h"
#include "linux/process_platform.h"

namespace farseal::bench {
namespace {

class FrameTableTest : public testing::Test {
 protected:
  static constexpr size_t frames = 2;

  dilos::Frame install(dilos::PageNumber page, bool writable) {
    const dilos::Frame frame = table.take_frame(0);
    table.install(page, frame, writable);
    return frame;
  }

  dilos::Counters counters;
  posix::Mapping memory = posix::Mapping::anonymous(frames * page_bytes);
  linux_host::ProcessPlatform platform{memory.bytes(), counters};
  FrameTable table{platform, 8, frames, 3};
};

TEST_F(FrameTableTest, APageIsWrittenOnlyOnceThatIsAllowed) {
  EXPECT_EQ(table.pin(0, 5, false), nullptr);
  const dilos::Frame frame = install(5, false);
  EXPECT_EQ(table.pin(0, 5, false), frame.data);
  EXPECT_EQ(table.pin(0, 5, true), nullptr);
  table.allow_writes(5, 1);
  EXPECT_EQ(table.pin(0, 5, true), frame.data);
}

TEST_F(FrameTableTest, AnEvictionWaitsForEveryWorkerThatUsesItsPages) {
  const dilos::Frame clean = install(0, false);
  const dilos::Frame dirty = install(5, true);
  ASSERT_NE(table.pin(1, 0, false), nullptr);
  ASSERT_NE(table.pin(2, 5, true), nullptr);
  std::array victims{dilos::Victim{.page = 0, .contents = {}},
                     dilos::Victim{.page = 5, .dirty = true, .contents = {}}};
  table.detach(victims, 0);
  EXPECT_EQ(table.pin(0, 5, false), nullptr);
  EXPECT_FALSE(table.flushed());
  table.unpin(2);
  EXPECT_FALSE(table.flushed());
  table.unpin(1);
  EXPECT_TRUE(table.flushed());
  EXPECT_EQ(victims[1].contents.data, dirty.data);
  EXPECT_EQ(table.take_frame(0).data, clean.data);
}

TEST_F(FrameTableTest, APinOnAnotherPageDelaysNothing) {
  install(1, false);
  install(2, false);
  ASSERT_NE(table.pin(1, 1, false), nullptr);
  std::array victims{dilos::Victim{.page = 2, .contents = {}}};
  table.detach(victims, 0);
  EXPECT_TRUE(table.flushed());
}

}  // namespace
}  // namespace farseal::bench
