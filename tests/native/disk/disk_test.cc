// A sealed disk on a real node, against a plain array of bytes.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <random>

#include "disk/sealed_disk.h"
#include "memnode/daemon.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool counts_allocations = false;
#else
constexpr bool counts_allocations = true;
#define COUNT_ALLOCATIONS
#endif

namespace {
constinit thread_local size_t allocations = 0;
}

#ifdef COUNT_ALLOCATIONS
// NOLINTBEGIN: the names are glibc's
extern "C" void* __libc_malloc(size_t bytes);
extern "C" [[gnu::visibility("default")]] void* malloc(size_t bytes) {
  ++allocations;
  return __libc_malloc(bytes);
}
// NOLINTEND
#endif

namespace farseal::disk {
namespace {

// Three extents and a bit.
constexpr u64 disk_bytes = 3 * mib + 5 * page_bytes;

class DiskOnNode : public testing::Test {
 protected:
  launch::Options options() const {
    launch::Options made(launch::disk);
    EXPECT_TRUE(made.set("memnode", url_).empty());
    return made;
  }

  memnode::Daemon node_{memnode::Daemon::Settings{"tcp://127.0.0.1:0", 16 * mib, "", ""}};
  std::string url_ = node_.url();
  SealedDisk disk_{options(), disk_bytes, [](const Text&) { return false; }};
  std::vector<u8> model_ = std::vector<u8>(disk_bytes);
};

// Mostly at or beside the edge of a block or of an extent.
u64 any_offset() {
  const u64 unit = *rc::gen::element<u64>(1, page_bytes, fabric::slots_per_extent * page_bytes);
  const u64 edge = *rc::gen::resize(100, rc::gen::inRange<u64>(0, disk_bytes / unit + 2)) * unit;
  return std::min(std::max<u64>(edge + *rc::gen::element<u64>(1, 1, 1, 0, 2, 513), 1) - 1, disk_bytes);
}

RC_GTEST_FIXTURE_PROP(DiskOnNode, ReadsWhatWasWrittenOrDiscardedAtAnyAlignment, ()) {
  std::minstd_rand random(*rc::gen::arbitrary<u32>());
  for (int step = 0; step < 6; ++step) {
    const u64 first = any_offset();
    const u64 end =
        *rc::gen::arbitrary<bool>() ? any_offset() : std::min(first + random() % 9000, disk_bytes);
    const std::span part =
        std::span(model_).subspan(std::min(first, end), std::max(first, end) - std::min(first, end));
    const u64 offset = part.data() - model_.data();
    if (*rc::gen::inRange(0, 3) == 0) {
      std::ranges::fill(part, 0);
      RC_ASSERT(disk_.discard(offset, part.size()) == 0);
    } else {
      std::ranges::fill(part, random());
      for (size_t at = 0; at < part.size(); at += 509) part[at] = static_cast<u8>(random());
      RC_ASSERT(disk_.write(offset, part) == 0);
    }
  }
  const u64 from = any_offset();
  std::vector<u8> seen(disk_bytes, 0xee);
  RC_ASSERT(disk_.read(0, std::span(seen).first(from)) == 0);
  RC_ASSERT(disk_.read(from, std::span(seen).subspan(from)) == 0);
  RC_ASSERT(std::memcmp(seen.data(), model_.data(), disk_bytes) == 0);
}

TEST_F(DiskOnNode, ThreadsThatShareBlocksKeepEachOthersSectors) {
  constexpr u64 threads = 8;
  constexpr u64 sector = page_bytes / threads;
  std::array<std::jthread, threads> writers;
  for (u64 own = 0; own < threads; ++own) {
    writers[own] = std::jthread([this, own] {
      std::minstd_rand random(own + 1);
      for (int turn = 0; turn < 300; ++turn) {
        const u64 offset = (253 + random() % 4) * page_bytes + own * sector;
        const std::span mine = std::span(model_).subspan(offset, sector);
        std::array<u8, sector> seen{};
        ASSERT_EQ(disk_.read(offset, seen), 0);
        ASSERT_TRUE(std::ranges::equal(seen, mine));
        std::ranges::fill(mine, turn % 5 == 0 ? 0 : random());
        ASSERT_EQ(turn % 5 == 0 ? disk_.discard(offset, sector) : disk_.write(offset, mine), 0);
      }
    });
  }
}

// More pages than a queue holds, while their extents come and go.
TEST_F(DiskOnNode, ARequestSeesAllOfAnOverlappingOneOrNone) {
  std::array<std::jthread, 6> clients;
  for (size_t own = 0; own < clients.size(); ++own) {
    clients[own] = std::jthread([this, own] {
      const u64 offset = own % 2 * (disk_bytes / 2);
      std::vector<u8> bytes(disk_bytes / 2);
      for (int turn = 0; turn < 20; ++turn) {
        std::ranges::fill(bytes, own + 1);
        ASSERT_EQ(turn % 3 == 0 ? disk_.discard(offset, bytes.size()) : disk_.write(offset, bytes), 0);
        ASSERT_EQ(disk_.read(offset, bytes), 0);
        ASSERT_EQ(std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1), 0);
      }
    });
  }
}

TEST_F(DiskOnNode, NoRequestAllocates) {
  if (!counts_allocations) GTEST_SKIP() << "a sanitizer has its own malloc";
  const size_t before = allocations;
  const int errors = disk_.write(100, std::span(model_).first(3 * mib)) |
                     disk_.read(7, std::span(model_).first(3 * mib)) | disk_.discard(9, 3 * mib);
  const size_t after = allocations;
  EXPECT_EQ(errors, 0);
  EXPECT_EQ(after, before);
  EXPECT_NE(options().text("memnode"), std::string(100, 'x'));
  EXPECT_GT(allocations, after) << "the count does not work";
}

TEST(Disk, AReadIsInsistedOnUntilItsNodeIsKnownToHaveLostTheBlock) {
  memnode::Daemon::Settings settings{"tcp://127.0.0.1:0", 16 * mib, "", ""};
  std::optional<memnode::Daemon> node(std::in_place, settings);
  settings.listen = node->url();
  launch::Options options(launch::disk);
  ASSERT_TRUE(options.set("memnode", settings.listen).empty() && options.set("timeout", "1s").empty());
  int times_asked = 0;
  SealedDisk disk(options, disk_bytes, [&](const Text& cause) {
    EXPECT_NE(cause.view().find(settings.listen), std::string_view::npos);
    if (++times_asked == 3) node.emplace(settings);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return times_asked > 1 && times_asked < 1000;
  });
  std::array<u8, page_bytes> page{1};
  ASSERT_EQ(disk.write(0, page), 0);
  node.reset();
  EXPECT_EQ(disk.read(0, page), EIO);
  EXPECT_EQ(times_asked, 1);
  EXPECT_EQ(disk.read(0, page), EIO);
  EXPECT_GE(times_asked, 3);
  EXPECT_LT(times_asked, 1000);
}

}  // namespace
}  // namespace farseal::disk
