// libfarseal in a program that starts by itself.
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/time.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/bytes.h"
#include "farseal.h"

extern "C" farseal_pager* open_from_c(uint64_t local_bytes, const char* crypto);

namespace farseal::test {
namespace {

using testing::ExitedWithCode;
using testing::HasSubstr;

class Region {
 public:
  static constexpr size_t pages = 2048;

  explicit Region(u64 local_bytes = mib, const char* crypto = nullptr)
      : pager(open_from_c(local_bytes, crypto)) {
    if (pager == nullptr) throw std::runtime_error(farseal_error());
    start = static_cast<u8*>(farseal_map(pager, pages * page_bytes));
  }
  ~Region() { farseal_close(pager); }

  volatile u64& word(size_t page) const { return *reinterpret_cast<u64*>(start + page * page_bytes); }
  void fill(u64 salt) const {
    for (size_t page = 0; page < pages; ++page) word(page) = page + salt;
  }
  bool holds(u64 salt) const {
    for (size_t page = 0; page < pages; ++page) {
      if (word(page) != page + salt) return false;
    }
    return true;
  }
  u64 counter(const char* name) const {
    u64 value = 0;
    EXPECT_EQ(farseal_counter(pager, name, &value), 0);
    return value;
  }
  size_t resident_bytes() const {
    std::vector<unsigned char> present(pages);
    EXPECT_EQ(mincore(start, pages * page_bytes, present.data()), 0);
    return std::count(present.begin(), present.end(), 1) * page_bytes;
  }

  farseal_pager* pager;
  u8* start;
};

size_t count_entries(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), std::filesystem::directory_iterator());
}

TEST(Library, TwoPagersInOneProcessKeepTheirOwnDataCapsAndCounters) {
  const Region small(mib / 2, "rnic");
  auto large = std::make_unique<Region>(2 * mib, "gcrypt");
  std::thread other([&] { small.fill(1); });
  large->fill(2);
  other.join();
  EXPECT_TRUE(small.holds(1) && large->holds(2));
  EXPECT_LE(small.counter("peak_local_bytes"), mib / 2);
  EXPECT_THAT(large->counter("peak_local_bytes"), testing::AllOf(testing::Gt(mib), testing::Le(2 * mib)));
  EXPECT_EQ(farseal_unmap(small.pager, large->start), -1);

  const u64 fetches = small.counter("fetches");
  EXPECT_TRUE(large->holds(2));
  EXPECT_EQ(small.counter("fetches"), fetches);

  std::memcpy(small.start, large->start, Region::pages * page_bytes);  // one instruction faults in both
  large.reset();
  EXPECT_TRUE(small.holds(2));
}

TEST(Library, APrefetchMayRunFromOneMappingIntoTheNext) {
  const Region region;
  auto* start = static_cast<volatile u8*>(farseal_map(region.pager, 3 * page_bytes));
  for (size_t page = 0; page < 3; ++page) start[page * page_bytes] = 1;
  region.fill(1);
  // This makes it three mappings to Linux.
  ASSERT_EQ(mprotect(const_cast<u8*>(start) + page_bytes, page_bytes, PROT_READ), 0);
  ASSERT_EQ(farseal_unmap(region.pager, region.start), 0);  // a hint takes only frames that are free
  ASSERT_EQ(farseal_prefetch(region.pager, const_cast<u8*>(start), 3 * page_bytes), 0);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));  // so that they arrive together
  EXPECT_EQ(start[0] + start[page_bytes] + start[2 * page_bytes], 3);
  EXPECT_EQ(region.counter("prefetches"), 3);
}

// tests/test_run_guest.py runs this on a kernel that write-protects only one mapping at a time.
TEST(Library, PagesComeAndGoInRunsThatSpanManyMappings) {
  const Region region(mib, "gcrypt");
  // Linux splits a mapping wherever its flags change. These pieces have from 1 to 7 pages.
  for (size_t page = 0, length = 1; page + length <= Region::pages;
       page += 2 * length, length = length % 7 + 1)
    ASSERT_EQ(madvise(region.start + page * page_bytes, length * page_bytes, MADV_DODUMP), 0);
  for (const u64 salt : {1, 2}) {  // the second fill is lost unless fetched pages are write-protected
    region.fill(salt);
    EXPECT_TRUE(region.holds(salt));
  }
  EXPECT_GT(region.counter("writebacks"), Region::pages);
  EXPECT_GT(region.counter("prefetches"), 0);
}

