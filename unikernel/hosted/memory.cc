// The C library's heap, and posix::Mapping. Paging cannot do without either, so the kernel stops if RAM runs
// out.
#include "unikernel/hosted/memory.h"

#include <cstdlib>
#include <cstring>

#include "base/posix/mapping.h"
#include "base/posix/signal_safe.h"
#include "base/spin_lock.h"
#include "unikernel/memory/physical.h"
#include "unikernel/shutdown.h"
#include "unikernel/support/heap.h"
#include "unikernel/support/list.h"

namespace farseal::kernel {
namespace {

// Comes before each allocation.
struct alignas(cache_line_bytes) Block {
  size_t bytes;  // with this header
  Link<Block> link{};
};

struct Run {
  u8* start;
  size_t bytes;
  Run* next;
};

constinit SpinLock lock;
constinit List<Block> blocks;
Run* secret_runs;
// Each describes itself. Mappings come in few sizes, so these are neither split nor joined.
Run* free_runs;

void* allocate(size_t bytes) {
  void* place = bytes < gib ? heap_allocate(sizeof(Block) + bytes, true) : nullptr;
  if (place == nullptr) stop(Text("the kernel cannot allocate ", bytes, " bytes at once"));
  Block& block = *new (place) Block{sizeof(Block) + bytes};
  const Locked locked(lock);
  blocks.push_back(block);
  return &block + 1;
}

void release(void* memory) {
  if (memory == nullptr) return;
  Block& block = static_cast<Block*>(memory)[-1];
  {
    const Locked locked(lock);
    blocks.remove(block);
  }
  wipe(memory, block.bytes - sizeof(Block));
  heap_free(&block, block.bytes);
}

size_t pages_for(size_t bytes) { return std::max<size_t>(round_up(bytes, page_bytes) / page_bytes, 1); }

u8* take_free_run(size_t pages) {
  const Locked locked(lock);
  for (Run** link = &free_runs; *link != nullptr; link = &(*link)->next) {
    if ((*link)->bytes == pages * page_bytes) return std::exchange(*link, (*link)->next)->start;
  }
  return nullptr;
}

u8* map(size_t bytes) {
  u8* used = take_free_run(pages_for(bytes));
  return used != nullptr ? static_cast<u8*>(std::memset(used, 0, bytes)) : allocate_pages(pages_for(bytes));
}

}  // namespace

u8* map_secret(size_t bytes) {
  auto* run = new (heap_allocate(sizeof(Run), true)) Run{map(bytes), bytes, nullptr};
  const Locked locked(lock);
  run->next = std::exchange(secret_runs, run);
  return run->start;
}

void wipe_hosted_secrets() {
  for (Block& block : blocks) wipe(&block + 1, block.bytes - sizeof(Block));
  for (const Run* run = secret_runs; run != nullptr; run = run->next) wipe(run->start, run->bytes);
}

}  // namespace farseal::kernel

namespace farseal::posix {

// Unlike Linux's, these take all their memory at once: the kernel takes no page faults of its own.
Mapping Mapping::anonymous(size_t bytes) {
  Mapping mapping;
  mapping.range_ = {kernel::map(bytes), bytes};
  return mapping;
}

Mapping Mapping::secret(size_t bytes) {
  Mapping mapping;
  mapping.range_ = {kernel::map_secret(bytes), bytes};
  return mapping;
}

Mapping::~Mapping() {
  if (data() != nullptr) unmap(data(), size());
}

// Its tables are among those for which RAM is kept back.
void* try_map(size_t bytes) { return kernel::map(bytes); }

void unmap(void* memory, size_t bytes) {
  using namespace kernel;
  const Locked locked(lock);
  free_runs = new (memory) Run{static_cast<u8*>(memory), pages_for(bytes) * page_bytes, free_runs};
}

}  // namespace farseal::posix

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the library's own names are reserved
extern "C" void* malloc(size_t bytes) noexcept { return farseal::kernel::allocate(bytes); }
extern "C" void free(void* memory) noexcept { farseal::kernel::release(memory); }

// The pager makes its queue pairs outside any fiber, where libstdc++'s own must not run.
void* operator new(size_t bytes) { return farseal::kernel::allocate(bytes); }
void operator delete(void* memory) noexcept { farseal::kernel::release(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { farseal::kernel::release(memory); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
