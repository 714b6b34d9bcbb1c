// One session: a running program's memory on this node. It outlives a broken connection for a grace period.
#pragma once

#include <condition_variable>

#include "fabric/wire/conversation.h"
#include "memnode/ledger.h"
#include "memnode/pool_memory.h"
#include "memnode/responder.h"

namespace farseal::memnode {

// Any thread may call anything. Each control connection has a turn, and the latest turn is the one that
// counts.
class Tenancy {
 public:
  using Turn = u64;

  Tenancy(Ledger& ledger, PoolMemory& pool, Account& account, std::unique_ptr<Domain> domain,
          const wire::Hello& hello);

  Account& account() const { return account_; }
  wire::Fabric fabric() const { return fabric_; }

  // Closes every earlier connection, so nothing that was sent on one can land later. Nothing if it has ended.
  std::optional<Turn> take_over(int control_socket, const wire::Conversation& conversation);
  bool admit(const wire::Ticket& ticket, const Gate::Accept& accept);
  wire::Grant grant(Turn turn, const wire::Ask& ask);

  // For when the turn's connection is over. Waits that long for another to take over; if none does, ends the
  // session and returns true.
  bool lapse(Turn turn, u64 grace_ns);
  void cut_grace_short();
  // After the end: zeroes the memory and gives it back.
  void reclaim();

 private:
  void close_data_connections();

  Ledger& ledger_;
  PoolMemory& pool_;
  Account& account_;
  wire::Fabric fabric_;
  u32 channels_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::unique_ptr<Domain> domain_;  // null once it has ended
  std::array<std::unique_ptr<DataConnection>, wire::max_channels> connections_;
  std::vector<Range> ranges_;
  u64 held_bytes_ = 0;
  Turn turn_ = 0;
  int control_socket_ = -1;  // -1 after a lapse
  std::optional<wire::Conversation> conversation_;
  u32 last_serial_ = 0;
  bool hurried_ = false;
};

}  // namespace farseal::memnode
