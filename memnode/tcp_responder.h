// The software RNIC's responder: the node's end of tcp:// data connections. Each has a thread of the engine,
// so a slow or hostile one delays no other.
#pragma once

#include <atomic>

#include "memnode/chunks/queue_pair_group.h"

namespace farseal::memnode {

// A grant's key is its number in the session and its addresses start at 0, so no tenant can even name
// another's. Any other key is a window's.
class TcpDomain final : public Domain {
 public:
  TcpDomain(Account& account, std::string peer, u32 transfer_bytes, std::atomic<u64>& bad_messages);

  fabric::Remote expose(std::span<u8> memory) override;
  bool has_chains() const override { return true; }
  Binder& open_chunks(Tenure* tenure) override;
  std::unique_ptr<DataConnection> serve(posix::Descriptor socket, u32 channel, const wire::Block& answer);

 private:
  class Connection;

  // Null unless all of it is in one grant or window.
  u8* locate(u32 channel, const wire::Request& request) const;
  std::span<u8>* grants() const { return reinterpret_cast<std::span<u8>*>(table_.data()); }

  Account& account_;
  std::string peer_;  // as the log names it
  u32 transfer_bytes_;
  std::atomic<u64>& bad_messages_;
  posix::Mapping table_;
  std::atomic<u32> grant_count_{0};
  std::array<rnic::QueuePair, wire::max_channels> queue_pairs_;
  std::optional<QueuePairGroup> group_;
};

}  // namespace farseal::memnode
