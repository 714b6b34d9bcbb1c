#include "disk/sealed_disk.h"

#include <sched.h>
#include <sys/mman.h>

#include <cstring>

#include "base/posix/error.h"

namespace farseal::disk {
namespace {

using fabric::slots_per_extent;
using Use = RangeLock::Use;

constexpr size_t most_queues_each_way = 4;

u64 blocks_to(u64 offset) { return round_up(offset, page_bytes) / page_bytes; }
u64 bytes_on_nodes(u64 blocks) { return round_up(blocks, slots_per_extent) * secure::sealed_bytes; }

u64 checked_block_count(u64 bytes) {
  constexpr u64 largest_bytes = 15 * kib * gib;
  static_assert(largest_bytes / page_bytes * secure::sealed_bytes + mib < fabric::largest_far_bytes);
  if (bytes == 0 || bytes > largest_bytes || bytes % page_bytes != 0)
    posix::fail("the size must be a multiple of 4K, from 4K to 15T");
  return bytes / page_bytes;
}

launch::Options sized(launch::Options options, u64 blocks) {
  options.put("memnode-size", bytes_on_nodes(blocks));
  return options;
}

// The software RNIC ends a queue pair at its first failure, and would be one more thread in each request's
// way.
fabric::Link& direct_link(linux_host::Attachment& attachment) {
  if (!attachment.is_direct())
    posix::fail("a disk takes --crypto rnic only where a real NIC does the cryptography for every node");
  return attachment.link();
}

// Calls part(offset, length) for a piece of a block, and whole(first, count) for whole ones, in order, until
// one gives an error.
int split(u64 offset, u64 length, auto part, auto whole) {
  const u64 end = offset + length;
  const u64 middle = std::min(round_up(offset, page_bytes), end);
  const u64 tail = std::max(round_down(end, page_bytes), middle);
  int error = offset < middle ? part(offset, middle - offset) : 0;
  if (error == 0 && middle < tail) error = whole(middle / page_bytes, (tail - middle) / page_bytes);
  return error == 0 && tail < end ? part(tail, end - tail) : error;
}

}  // namespace

SealedDisk::SealedDisk(const launch::Options& options, u64 bytes, Insistence insists)
    : block_count_(checked_block_count(bytes)),
      insists_(std::move(insists)),
      attachment_(sized(options, block_count_), 0, linux_host::SpareCore::no),
      counters_(block().status.counters),
      platform_(attachment_.dma_memory(), counters_),
      link_(direct_link(attachment_)),
      settings_(attachment_.pager_settings(platform_)),
      control_(platform_, link_, settings_.timeout_ns),
      keys_(platform_, control_, settings_.route, settings_.seals_per_epoch, settings_.cipher),
      table_(posix::Mapping::anonymous(block_count_ * sizeof(Block))) {
  // A node counts whole chunks, which are a little larger than extents.
  const u64 needed_mib = round_up(block_count_, slots_per_extent) / slots_per_extent;
  if (block().far_bytes < bytes_on_nodes(block_count_)) {
    posix::fail("the memory nodes have room for ", block().far_bytes / mib, " MiB",
                options.number("replicas") > 1 ? " in each replica" : "", ", and this size needs ",
                needed_mib, " MiB");
  }
  counters_.metadata_bytes.add(table_.size());
  counters_.cap_bytes.set(0);  // nothing is kept locally
  const size_t count = std::clamp<size_t>(std::thread::hardware_concurrency() / 2, 1, most_queues_each_way);
  for (size_t made = 0; made < count; ++made) {
    readers_.emplace_back(platform_, link_, keys_, settings_.route, settings_.timeout_ns,
                          fabric::Opcode::read, counters_);
    writers_.emplace_back(platform_, link_, keys_, settings_.route, settings_.timeout_ns,
                          fabric::Opcode::write, counters_);
  }
}

SharedQueue& SealedDisk::nearest(std::deque<SharedQueue>& queues) {
  return queues[static_cast<unsigned>(sched_getcpu()) % queues.size()];
}

int SealedDisk::read(u64 offset, std::span<u8> into) {
  const u64 start_ns = platform_.now_ns();
  const RangeLock::Held held(lock_, offset / page_bytes, blocks_to(offset + into.size()), Use::reading);
  const int error = split(
      offset, into.size(),
      [&](u64 at, u64 length) {
        std::array<u8, page_bytes> page{};
        const int failure = read_blocks(at / page_bytes, 1, page.data());
        if (failure == 0) std::memcpy(&into[at - offset], &page[at % page_bytes], length);
        return failure;
      },
      [&](u64 first, u64 count) { return read_blocks(first, count, &into[first * page_bytes - offset]); });
  counters_.stalled_ns.on(sched_getcpu()).add(platform_.now_ns() - start_ns);
  return error;
}

int SealedDisk::write(u64 offset, std::span<const u8> from) {
  const RangeLock::Held held(lock_, offset / page_bytes, blocks_to(offset + from.size()), Use::writing);
  return split(
      offset, from.size(),
      [&](u64 at, u64 length) { return change_within_block(at, length, &from[at - offset]); },
      [&](u64 first, u64 count) { return write_blocks(first, count, &from[first * page_bytes - offset]); });
}

int SealedDisk::discard(u64 offset, u64 length) {
  // Whole extents, since none may be written as it goes back.
  const RangeLock::Held held(lock_, round_down(offset / page_bytes, slots_per_extent),
                             round_up(blocks_to(offset + length), slots_per_extent), Use::writing);
  return split(
      offset, length,
      [&](u64 at, u64 bytes) {
        return blocks()[at / page_bytes].version != Block::unwritten ? change_within_block(at, bytes, nullptr)
                                                                     : 0;
      },
      [&](u64 first, u64 count) {
        discard_blocks(first, first + count);
        return 0;
      });
}

SealedDisk::Run SealedDisk::run_from(u64 offset, u64 limit) {
  const u64 end = blocks_to(limit);
  u64 number = offset / page_bytes;
  const RangeLock::Held held(lock_, number, end, Use::reading);
  const bool is_written = blocks()[number].version != Block::unwritten;
  while (number < end && (blocks()[number].version != Block::unwritten) == is_written) ++number;
  return {std::min(number * page_bytes, limit), is_written};
}

int SealedDisk::read_blocks(u64 first, u64 count, u8* into) {
  std::array<Transfer, blocks_per_batch> room;
  for (u64 number = first; number < first + count;) {
    size_t used = 0;
    for (; number < first + count && used < room.size(); ++number) {
      const Block block = blocks()[number];
      const Transfer transfer{into + (number - first) * page_bytes,
                              number * secure::sealed_bytes,
                              {number, block.version},
                              static_cast<secure::Epoch>(block.epoch)};
      if (block.version == Block::lost) return report("read", transfer, Text("its last write failed"));
      if (block.is_sealed()) {
        room[used++] = transfer;
      } else {
        std::memset(transfer.bytes, 0, page_bytes);
      }
    }
    if (const int error = used != 0 ? fetch({room.data(), used}) : 0) return error;
  }
  return 0;
}

int SealedDisk::fetch(std::span<Transfer> transfers) {
  const u64 start_ns = platform_.now_ns();
  Text blame;
  auto failed = transfers.end();
  do {
    nearest(readers_).transfer(transfers, blame = {});
    failed = std::ranges::find(transfers, false, &Transfer::succeeded);
  } while (failed != transfers.end() && failed->may_succeed_later && insists_(blame));
  const int lane = sched_getcpu();
  counters_.fetch_latency.add(lane, platform_.now_ns() - start_ns);
  counters_.fetches.on(lane).add(transfers.size());
  if (failed == transfers.end()) return 0;
  if (failed->status == fabric::Status::no_copy) return report("read", *failed, blame);
  counters_.integrity_failures.add();
  if (blame.empty())
    blame = Text("memory node ", link_.node_name(), " returned altered, misplaced or stale bytes");
  return report("read", *failed, Text("integrity check failed: ", blame));
}

int SealedDisk::write_blocks(u64 first, u64 count, const u8* from) {
  std::array<Transfer, blocks_per_batch> room;
  for (u64 done = 0; done < count; done += room.size()) {
    const std::span transfers(room.data(), std::min(count - done, room.size()));
    // At a million writes a second, 56 bits of version last two thousand years.
    u64 version = last_version_.fetch_add(transfers.size(), std::memory_order_relaxed);
    for (u64 index = done; Transfer & transfer : transfers) {
      transfer = {const_cast<u8*>(from) + index * page_bytes,
                  (first + index) * secure::sealed_bytes,
                  {first + index, ++version},
                  keys_.acquire_for_sealing()};
      ++index;
    }
    Text blame;
    nearest(writers_).transfer(transfers, blame);
    for (const Transfer& transfer : transfers) {
      if (transfer.succeeded) {
        replace(transfer.tweak.page_id, {transfer.tweak.version, transfer.epoch});
        counters_.writebacks.add();
        continue;
      }
      keys_.release(transfer.epoch);
      // Without room nothing was sent.
      if (transfer.status != fabric::Status::no_room) replace(transfer.tweak.page_id, {Block::lost, 0});
    }
    const auto failed = std::ranges::find(transfers, false, &Transfer::succeeded);
    if (failed != transfers.end()) return report("write", *failed, blame);
  }
  return 0;
}

int SealedDisk::change_within_block(u64 offset, u64 length, const u8* from) {
  std::array<u8, page_bytes> page{};
  if (const int error = read_blocks(offset / page_bytes, 1, page.data())) return error;
  u8* place = &page[offset % page_bytes];
  from != nullptr ? std::memcpy(place, from, length) : std::memset(place, 0, length);
  return write_blocks(offset / page_bytes, 1, page.data());
}

void SealedDisk::replace(u64 number, Block next) {
  const Block previous = std::exchange(blocks()[number], next);
  if (previous.is_sealed()) keys_.release(previous.epoch);
  if (previous.is_sealed() == next.is_sealed()) return;
  if (next.is_sealed()) {
    counters_.touched_bytes.on(0).add(page_bytes);
    counters_.remote_bytes.add(secure::sealed_bytes);
  } else {
    counters_.touched_bytes.subtract(page_bytes);
    counters_.remote_bytes.subtract(secure::sealed_bytes);
  }
}

void SealedDisk::discard_blocks(u64 first, u64 end) {
  for (u64 start = round_down(first, slots_per_extent); start < end; start += slots_per_extent) {
    bool was_used = false;
    bool is_used = false;
    for (u64 number = start; number < std::min(start + slots_per_extent, block_count_); ++number) {
      if (blocks()[number].version == Block::unwritten) continue;
      was_used = true;
      if (first <= number && number < end) {
        replace(number, {});
      } else {
        is_used = true;
      }
    }
    if (was_used && !is_used) give_back(start * secure::sealed_bytes);
  }
}

void SealedDisk::give_back(u64 extent) {
  control_.release_extent(extent);
  // The embedded node's pool is our own memory.
  if (const auto start = reinterpret_cast<uintptr_t>(link_.in_reach(extent, fabric::extent_bytes))) {
    const uintptr_t first = round_up(start, page_bytes);
    madvise(reinterpret_cast<void*>(first), round_down(start + fabric::extent_bytes, page_bytes) - first,
            MADV_DONTNEED);
  }
}

int SealedDisk::report(const char* action, const Transfer& transfer, const Text& blame) {
  counters_.io_errors.add();
  errors_.add("I/O error: cannot ", action, " the block at byte ", transfer.tweak.page_id * page_bytes, ": ",
              blame);
  return transfer.status == fabric::Status::no_room ? ENOSPC : EIO;
}

}  // namespace farseal::disk
