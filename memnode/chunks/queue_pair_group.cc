#include "memnode/chunks/queue_pair_group.h"

namespace farseal::memnode {
namespace {

using rnic::Opcode;
using rnic::Piece;
using rnic::Region;
using rnic::WorkRequest;
using Entry = Shelf::Entry;

// A key's or a handle's low byte is its tag, and the other three are its index.
Piece into_tag(size_t offset, u32& key) { return {offset, 1, &key}; }
Piece into_index(size_t offset, u32& key) { return {offset, 3, reinterpret_cast<u8*>(&key) + 1}; }

size_t offset_of_window(size_t window) { return sizeof(Entry) + window * sizeof(u32); }

WorkRequest adding(Region counter, u64 addend) {
  return {.opcode = Opcode::fetch_and_add, .region = counter, .addend = addend};
}

}  // namespace

QueuePairGroup::QueuePairGroup(Tenure& tenure, std::span<const rnic::QueuePair> access)
    : tenure_(tenure), shelf_(*tenure.shelf), access_(access.first(tenure.terms.channels)) {
  post_allocation();
  post_freeing();
}

// The tenant's message reaches no field, so it can ask for nothing but one more chunk of its own.
void QueuePairGroup::post_allocation() {
  const u64 bytes = tenure_.terms.chunk_bytes;
  const auto post = [this](WorkRequest request) -> WorkRequest& {
    return allocating_.post(std::move(request));
  };
  post({.opcode = Opcode::receive, .bytes = sizeof(wire::Handle)});
  post({.opcode = Opcode::wait});

  // What the tenant held becomes an index into a region that is as long as its budget.
  WorkRequest& charge = post(adding(Region::of(tenure_.account.held_bytes), bytes));
  WorkRequest& check = post({.opcode = Opcode::read});
  charge.pieces = {{0, sizeof(u64), &check.index}};
  charge.exclusive = check.exclusive = false;
  budget_check_ = &check;

  // An empty queue's element is the null pointer, which the read of the entry trips over.
  WorkRequest& advance = post(adding(Region::of(shelf_.top), -1));
  WorkRequest& read_element = post({.opcode = Opcode::read, .region = shelf_.queue()});
  WorkRequest& read_entry = post({.opcode = Opcode::read, .region = shelf_.table()});
  WorkRequest& next_tag = post(adding(shelf_.table(), 1));
  WorkRequest& own = post({.opcode = Opcode::write, .region = shelf_.table()});
  advance.pieces = {{0, sizeof(u64), &read_element.index}};
  read_element.pieces = {into_index(0, staged_.handle)};
  for (WorkRequest* user : {&read_entry, &next_tag, &own})
    read_element.pieces.push_back({0, sizeof(u32), &user->index});
  read_entry.pieces = {{offsetof(Entry, address), sizeof(u64), &staged_.address},
                       into_index(offset_of_window(1), staged_.key)};
  next_tag.offset = offsetof(Entry, turns);
  next_tag.pieces = {into_tag(0, staged_.handle), into_tag(0, staged_.key)};
  own.pieces = {{offsetof(Entry, owner), sizeof(u64), &tenure_.session}};

  for (size_t window = 0; window <= access_.size(); ++window) {
    WorkRequest& bind = post({.opcode = Opcode::bind,
                              .bytes = bytes,
                              .queue_pair = window == 0 ? &freeing_queue_pair_ : &access_[window - 1]});
    read_entry.pieces.push_back({offsetof(Entry, address), sizeof(u64), &bind.address});
    read_entry.pieces.push_back(into_index(offset_of_window(window), bind.key));
    next_tag.pieces.push_back(into_tag(0, bind.key));
  }
  post(adding(Region::of(tenure_.store.ledger.shelved_bytes), -bytes));
  post(adding(Region::of(tenure_.held_bytes), bytes));
  post({.opcode = Opcode::write, .region = Region::of(reply_), .pieces = {{0, sizeof(staged_), &staged_}}});
}

// The tenant gives an entry's index and a tag. Nothing changes before the first unbind, which fails unless
// that window is bound to this session's freeing queue pair.
void QueuePairGroup::post_freeing() {
  const u64 bytes = tenure_.terms.chunk_bytes;
  const std::span<u8> pool = tenure_.store.pool.bytes();
  const auto post = [this](WorkRequest request) -> WorkRequest& { return freeing_.post(std::move(request)); };
  WorkRequest& receive = post({.opcode = Opcode::receive, .bytes = sizeof(wire::Handle)});
  post({.opcode = Opcode::wait});

  WorkRequest& read_entry = post({.opcode = Opcode::read, .region = shelf_.table()});
  for (size_t window = 0; window <= access_.size(); ++window) {
    WorkRequest& unbind =
        post({.opcode = Opcode::unbind, .queue_pair = window == 0 ? &freeing_queue_pair_ : nullptr});
    receive.pieces.push_back(into_tag(0, unbind.key));
    read_entry.pieces.push_back(into_index(offset_of_window(window), unbind.key));
  }
  WorkRequest& disown = post({.opcode = Opcode::write,
                              .region = shelf_.table(),
                              .offset = offsetof(Entry, owner),
                              .bytes = sizeof(u64)});
  WorkRequest& zero = post({.opcode = Opcode::write,
                            .region = {pool.data(), 1, 0, pool.size()},
                            .bytes = bytes,
                            .exclusive = false,
                            .fence = access_});
  read_entry.pieces.push_back({offsetof(Entry, address), sizeof(u64), &zero.index});
  for (void* place : std::array<void*, 3>{&read_entry.index, &disown.index, &freed_entry_})
    receive.pieces.push_back({1, 3, place});

  WorkRequest& advance = post(adding(Region::of(shelf_.top), 1));
  WorkRequest& enqueue = post({.opcode = Opcode::write,
                               .region = shelf_.queue(),
                               .pieces = {{sizeof(u32), sizeof(u32), &freed_entry_}}});
  advance.pieces = {{0, sizeof(u64), &enqueue.index}};
  post(adding(Region::of(tenure_.store.ledger.shelved_bytes), bytes));
  post(adding(Region::of(tenure_.held_bytes), -bytes));
  post(adding(Region::of(tenure_.account.held_bytes), -bytes));
}

u8* QueuePairGroup::locate(u32 channel, const wire::Request& request) const {
  if (channel >= access_.size()) return nullptr;
  return shelf_.windows().locate(access_[channel], request.key, request.address, request.length,
                                 request.operation == wire::Operation::write);
}

wire::Chunk QueuePairGroup::allocate(std::span<const u8> message) {
  const std::lock_guard turn(tenure_.account.charging);
  // A NIC looks a region's length up at each access, and a reload of the tenants may have changed this one's.
  const u64 quota = tenure_.account.quota_bytes;
  budget_check_->region.end = quota - std::min(quota, tenure_.terms.chunk_bytes - 1);
  while (const WorkRequest* failed = allocating_.deliver(message)) {
    const wire::Shortage shortage =
        failed == budget_check_ ? wire::Shortage::quota : tenure_.store.report_empty_queue(shelf_);
    if (shortage != wire::Shortage::none) return tenure_.refusal(shortage);
  }
  return reply_;
}

// The first window stays unbound, which keeps the freeing chain off the chunk.
u32 QueuePairGroup::admit(const Lease& lease) {
  const std::lock_guard lock(shelf_.mutex);
  const rnic::Rights rights = lease.writable ? rnic::Rights::read_and_write : rnic::Rights::read;
  for (u32 channel = 0; channel < access_.size(); ++channel) {
    if (!shelf_.windows().bind(key_for(lease, channel), access_[channel], lease.address, lease.bytes, rights))
      std::terminate();  // a chunk with two owners
  }
  return key_for(lease, 0);
}

void QueuePairGroup::revoke(wire::Handle handle) {
  {
    const std::lock_guard lock(shelf_.mutex);
    for (u32 channel = 0; channel < access_.size(); ++channel) {
      if (!shelf_.windows().unbind(shelf_.key_of(handle, 1 + channel), &access_[channel])) std::terminate();
    }
  }
  for (const rnic::QueuePair& queue_pair : access_) queue_pair.await_accesses();
}

bool QueuePairGroup::take_from_chains(wire::Handle handle) {
  const std::lock_guard lock(shelf_.mutex);
  return handle >> wire::tag_bits < shelf_.table().end &&
         shelf_.windows().unbind(shelf_.key_of(handle, 0), &freeing_queue_pair_);
}

}  // namespace farseal::memnode
