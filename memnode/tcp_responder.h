// The node's end of tcp:// data connections. Each has a thread, so a slow or hostile one delays no other.
#pragma once

#include <atomic>

#include "memnode/ledger.h"
#include "memnode/responder.h"
#include "posix/mapping.h"

namespace farseal::memnode {

// A grant's key is its number in the session and its addresses start at 0, so no tenant can even name
// another's memory.
class TcpDomain final : public Domain {
 public:
  TcpDomain(Account& account, u32 transfer_bytes, std::atomic<u64>& bad_messages);

  fabric::Remote expose(std::span<u8> memory) override;
  std::unique_ptr<DataConnection> serve(posix::Descriptor socket, const wire::Block& answer);

 private:
  class Connection;

  // Null unless all of it is in one grant.
  u8* locate(const wire::Request& request) const;
  std::span<u8>* grants() const { return reinterpret_cast<std::span<u8>*>(table_.data()); }

  Account& account_;
  u32 transfer_bytes_;
  std::atomic<u64>& bad_messages_;
  posix::Mapping table_;
  std::atomic<u32> grant_count_{0};
};

}  // namespace farseal::memnode
