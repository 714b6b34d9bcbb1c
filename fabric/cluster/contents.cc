#include "fabric/cluster/contents.h"

#include <atomic>
#include <utility>

#include "base/posix/signal_safe.h"

namespace farseal::fabric {
namespace {

using secure::sealed_bytes;

constinit std::atomic<bool> lacked_memory;

// False if there is no memory. The slot is then left unchecked here, and is still checked when it is fetched.
template <typename Table>
bool provide(Table*& table) {
  if (table == nullptr) table = static_cast<Table*>(posix::try_map(sizeof(Table)));
  if (table == nullptr) lacked_memory = true;
  return table != nullptr;
}

}  // namespace

bool Contents::has_lacked_memory() { return lacked_memory; }

void Contents::record_page(size_t slot, u64 length, u64 digest) {
  kinds_[slot] = length == sealed_bytes ? Kind::sealed_page : Kind::plain_page;
  digests_[slot] = digest;
  ruined[slot] = false;
}

void Contents::record_sealed(size_t slot, const Seal& seal) {
  kinds_[slot] = provide(seals_) ? Kind::seal : Kind::unchecked;
  if (seals_ != nullptr) (*seals_)[slot] = seal;
  ruined[slot] = false;
}

void Contents::record_part(u64 offset, std::span<const u8> bytes, const Digester& digester) {
  const size_t slot = offset / sealed_bytes;
  const size_t start = offset % sealed_bytes;
  const Kind before = kinds_[slot];
  if (start % piece_bytes != 0 || bytes.size() % piece_bytes != 0 || start + bytes.size() > sealed_bytes ||
      (before != Kind::unwritten && before != Kind::pieces) || !provide(pieces_))
    return record_unchecked(offset, bytes.size());
  kinds_[slot] = Kind::pieces;
  if (before == Kind::unwritten) (*pieces_)[slot] = {};
  for (size_t at = 0; at < bytes.size(); at += piece_bytes)
    (*pieces_)[slot][(start + at) / piece_bytes] = digester(bytes.subspan(at, piece_bytes));
}

void Contents::record_unchecked(u64 offset, u64 length) {
  kinds_[offset / sealed_bytes] = kinds_[(offset + length - 1) / sealed_bytes] = Kind::unchecked;
}

void Contents::list(size_t slot, std::vector<Written>& written) const {
  const auto start = static_cast<u32>(slot * sealed_bytes);
  switch (kinds_[slot]) {
    case Kind::unwritten:
      return;
    case Kind::sealed_page:
      return written.push_back({start, sealed_bytes, digests_[slot]});
    case Kind::plain_page:
      return written.push_back({start, page_bytes, digests_[slot]});
    case Kind::seal:
      return written.push_back({start, sealed_bytes, 0, (*seals_)[slot]});
    case Kind::unchecked:
      return written.push_back({start, sealed_bytes});
    case Kind::pieces:
      for (u32 offset = start; const u64 digest : (*pieces_)[slot]) {
        if (digest != 0) written.push_back({offset, piece_bytes, digest});
        offset += piece_bytes;
      }
  }
}

void Contents::clear() {
  kinds_ = {};
  ruined.reset();
  culprits = 0;
}

void Contents::free_tables() {
  if (seals_ != nullptr) posix::unmap(std::exchange(seals_, nullptr), sizeof(Seals));
  if (pieces_ != nullptr) posix::unmap(std::exchange(pieces_, nullptr), sizeof(Pieces));
}

}  // namespace farseal::fabric