TEST(Library, LinuxAgreesThatTheCapHolds) {
  const Region region;
  for (size_t step = 0; step < 3 * Region::pages; ++step) {
    region.word(step * 7 % Region::pages) = step;
    ASSERT_LE(region.resident_bytes(), mib);
  }
  EXPECT_GT(region.resident_bytes(), mib / 2);
}

TEST(Library, ClosingLeavesNoDescriptorOrMapping) {
  const auto far_mappings = [] {
    std::ifstream maps("/proc/self/maps");
    return std::string(std::istreambuf_iterator<char>(maps), {}).find("memfd:farseal") != std::string::npos;
  };
  const size_t descriptors = count_entries("/proc/self/fd");
  for (int round = 0; round < 3; ++round) {
    const Region region;
    region.fill(1);
    EXPECT_TRUE(far_mappings());
  }
  EXPECT_EQ(count_entries("/proc/self/fd"), descriptors);
  EXPECT_FALSE(far_mappings());
}

TEST(Library, FieldsBeyondTheStructSizeTakeTheirDefaults) {
  const std::array<const char*, 2> nonsense{"whatever follows them", nullptr};
  farseal_options options = FARSEAL_OPTIONS_INIT;
  options.struct_size = 176;  // that of the first release
  options.faults = nonsense[0];
  options.named = nonsense.data();
  farseal_pager* pager = farseal_open(&options);
  ASSERT_NE(pager, nullptr) << farseal_error();
  farseal_close(pager);
}

TEST(Library, ALaterHeaderWorksUnlessItsNewFieldsAreSet) {
  struct {
    farseal_options known = FARSEAL_OPTIONS_INIT;
    u64 later = 0;
  } options;
  options.known.struct_size = sizeof(options);
  farseal_pager* pager = farseal_open(&options.known);
  ASSERT_NE(pager, nullptr) << farseal_error();
  farseal_close(pager);
  options.later = 1;
  EXPECT_EQ(farseal_open(&options.known), nullptr);
  EXPECT_THAT(farseal_error(), HasSubstr("a later release"));
}

