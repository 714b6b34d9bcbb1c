// include/farseal.h inside the unikernel, where all anonymous memory is far and every thread is a unithread.
#include <sys/mman.h>

#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "adios/mailbox.h"
#include "base/posix/error.h"
#include "base/posix/raw_syscall.h"
#include "farseal.h"
#include "unikernel/calls.h"

struct farseal_pager {
  std::mutex mutex;
  std::map<void*, size_t> regions;
};

namespace {

using farseal::i64;
using farseal::posix::checked;
using farseal::posix::fail;
using farseal::posix::or_error;
using farseal::posix::raw_syscall;
namespace kernel = farseal::kernel;

farseal_pager& checked_pager(farseal_pager* pager) {
  if (pager == nullptr) fail("the pager is NULL");
  return *pager;
}

void answer_requests(farseal_handler handler, void* context) {
  farseal::adios::Packet request;
  farseal::adios::Packet reply;
  size_t reply_bytes = 0;
  while (true) {
    const i64 bytes =
        raw_syscall(kernel::call_next_request, reply.data.data(), reply_bytes, request.data.data());
    if (bytes < 0) return;
    reply_bytes = handler(context, request.data.data(), bytes, reply.data.data());
  }
}

}  // namespace

farseal_pager* farseal_open(const farseal_options* options) {
  return or_error<farseal_pager*>(nullptr, [&] {
    if (raw_syscall(kernel::call_hello) != 0)
      fail("this program is built for the unikernel; start it with `farseal boot`");
    if (options != nullptr)
      fail("in the unikernel the options are those of `farseal boot`; call farseal_open(NULL)");
    return new farseal_pager;
  });
}

void farseal_close(farseal_pager* pager) {
  if (pager == nullptr) return;
  for (const auto& [start, bytes] : pager->regions) munmap(start, bytes);
  delete pager;
}

void* farseal_map(farseal_pager* pager, size_t bytes) {
  return or_error<void*>(nullptr, [&] {
    const std::lock_guard lock(checked_pager(pager).mutex);
    void* region = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    checked(region == MAP_FAILED ? -1 : 0, "map ", bytes, " bytes");
    pager->regions[region] = bytes;
    return region;
  });
}

int farseal_unmap(farseal_pager* pager, void* region) {
  return or_error(-1, [&] {
    const std::lock_guard lock(checked_pager(pager).mutex);
    const auto found = pager->regions.find(region);
    if (found == pager->regions.end()) {
      fail(farseal::Hex{reinterpret_cast<uintptr_t>(region)},
           " is not the start of one of this pager's regions");
    }
    checked(munmap(region, found->second), "unmap a region");
    pager->regions.erase(found);
    return 0;
  });
}

int farseal_prefetch(farseal_pager* pager, const void* start, size_t bytes) {
  return or_error(-1, [&] {
    checked_pager(pager);
    const auto address = reinterpret_cast<uintptr_t>(start);
    const size_t before = address % farseal::page_bytes;
    if (bytes == 0) return 0;
    return checked(
        madvise(reinterpret_cast<void*>(address - before), std::max(bytes, bytes + before), MADV_WILLNEED),
        "prefetch ", bytes, " bytes at ", farseal::Hex{address});
  });
}

int farseal_resize(farseal_pager* pager, uint64_t local_bytes) {
  return or_error(-1, [&] {
    checked_pager(pager);
    std::array<char, sizeof(farseal::Text)> refusal{};
    const i64 length = raw_syscall(kernel::call_resize, local_bytes, refusal.data(), refusal.size() - 1);
    if (length != 0) fail(length > 0 ? refusal.data() : "this kernel is too old to move its cap");
    return 0;
  });
}

int farseal_serve(farseal_pager* pager, farseal_handler handler, void* context) {
  return or_error(-1, [&] {
    checked_pager(pager);
    if (handler == nullptr) fail("the handler is NULL");
    std::vector<std::jthread> pool(farseal::adios::unithreads_per_worker * raw_syscall(kernel::call_workers));
    for (std::jthread& thread : pool) thread = std::jthread(answer_requests, handler, context);
    return 0;
  });
}

int farseal_counter(farseal_pager* pager, const char* name, uint64_t* value) {
  return or_error(-1, [&] {
    checked_pager(pager);
    if (name == nullptr || value == nullptr) fail("the counter's name or value is NULL");
    if (raw_syscall(kernel::call_counter, name, std::strlen(name), value) != 0) {
      fail("there is no counter named '", name, "'");
    }
    return 0;
  });
}

const char* farseal_error() { return farseal::posix::last_error.c_str(); }
