// The whole core on real threads: workers with their unithreads, the dispatcher, one pager and the RNIC's
// engine. `make sanitize` runs it under TSan.
#include <gtest/gtest.h>
#include <sys/eventfd.h>

#include <deque>
#include <random>

#include "adios/dispatcher.h"
#include "crypto/gcrypt/engine.h"
#include "dilos/freshness/forest.h"
#include "dilos/resize.h"
#include "fabric/rnic/driver.h"
#include "fabric/rnic/engine.h"
#include "fabric/rnic/requester.h"
#include "tests/native/threads/shared_host.h"

namespace farseal::test {
namespace {

constexpr size_t worker_count = 3;
constexpr size_t local_pages = 256;
constexpr size_t far_pages = 1024;
constexpr size_t scratch_pages = 16;  // for each worker, above the rest
constexpr u64 request_count = 4000;
constexpr u64 most_in_flight = 64;
constexpr u64 timeout_ns = 120'000'000'000;

// Adds `amount` to a word in each of those pages.
struct Request {
  u64 first;
  u64 count;
  u64 amount;
};

class Worker final : public adios::Processor {
 public:
  Worker(SharedHost& host, dilos::Pager& pager, adios::Dispatcher& dispatcher, adios::FetchPolicy policy,
         size_t number)
      : host_(host),
        pager_(pager),
        scheduler_(*this, pager, policy, number, worker_count),
        mailbox_(scheduler_, dispatcher),
        scratch_(far_pages + number * scratch_pages) {}

  void run() {
    for (Thread& thread : threads_) {
      thread.worker = this;
      scheduler_.spawn(thread, thread.stack.data() + thread.stack.size(), [](adios::Unithread& started) {
        auto& self = static_cast<Thread&>(started);
        self.worker->serve(self);
      });
    }
    scheduler_.run(&mailbox_);
  }

  void enter(adios::Unithread& /*thread*/) override {}
  void leave(adios::Unithread& /*thread*/) override {}
  void poll() override {}
  void idle(u64 /*turns*/, bool /*may_sleep*/) override { sched_yield(); }

 private:
  struct Thread : adios::Unithread {
    Worker* worker = nullptr;
    posix::Mapping stack = posix::Mapping::anonymous(256 * kib);
  };

  u64 add(dilos::PageNumber page, u64 amount) {
    u64 sum = 0;
    const auto access = [&](u64* words) {
      sum = amount == 0 ? words[page % 512] : words[page % 512] += amount;
    };
    // A read comes first, so that pages are guessed to be written, rightly or not.
    while (!host_.try_access(page, false, [](u64* /*words*/) {})) {
      dilos::Fault fault{.page = page, .may_prefetch = true};
      scheduler_.handle_fault(fault, true);
    }
    while (!host_.try_access(page, amount != 0, access)) {
      dilos::Fault fault{.page = page, .writing = amount != 0, .may_prefetch = true};
      scheduler_.handle_fault(fault, true);
    }
    return sum;
  }

  void serve(Thread& thread) {
    for (adios::Packet packet; mailbox_.take(packet); mailbox_.reply(packet)) {
      Request request{};
      std::memcpy(&request, packet.data.data(), sizeof(request));
      for (u64 page = request.first; page < request.first + request.count; ++page) add(page, request.amount);
      if (&thread == threads_.data()) use_scratch();
    }
  }

  // So that discards race with the others' reclaim.
  void use_scratch() {
    const u64 turn = scratch_turns_++;
    EXPECT_EQ(add(scratch_ + turn % scratch_pages, 1), 1 + turn / scratch_pages % 2);
    if (scratch_turns_ % (2 * scratch_pages) == 0) pager_.discard(scratch_, scratch_pages);
  }

  SharedHost& host_;
  dilos::Pager& pager_;
  adios::Scheduler scheduler_;
  adios::Mailbox mailbox_;
  dilos::PageNumber scratch_;
  u64 scratch_turns_ = 0;
  std::array<Thread, 4> threads_;
};

struct Setting {
  const char* name;
  secure::Crypto crypto;
  adios::FetchPolicy fetch;
  freshness::Freshness freshness;
  size_t rnic_threads = 1;
  bool resizes = false;
};

class Threads : public testing::TestWithParam<Setting>, public rnic::Waker {
 protected:
  void wake_engine() override { eventfd_write(engine.doorbell(), 1); }

