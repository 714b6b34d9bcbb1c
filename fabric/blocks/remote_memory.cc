#include "fabric/blocks/remote_memory.h"

#include <poll.h>
#include <sched.h>

#include <algorithm>
#include <thread>

#include "base/posix/clock.h"
#include "base/posix/error.h"
#include "base/posix/threads.h"
#include "fabric/cluster/try_length.h"
#include "fabric/wire/tenant.h"

namespace farseal::fabric {
namespace {

constexpr u64 most_chunks = u64{1} << (32 - wire::tag_bits);  // the most that handles can name
constexpr u64 spin_ns = 200'000;
constexpr u64 longest_heartbeat_ns = 250'000'000;
constexpr u64 settling_ns = 20'000'000;
constexpr std::chrono::milliseconds retry_after{10};

RemoteMemory::Settings checked(const RemoteMemory::Settings& settings) {
  if (!wire::is_sound({settings.chunk_bytes, 1}))
    posix::fail("a chunk's size must be a multiple of ", page_bytes, " bytes, up to 1 GiB");
  if (settings.allocation == Allocation::fixed)
    posix::fail("remote blocks need chunks, so their allocation is \"onesided\" or \"rpc\"");
  return settings;
}

}  // namespace

RemoteMemory::RemoteMemory(const Settings& settings)
    : settings_(checked(settings)),
      credential_(settings.credential.empty() ? Credential{} : read_credential(settings.credential)),
      session_(NodeAddress::parse(settings.node), credential_, settings.outage_ns),
      transport_(make_transport(session_.address().fabric, {})),
      allocator_(session_, {settings.chunk_bytes, 1}, settings.allocation, transport_->capabilities()) {
  try {
    connect();
  } catch (const std::runtime_error& error) {
    session_.leave(deadline());
    posix::fail("memory node ", session_.address().url(), " cannot be used: ", error.what());
  }
  watcher_ = posix::start_quiet_thread("farseal-blocks", [this] { watch(); });
}

RemoteMemory::~RemoteMemory() {
  stopping_.raise();
  silence_.stop();
  watcher_.join();
  channel_.reset();
  session_.leave(posix::Deadline(settings_.timeout_ns / 2));
}

void RemoteMemory::connect() {
  session_.connect(deadline());
  if (!allocator_.open(deadline())) posix::fail("it gives no chunks (its log says why)");
  channel_ = transport_->connect(session_.dial(0, deadline()));
  ++connections_;
}

void RemoteMemory::disconnect() {
  if (channel_) channel_->abandon();
  channel_.reset();
}

void RemoteMemory::begin_try(u64 waited_ns) {
  try_ns_ = try_length_ns(settings_.timeout_ns, settings_.outage_ns, waited_ns, round_trip_ns_);
}

// The heartbeat thread. The node frees all our blocks soon after the control connection breaks, and reads and
// writes would not notice the break, so this thread detects it and reconnects.
void RemoteMemory::watch() {
  u64 waited_ns = 0;  // time spent in failed tries since the node last answered
  while (!stopping_.wait(std::min(settings_.timeout_ns / 10, longest_heartbeat_ns))) {
    const std::lock_guard lock(mutex_);
    const u64 start_ns = posix::monotonic_ns();
    begin_try(waited_ns);
    silence_.expect_answer();
    try {
      if (!channel_) connect();
      const u64 sent_ns = posix::monotonic_ns();
      session_.ping(deadline(), {wire::Move::immovable, 0});
      round_trip_ns_ = posix::monotonic_ns() - sent_ns;
      waited_ns = 0;
      silence_.note_answer();
      for (const posix::Deadline turn(settling_ns); allocator_.is_in_doubt() && turn.left_ms() != 0;)
        allocator_.settle_some(deadline());
    } catch (const Session::Lost&) {
      silence_.stop();
      return disconnect();
    } catch (const std::exception&) {
      disconnect();
      waited_ns += posix::monotonic_ns() - start_ns;
    }
  }
}

void RemoteMemory::retry_until_outage(const std::function<void()>& step) {
  silence_.expect_answer();
  const u64 start_ns = posix::monotonic_ns();
  for (u64 waited_ns = 0;; std::this_thread::sleep_for(retry_after)) {
    begin_try(waited_ns);
    try {
      if (!channel_) connect();
      step();
      return silence_.note_answer();
    } catch (const Session::Lost& error) {
      posix::fail("memory node ", session_.address().url(), " is lost: ", error.what());
    } catch (const std::runtime_error& error) {
      disconnect();
      waited_ns = posix::monotonic_ns() - start_ns;
      if (waited_ns < settings_.outage_ns) continue;
      posix::fail("memory node ", session_.address().url(), " has been out of reach for ",
                  settings_.outage_ns / 1'000'000, " ms: ", error.what());
    }
  }
}

u64 RemoteMemory::allocate(u64 bytes) {
  if (bytes == 0) posix::fail("a block needs at least one byte");
  const std::lock_guard lock(mutex_);
  const u64 count = (bytes - 1) / settings_.chunk_bytes + 1;
  // Refuse an impossible size here: an attempt would take the node's memory from its other tenants before it
  // failed.
  if (count > most_chunks)
    posix::fail("a block can have at most ", most_chunks, " chunks, and ", bytes, " bytes need ", count);
  const auto exceeds_quota = [&] { return count * settings_.chunk_bytes > session_.welcome().quota_bytes; };
  if (exceeds_quota()) {
    disconnect();  // the quota may have been raised, and only a new connection's welcome tells it
    retry_until_outage([] {});
  }
  if (exceeds_quota()) {
    posix::fail("a block of ", bytes, " bytes does not fit this tenant's quota of ",
                session_.welcome().quota_bytes, " on memory node ", session_.address().url());
  }
  Block block{bytes, {}};
  try {
    for (const posix::Deadline patience(settings_.timeout_ns); block.parts.size() < count;) {
      Allocator::Supply supply;
      retry_until_outage([&] { supply = allocator_.allocate(count - block.parts.size(), deadline()); });
      for (const wire::Chunk& chunk : supply.chunks) block.parts.push_back({chunk});
      if (supply.shortage == wire::Shortage::none) continue;
      if (allocator_.is_in_doubt()) {
        while (allocator_.is_in_doubt()) retry_until_outage([&] { allocator_.settle_some(deadline()); });
        continue;
      }
      if (supply.shortage != wire::Shortage::later || patience.left_ms() == 0) {
        free_parts(std::exchange(block, {}));
        posix::fail("memory node ", session_.address().url(), describe(supply.shortage));
      }
      std::this_thread::sleep_for(retry_after);
    }
  } catch (...) {
    disown(block);
    throw;
  }
  blocks_.emplace(++last_block_, std::move(block));
  return last_block_;
}

RemoteMemory::Block& RemoteMemory::find(u64 block) {
  const auto found = blocks_.find(block);
  if (found == blocks_.end()) posix::fail("there is no block ", block, "; perhaps it has been freed");
  return found->second;
}

void RemoteMemory::disown(const Block& block) {
  for (const Part& part : block.parts) allocator_.disown({&part.chunk.handle, 1});
}

void RemoteMemory::free_parts(const Block& block) {
  constexpr u64 most_bytes_at_once = 64 * mib;  // which the node zeroes before it answers
  std::vector<wire::Handle> handles;
  try {
    for (const Part& part : block.parts) {
      handles.push_back(part.chunk.handle);
      if (handles.size() * settings_.chunk_bytes < most_bytes_at_once && &part != &block.parts.back())
        continue;
      retry_until_outage([&] { allocator_.free(handles, deadline()); });
      handles.clear();
    }
  } catch (...) {
    disown(block);
    throw;
  }
}

void RemoteMemory::free(u64 block) {
  const std::lock_guard lock(mutex_);
  const Block freed = std::move(find(block));
  blocks_.erase(block);
  free_parts(freed);
}

void RemoteMemory::check_bounds(std::span<const Access> accesses) {
  const std::lock_guard lock(mutex_);
  require_within_blocks(accesses);
}

void RemoteMemory::require_within_blocks(std::span<const Access> accesses) {
  for (const Access& access : accesses) {
    if (const u64 bytes = find(access.block).bytes; !fits_within(access.offset, access.bytes.size(), bytes))
      posix::fail(access.bytes.size(), " bytes at offset ", access.offset, " are not within a block of ",
                  bytes);
  }
}

void RemoteMemory::transfer_pages(std::span<const PageAccess> pages) {
  const std::lock_guard lock(mutex_);
  std::vector<Piece> pieces;
  pieces.reserve(pages.size());
  for (const PageAccess& access : pages) {
    const u64 offset = access.page * page_bytes;
    pieces.push_back({&find(access.block).parts.at(offset / settings_.chunk_bytes),
                      {0, !access.writing, access.bytes, page_bytes, {offset % settings_.chunk_bytes, 0}}});
  }
  retry_until_outage([&] { move(pieces); });
}

void RemoteMemory::transfer(std::span<const Access> accesses) {
  const std::lock_guard lock(mutex_);
  require_within_blocks(accesses);
  std::vector<Piece> pieces;
  const auto flush = [&] {
    retry_until_outage([&] { move(pieces); });
    pieces.clear();
  };
  for (const Access& access : accesses) {
    Block& block = find(access.block);
    for (u64 done = 0; done < access.bytes.size(); done += pieces.back().transfer.length) {
      const u64 offset = (access.offset + done) % settings_.chunk_bytes;
      const u64 length =
          std::min({access.bytes.size() - done, settings_.chunk_bytes - offset, u64{page_bytes}});
      // A batch is repeated after a broken connection. So within a batch no write may follow a read, and no
      // read may overwrite the buffer of an earlier write.
      const u8* start = &access.bytes[done];
      const auto clashes = [&](const Piece& earlier) {
        const Transfer& other = earlier.transfer;
        if (access.writing) return other.reading;
        return !other.reading && start < other.local + other.length && other.local < start + length;
      };
      if (pieces.size() == Channel::depth || std::ranges::any_of(pieces, clashes)) flush();
      pieces.push_back({&block.parts[(access.offset + done) / settings_.chunk_bytes],
                        {0, !access.writing, &access.bytes[done], static_cast<u32>(length), {offset, 0}}});
    }
  }
  if (!pieces.empty()) flush();
}

void RemoteMemory::move(std::span<const Piece> pieces) {
  for (const auto& [part, relative] : pieces) {
    wire::Chunk& chunk = part->chunk;
    if (transport_->capabilities().binds_per_connection && part->bound_on != connections_) {
      chunk.key = allocator_.bind(chunk.handle, 0, deadline());
      part->bound_on = connections_;
    }
    Transfer transfer = relative;
    transfer.remote = {chunk.address + relative.remote.address, chunk.key};
    channel_->start(transfer);
  }
  channel_->flush();
  for (size_t left = pieces.size(); left > 0; --left) await_one();
}

void RemoteMemory::await_one() {
  const u64 start_ns = posix::monotonic_ns();
  for (u64 polls = 1; !channel_->poll(); ++polls) {
    if (channel_->fault() != nullptr) posix::fail(channel_->fault());
    if (polls % 16 != 0) continue;
    const u64 waited_ns = posix::monotonic_ns() - start_ns;
    if (waited_ns > try_ns_) posix::fail("no answer");
    pollfd watched{channel_->descriptor(), POLLIN, 0};
    waited_ns < spin_ns ? sched_yield() : ::poll(&watched, 1, 1);
  }
}

}  // namespace farseal::fabric
