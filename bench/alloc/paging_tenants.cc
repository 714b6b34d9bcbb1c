#include "bench/alloc/paging_tenants.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <random>

#include "base/posix/error.h"
#include "bench/child.h"
#include "farseal.h"

namespace farseal::bench {
namespace {

constexpr u64 local_bytes = 4 * mib;
constexpr u64 shortest_run_pages = 2 * mib / page_bytes;
constexpr u64 longest_run_pages = 6 * mib / page_bytes;
constexpr size_t page_words = page_bytes / sizeof(u64);

struct Run {
  u64* words;
  u64 pages;
  u64 mark;
};

}  // namespace

PagingTenants::PagingTenants(const char* allocation) {
  void* shared =
      mmap(nullptr, count * sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) posix::fail("cannot map memory for the tenants' progress");
  progress_ = {static_cast<Progress*>(shared), count};
  for (size_t index = 0; index < count; ++index) {
    sockets_.push_back(
        start_child([&](int socket) { be_a_tenant(socket, allocation, index, progress_[index]); }));
  }
}

void PagingTenants::be_a_tenant(int socket, const char* allocation, size_t seed, Progress& progress) {
  std::array<char, 128> url{};
  recv(socket, url.data(), url.size() - 1, 0);
  farseal_options options = FARSEAL_OPTIONS_INIT;
  options.local_bytes = local_bytes;
  options.memnodes = url.data();
  options.allocation = allocation;
  options.timeout_ns = 60'000'000'000;
  farseal_pager* pager = farseal_open(&options);
  if (pager == nullptr) posix::fail(farseal_error());

  const auto publish = [&] {
    u64 used = 0;
    farseal_counter(pager, "remote_bytes", &used);
    progress.used_bytes = used;
  };
  const auto touch = [&](const Run& run, bool writing) {
    for (u64 page = 0; page < run.pages; ++page) {
      if (writing) run.words[page * page_words] = run.mark + page;
      if (!writing && run.words[page * page_words] != run.mark + page) posix::fail("read a wrong word");
      if (page % 32 == 0) publish();
    }
    progress.pages_touched += run.pages;
  };

  std::mt19937_64 random(seed);
  std::vector<Run> runs;
  u64 pages = 0;
  for (char go = 0; recv(socket, &go, 1, 0) == 1; send(socket, &go, 1, MSG_NOSIGNAL)) {
    std::ranges::shuffle(runs, random);
    // Whichever number of runs leaves the nearest to a tenth.
    for (const u64 kept = pages / 10; !runs.empty() && pages - runs.back().pages / 2 > kept;
         runs.pop_back()) {
      farseal_unmap(pager, runs.back().words);
      pages -= runs.back().pages;
      publish();
    }
    for (const Run& run : runs) touch(run, false);
    while (pages < peak_bytes / page_bytes) {
      const u64 length = std::min(shortest_run_pages + random() % (longest_run_pages - shortest_run_pages),
                                  peak_bytes / page_bytes - pages);
      const Run run{static_cast<u64*>(farseal_map(pager, length * page_bytes)), length, random()};
      if (run.words == nullptr) posix::fail(farseal_error());
      touch(runs.emplace_back(run), true);
      pages += length;
    }
  }
}

void PagingTenants::connect(const std::string& url) {
  for (const posix::Descriptor& socket : sockets_) send(socket.get(), url.data(), url.size(), MSG_NOSIGNAL);
}

void PagingTenants::start_round() {
  finished_ = 0;
  for (const posix::Descriptor& socket : sockets_) send(socket.get(), "", 1, MSG_NOSIGNAL);
}

bool PagingTenants::await_round(int milliseconds) {
  for (; finished_ < count; ++finished_) {
    pollfd watched{sockets_[finished_].get(), POLLIN, 0};
    if (poll(&watched, 1, milliseconds) <= 0) return false;
    if (char done = 0; recv(watched.fd, &done, 1, 0) != 1) posix::fail("a tenant has ended");
  }
  return true;
}

u64 PagingTenants::used_bytes() const {
  u64 sum = 0;
  for (const Progress& each : progress_) sum += each.used_bytes;
  return sum;
}

u64 PagingTenants::pages_touched() const {
  u64 sum = 0;
  for (const Progress& each : progress_) sum += each.pages_touched;
  return sum;
}

}  // namespace farseal::bench
