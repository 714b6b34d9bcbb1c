#include "unikernel/process/futex.h"

#include <linux/futex.h>

#include "unikernel/memory/address_space.h"
#include "unikernel/memory/file_pages.h"
#include "unikernel/memory/program_memory.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/waiting.h"

namespace farseal::kernel {
namespace {

struct Waiter {
  Thread& thread;
  u64 address;
  u32 bits;
  bool is_endless;
  Link<Waiter> link;
};

constinit std::array<List<Waiter>, 256> buckets;

List<Waiter>& bucket_of(u64 address) { return buckets[address * 0x9e37'79b9'7f4a'7c15 >> 56]; }

void mark_owner_dead(u64 address, u32 owner) {
  auto* word =
      address % sizeof(u32) == 0 ? reinterpret_cast<std::atomic<u32>*>(reach(address, true)) : nullptr;
  if (word == nullptr) return;
  u32 old = *word;
  while ((old & FUTEX_TID_MASK) == owner &&
         !word->compare_exchange_weak(old, (old & FUTEX_WAITERS) | FUTEX_OWNER_DIED)) {
  }
  futex_wake(shared_futex_key(address), 1, any_futex_bits);
}

}  // namespace

u64 shared_futex_key(u64 address) {
  const Region* region = regions().find(address);
  if (region == nullptr || !region->shared || region->file == nullptr) return address;
  const u64 offset = (address - region->file_origin) % FilePages::largest_bytes;
  return region->file->page_at(offset) * page_bytes + offset % page_bytes;
}

i64 futex_wait(u64 address, u32 bits, u64 deadline) {
  Waiter waiter{current_thread(), address, bits, deadline == never, {}};
  bucket_of(address).push_back(waiter);
  i64 result = 0;
  while (waiter.link.is_listed && result == 0) result = sleep_until(deadline);
  if (!waiter.link.is_listed) return 0;
  bucket_of(waiter.address).remove(waiter);
  return result;
}

u32 futex_wake(u64 address, u32 limit, u32 bits) {
  u32 count = 0;
  for (Waiter& waiter : bucket_of(address)) {
    if (count == limit) break;
    if (waiter.address != address || (waiter.bits & bits) == 0) continue;
    ++count;
    bucket_of(address).remove(waiter);
    wake(waiter.thread);
  }
  return count;
}

u32 futex_requeue(u64 from, u64 to, u32 limit) {
  List<Waiter> moved;
  for (Waiter& waiter : bucket_of(from)) {
    if (moved.size() == limit || waiter.address != from) continue;
    bucket_of(from).remove(waiter);
    moved.push_back(waiter);
  }
  const u32 count = moved.size();
  while (Waiter* waiter = moved.pop_front()) bucket_of(waiter->address = to).push_back(*waiter);
  return count;
}

void release_robust_futexes(const Thread& thread) {
  struct Head {
    u64 first, word_offset, pending;
  };
  const std::optional<Head> head =
      thread.robust_list != 0 ? read_program<Head>(thread.robust_list) : std::nullopt;
  if (!head) return;
  std::optional<u64> entry = head->first;
  for (int count = 0; count < ROBUST_LIST_LIMIT && entry && *entry != thread.robust_list; ++count) {
    const u64 mutex = round_down(*entry, 2);
    entry = read_program<u64>(mutex);
    mark_owner_dead(mutex + head->word_offset, thread.id);
  }
  if (head->pending != 0) mark_owner_dead(round_down(head->pending, 2) + head->word_offset, thread.id);
}

u32 endless_futex_waits() {
  u32 count = 0;
  for (const List<Waiter>& bucket : buckets) {
    for (const Waiter& waiter : bucket)
      count += waiter.is_endless && waiter.thread.state == Thread::State::asleep ? 1 : 0;
  }
  return count;
}

}  // namespace farseal::kernel
