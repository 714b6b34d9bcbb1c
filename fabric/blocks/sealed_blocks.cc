#include "fabric/blocks/sealed_blocks.h"

#include <algorithm>

#include "base/posix/error.h"

namespace farseal::fabric {

SealedBlocks::SealedBlocks(const RemoteMemory::Settings& memory, const BlockSealer::Settings& sealing)
    : sealer_(sealing), memory_(memory) {
  u8* next = buffers_.data();
  for (Frame& frame : frames_) {
    frame.plain = next;
    frame.sealed = next + page_bytes;
    next += page_bytes + secure::staging_bytes;
  }
}

u64 SealedBlocks::allocate(u64 bytes) {
  const std::lock_guard lock(mutex_);
  const u64 block = memory_.allocate(bytes);
  try {
    blocks_.emplace(block, Block{bytes, std::vector<PageSeal>(round_up(bytes, page_bytes) / page_bytes)});
  } catch (const std::bad_alloc&) {
    memory_.free(block);
    posix::fail("there is no local memory for the versions of a block of ", bytes, " bytes");
  }
  return block;
}

void SealedBlocks::free(u64 block) {
  const std::lock_guard lock(mutex_);
  for (Frame& frame : frames_) {
    if (frame.block == block) frame = {.plain = frame.plain, .sealed = frame.sealed};
  }
  blocks_.erase(block);
  memory_.free(block);
}

void SealedBlocks::transfer(std::span<const Access> accesses) {
  const std::lock_guard lock(mutex_);
  memory_.check_bounds(accesses);
  exchange(false);  // sends what a failed transfer left unsent, before its frames are reused
  start_batch();
  for (const Access& access : accesses) {
    for (u64 done = 0; done < access.bytes.size();) {
      const u64 offset = access.offset + done;
      const u64 length = std::min(access.bytes.size() - done, page_bytes - offset % page_bytes);
      if (add_to_batch({access.block, offset, access.bytes.subspan(done, length), access.writing})) {
        done += length;
      } else {
        run_batch();
        start_batch();
      }
    }
  }
  run_batch();
}

void SealedBlocks::start_batch() {
  ++batch_;
  pieces_.clear();
  for (Frame& frame : frames_) frame.must_fetch = frame.is_changed = false;
}

// Returns the frame that holds the page, or else reuses the least recently used frame. Returns null if the
// current batch is using every frame.
SealedBlocks::Frame* SealedBlocks::frame_for(u64 block, u64 page) {
  Frame* oldest = frames_.data();
  for (Frame& frame : frames_) {
    if (frame.page == page && frame.block == block) return &frame;
    if (frame.batch < oldest->batch) oldest = &frame;
  }
  if (oldest->batch == batch_) return nullptr;
  *oldest = {.block = block, .page = page, .plain = oldest->plain, .sealed = oldest->sealed};
  return oldest;
}

// `part` lies within one page. False if the batch is full.
bool SealedBlocks::add_to_batch(const Access& part) {
  const u64 page = part.offset / page_bytes;
  Frame* frame = frame_for(part.block, page);
  if (frame == nullptr) return false;
  pieces_.push_back({frame, part.offset % page_bytes, part.bytes, part.writing});
  if (std::exchange(frame->batch, batch_) == batch_) return true;

  Block& block = blocks_.at(part.block);
  frame->seal = &block.seals[page];
  const u64 page_length = std::min<u64>(page_bytes, block.bytes - page * page_bytes);
  const bool replaces_page = part.writing && part.bytes.size() == page_length;
  if (replaces_page || frame->seal->version == 0) {
    const u64 zeros_from = replaces_page ? page_length : 0;
    std::fill(frame->plain + zeros_from, frame->plain + page_bytes, 0);
  } else {
    // A read always asks the node, so that its success means that the node has the bytes.
    frame->must_fetch = !part.writing || !frame->is_current;
  }
  return true;
}

// The writes ahead of the first piece that needs a fetch share the fetches' round trip.
void SealedBlocks::run_batch() {
  const auto waiting =
      std::ranges::find_if(pieces_, [](const Piece& piece) { return piece.frame->must_fetch; });
  copy_and_seal({pieces_.begin(), waiting});
  exchange(true);
  open_fetched();
  copy_and_seal({waiting, pieces_.end()});
  exchange(false);
}

// The copies are made in order, so a piece sees what earlier ones did to its page and to the caller's bytes.
void SealedBlocks::copy_and_seal(std::span<const Piece> pieces) {
  for (const auto& [frame, offset, bytes, writing] : pieces) {
    if (writing) {
      frame->is_changed = true;
      frame->is_current = false;
      copy_bytes(bytes, frame->plain + offset);
    } else {
      copy_bytes({frame->plain + offset, bytes.size()}, bytes.data());
    }
  }
  for (const Piece& piece : pieces) {
    Frame& frame = *piece.frame;
    if (!std::exchange(frame.is_changed, false)) continue;
    *frame.seal = sealer_.seal(frame.plain, frame.sealed);
    frame.is_current = frame.is_unsent = true;
  }
}

// One round trip, or none if there is nothing to send or fetch.
void SealedBlocks::exchange(bool fetching) {
  std::array<RemoteMemory::PageAccess, Channel::depth> pages;
  size_t count = 0;
  for (const Frame& frame : frames_) {
    if (frame.is_unsent || (fetching && frame.must_fetch))
      pages[count++] = {frame.block, frame.page, frame.sealed, frame.is_unsent};
  }
  if (count == 0) return;
  memory_.transfer_pages({pages.data(), count});
  for (Frame& frame : frames_) frame.is_unsent = false;
}

void SealedBlocks::open_fetched() {
  for (const Piece& piece : pieces_) {
    Frame& frame = *piece.frame;
    if (!std::exchange(frame.must_fetch, false)) continue;
    frame.is_current = sealer_.open(*frame.seal, frame.sealed, frame.plain);
    if (frame.is_current) continue;
    posix::fail("the page at offset ", frame.page * page_bytes, " of block ", frame.block,
                " failed its integrity check: memory node ", memory_.url(),
                " returned altered, misplaced or stale bytes");
  }
}

}  // namespace farseal::fabric