  dilos::PagerSettings settings() {
    const freshness::ForestSettings forest{.freshness = GetParam().freshness, .cache_bytes = 4 * kib};
    return {.local_bytes = local_pages * page_bytes,
            .route = secure::choose_route(GetParam().crypto, secure::gcrypt_engine, false).route,
            .prefetch = dilos::PrefetchPolicy::automatic,
            .timeout_ns = timeout_ns,
            .lanes = worker_count,
            .seals_per_epoch = 2000,
            .versions = freshness::Forest::create_if_enabled(platform, driver, forest,
                                                             local_pages * page_bytes, timeout_ns, counters)};
  }

  // Returns what each page's word should be afterwards.
  std::vector<u64> drive() {
    std::vector<u64> model(far_pages);
    std::mt19937_64 random(1);
    std::array<u8, fabric::max_packet_bytes> reply{};
    for (u64 sent = 0, answered = 0; answered < request_count; sched_yield()) {
      while (engine.receive(reply)) ++answered;
      for (; sent < request_count && sent - answered < most_in_flight; ++sent) {
        const u64 count = random() % 16 == 0 ? 24 : 1;
        const Request request{random() % (far_pages - count), count, random() % 2 == 0 ? 0 : random()};
        for (u64 page = request.first; page < request.first + count; ++page) model[page] += request.amount;
        EXPECT_TRUE(engine.send({reinterpret_cast<const u8*>(&request), sizeof(request)}));
      }
    }
    return model;
  }

  void resize_until(const std::atomic<u32>& finish, dilos::Pager& pager) {
    std::mt19937_64 random(2);
    do {
      const u64 bytes = dilos::smallest_local_bytes + random() % 193 * page_bytes;
      dilos::Resize resize(pager, bytes);
      while (!resize.advance()) sched_yield();
      EXPECT_EQ(resize.refusal().view(), "");
      EXPECT_EQ(counters.cap_bytes.get(), bytes);
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    } while (finish == 0);
  }

  SharedPlatform platform;
  std::unique_ptr<rnic::DeviceMemory> device = std::make_unique<rnic::DeviceMemory>();
  std::vector<u8> pool = std::vector<u8>(12 * mib);
  rnic::Requester requester{{*device, platform.dma(), pool}, *secure::gcrypt_engine().engine};
  rnic::Engine engine{*device, requester, GetParam().rnic_threads};
  rnic::Driver driver{*device, *this};
  dilos::Counters counters;
  SharedHost host{platform, far_pages + worker_count* scratch_pages, local_pages};
};

TEST_P(Threads, WorkersThatShareAPagerLoseNoWrite) {
  dilos::Pager pager(platform, host, driver, settings(), counters);
  std::atomic<u32> finish{0};
  adios::Dispatcher dispatcher(platform, {device->requests, device->replies, finish}, ~u64{0}, counters);
  std::deque<Worker> workers;
  for (size_t number = 0; number < worker_count; ++number)
    workers.emplace_back(host, pager, dispatcher, GetParam().fetch, number);
  std::deque<std::jthread> threads;
  for (Worker& worker : workers) threads.emplace_back([&worker] { worker.run(); });
  if (GetParam().resizes) threads.emplace_back([&] { resize_until(finish, pager); });
  const std::vector<u64> model = drive();
  finish = 1;
  threads.clear();

  for (dilos::PageNumber page = 0; page < far_pages; ++page) {
    while (
        !host.try_access(page, false, [&](const u64* words) { EXPECT_EQ(words[page % 512], model[page]); })) {
      dilos::Fault fault{.page = page};
      if (!pager.begin(fault)) pager.busy_wait(fault);
    }
  }
  pager.settle();
  EXPECT_GT(counters.fetches.get(), request_count / 2);
  EXPECT_GT(counters.prefetches.get(), 0);
  EXPECT_GT(counters.writebacks_spared.get(), 0);
  EXPECT_EQ(counters.yields.get() > 0, GetParam().fetch == adios::FetchPolicy::yield);
}

INSTANTIATE_TEST_SUITE_P(Core, Threads,
                         testing::Values(Setting{"automatic", secure::Crypto::automatic,
                                                 adios::FetchPolicy::yield, freshness::Freshness::local},
                                         Setting{"busy", secure::Crypto::gcrypt, adios::FetchPolicy::busy,
                                                 freshness::Freshness::local},
                                         Setting{"tree", secure::Crypto::rnic, adios::FetchPolicy::yield,
                                                 freshness::Freshness::tree},
                                         Setting{"rnic_threads", secure::Crypto::rnic,
                                                 adios::FetchPolicy::yield, freshness::Freshness::local, 3},
                                         Setting{"resizing", secure::Crypto::automatic,
                                                 adios::FetchPolicy::yield, freshness::Freshness::local, 1,
                                                 true}),
                         [](const auto& setting) { return setting.param.name; });

}  // namespace
}  // namespace farseal::test
