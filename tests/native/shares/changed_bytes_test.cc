#include "cli/native/changed_bytes.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <thread>

namespace farseal::cli {
namespace {

// The parameter is the distance between the bytes that the guest changes.
class ChangedBytes : public testing::TestWithParam<size_t> {};

TEST_P(ChangedBytes, AnotherWriterOfThePageLosesNothing) {
  const int file = memfd_create("page", 0);
  ASSERT_EQ(ftruncate(file, 2 * page_bytes), 0);
  void* mapped = mmap(nullptr, page_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, page_bytes);
  ASSERT_NE(mapped, MAP_FAILED);
  volatile u8* page = static_cast<u8*>(mapped);
  std::atomic<bool> is_over = false;
  u64 lost = 0;
  std::thread other([&] {
    for (u8 last = 0; !is_over;) {
      lost += page[1] != last;
      page[1] = ++last;
    }
  });
  std::array<u8, page_bytes> after{};
  for (int round = 1; round <= 2000; ++round) {
    const std::array<u8, page_bytes> before = after;
    for (size_t index = 0; index < page_bytes; index += GetParam()) after[index] = round;
    write_changed_bytes(file, page_bytes, before, after);
  }
  is_over = true;
  other.join();
  EXPECT_EQ(lost, 0U);
  page[1] = 0;
  EXPECT_TRUE(std::equal(after.begin(), after.end(), page));
  munmap(mapped, page_bytes);
  close(file);
}

INSTANTIATE_TEST_SUITE_P(FewRunsAndMany, ChangedBytes, testing::Values(2, 64, 2048));

}  // namespace
}  // namespace farseal::cli
