#include "loadgen/native/own/reply_log.h"

#include <gtest/gtest.h>

#include <thread>
#include <vector>

namespace farseal::loadgen {
namespace {

TEST(ReplyLog, ClosingItFreesAWriterThatWaitsForRoom) {
  std::vector<u8> ring(128);
  ReplyLog log{ring.data(), ring.size(), 0, 0, 0, true};
  const std::vector<u8> reply(48, 7);
  log.keep(1, reply);
  log.keep(2, reply);
  const std::vector<u8> full = ring;

  std::thread writer([&] { log.keep(3, reply); });
  while (log.waits == 0) std::this_thread::yield();
  log.is_open = false;
  writer.join();
  EXPECT_EQ(log.written, 128);
  EXPECT_EQ(ring, full);
}

}  // namespace
}  // namespace farseal::loadgen