TEST(Library, BadCallsAreRefusedWithAReason) {
  const auto refusal = [](auto change) {
    farseal_options options = FARSEAL_OPTIONS_INIT;
    change(options);
    EXPECT_EQ(farseal_open(&options), nullptr);
    return std::string(farseal_error());
  };
  EXPECT_THAT(refusal([](auto& options) { options.local_bytes = 4096; }), HasSubstr("from 256K to 8T"));
  EXPECT_THAT(refusal([](auto& options) { options.crypto = "rot13"; }), HasSubstr("'rot13'"));
  EXPECT_THAT(refusal([](auto& options) { options.faults = "none"; }), HasSubstr("faults takes one of"));
  EXPECT_THAT(refusal([](auto& options) { options.fetch = "sleep"; }), HasSubstr("'sleep'"));
  EXPECT_THAT(refusal([](auto& options) { options.memnode_bytes = 1; }), HasSubstr("from 64K to 16000G"));
  EXPECT_THAT(refusal([](auto& options) { options.link_delay_ns = 5'000'000'000; }), HasSubstr("timeout"));
  EXPECT_THAT(refusal([](auto& options) { options.stats = "/no/such/folder"; }), HasSubstr("statistics"));
  for (const size_t bytes : {size_t{0}, offsetof(farseal_options, allocation), size_t{175}, SIZE_MAX})
    EXPECT_THAT(refusal([&](auto& options) { options.struct_size = bytes; }),
                HasSubstr("FARSEAL_OPTIONS_INIT"));

  const Region region;
  u64 value = 0;
  EXPECT_EQ(farseal_map(region.pager, 0), nullptr);
  EXPECT_EQ(farseal_map(region.pager, SIZE_MAX), nullptr);
  EXPECT_EQ(farseal_map(nullptr, 1), nullptr);
  EXPECT_EQ(farseal_unmap(region.pager, region.start + page_bytes), -1);
  EXPECT_EQ(farseal_counter(region.pager, "nonsense", &value), -1);
  EXPECT_EQ(farseal_serve(
                region.pager, [](void*, const void*, size_t, void*) { return size_t{0}; }, nullptr),
            -1);
  EXPECT_THAT(farseal_error(), HasSubstr("no client can reach"));
}

TEST(Library, ThreadsThatBlockEverySignalAndSignalHandlersCanFault) {
  static const Region region;
  static std::atomic<size_t> ticks;
  region.fill(1);
  std::thread([] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, nullptr);
    EXPECT_TRUE(region.holds(1));
  }).join();

  struct sigaction tick {};
  sigfillset(&tick.sa_mask);
  tick.sa_handler = [](int) {
    const size_t page = ++ticks * 701 % Region::pages;
    if (region.word(page) != page + 1) _exit(1);
  };
  sigaction(SIGALRM, &tick, nullptr);
  itimerval often{{0, 500}, {0, 500}};
  setitimer(ITIMER_REAL, &often, nullptr);
  while (ticks < 300) ASSERT_TRUE(region.holds(1));
  often = {};
  setitimer(ITIMER_REAL, &often, nullptr);
}

// Each of these opens its pager inside the child that GoogleTest forks.
TEST(LibraryDeathTest, ItNeedsNoPrivilege) {
  const auto as_nobody = [] {
    if (getuid() == 0 && setuid(65534) != 0) _exit(2);
    const Region region;
    region.fill(1);
    _exit(region.holds(1) ? 0 : 1);
  };
  EXPECT_EXIT(as_nobody(), ExitedWithCode(0), "");
}

TEST(LibraryDeathTest, AChildOfForkMayOpenAPagerOfItsOwn) {
  GTEST_FLAG_SET(death_test_style, "fast");
  const Region region;
  region.fill(1);
  const auto with_its_own = [&] {
    const Region own;
    own.fill(2);
    _exit(own.holds(2) && region.holds(1) && farseal_map(region.pager, 1) == nullptr ? 0 : 1);
  };
  EXPECT_EXIT(with_its_own(), ExitedWithCode(0), "");
  EXPECT_TRUE(region.holds(1));
}

TEST(LibraryDeathTest, OtherBusErrorsStayThePrograms) {
  const auto bus_error = [](bool with_handler) {
    const Region region;
    if (with_handler) signal(SIGBUS, [](int) { _exit(42); });
    region.fill(1);
    std::fputs("paged\n", stderr);
    *static_cast<volatile char*>(
        mmap(nullptr, page_bytes, PROT_WRITE, MAP_SHARED, memfd_create("empty", 0), 0)) = 1;
  };
  EXPECT_EXIT(bus_error(true), ExitedWithCode(42), "paged");
  EXPECT_EXIT(bus_error(false), testing::KilledBySignal(SIGBUS), "paged");
}

TEST(LibraryDeathTest, StatisticsAreWrittenAtExitAndAtAStop) {
  const std::string path = testing::TempDir() + "farseal-stats-" + std::to_string(getpid());
  const auto write_pages = [&](size_t pages) {
    farseal_options options = FARSEAL_OPTIONS_INIT;
    options.local_bytes = options.memnode_bytes = mib;
    options.crypto = "gcrypt";
    options.stats = path.c_str();
    std::memset(farseal_map(farseal_open(&options), pages * page_bytes), 1, pages * page_bytes);
    std::exit(0);
  };
  const auto statistics = [&] {
    std::ifstream file(path);
    std::filesystem::remove(path);
    return std::string(std::istreambuf_iterator<char>(file), {});
  };
  EXPECT_EXIT(write_pages(10), ExitedWithCode(0), "");
  EXPECT_THAT(statistics(),
              testing::AllOf(HasSubstr(R"("crypto": "gcrypt",)"), HasSubstr(R"("zero_fills": 10,)")));
  EXPECT_EXIT(write_pages(1000), ExitedWithCode(FARSEAL_EXIT_STOPPED), "is full");
  EXPECT_THAT(statistics(), HasSubstr(R"("writebacks": 255,)"));
}

}  // namespace
}  // namespace farseal::test
