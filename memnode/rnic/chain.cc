#include "memnode/rnic/chain.h"

#include <algorithm>
#include <cstring>

#include "memnode/zeros.h"

namespace farseal::memnode::rnic {
namespace {

void scatter(const void* source, const std::vector<Piece>& pieces) {
  for (const Piece& piece : pieces)
    std::memcpy(piece.place, static_cast<const u8*>(source) + piece.offset, piece.bytes);
}

}  // namespace

WorkRequest& Chain::post(WorkRequest request) {
  if (request.opcode == Opcode::receive) return receive_ = std::move(request);
  additions_.reserve(ring_.size() + 1);
  return ring_.emplace_back(std::move(request));
}

const WorkRequest* Chain::deliver(std::span<const u8> message) {
  if (message.size() != receive_.bytes) return &receive_;
  scatter(message.data(), receive_.pieces);
  ++unawaited_receives_;

  std::unique_lock turn(tables_, std::defer_lock);
  additions_.clear();
  for (size_t next = 0;; next = (next + 1) % ring_.size()) {
    const WorkRequest& request = ring_[next];
    if (request.opcode == Opcode::wait) {
      if (unawaited_receives_ == 0) return nullptr;
      --unawaited_receives_;
      continue;
    }
    if (request.exclusive != turn.owns_lock()) request.exclusive ? turn.lock() : turn.unlock();
    if (execute(request)) continue;
    for (const auto& [word, addend] : additions_) __atomic_fetch_sub(word, addend, __ATOMIC_SEQ_CST);
    return &request;
  }
}

bool Chain::execute(const WorkRequest& request) {
  for (const QueuePair& queue_pair : request.fence) queue_pair.await_accesses();
  if (request.opcode == Opcode::bind)
    return windows_.bind(request.key, *request.queue_pair, request.address, request.bytes,
                         Rights::read_and_write);
  if (request.opcode == Opcode::unbind) return windows_.unbind(request.key, request.queue_pair);
  return access(request);
}

bool Chain::access(const WorkRequest& request) {
  const Region& region = request.region;
  if (request.index < region.first || request.index >= region.end) return false;
  u8* element = region.base + request.index * region.stride;

  if (request.opcode == Opcode::read) {
    scatter(element, request.pieces);
  } else if (request.opcode == Opcode::fetch_and_add) {
    auto* word = reinterpret_cast<u64*>(element + request.offset);
    const u64 old = __atomic_fetch_add(word, request.addend, __ATOMIC_SEQ_CST);
    additions_.emplace_back(word, request.addend);
    scatter(&old, request.pieces);
  } else if (request.pieces.empty()) {
    write_zeros({element + request.offset, request.bytes});
  } else {
    for (const Piece& piece : request.pieces) std::memcpy(element + piece.offset, piece.place, piece.bytes);
  }
  return true;
}

}  // namespace farseal::memnode::rnic
