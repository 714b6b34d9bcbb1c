// One session: a running program's memory on this node. It outlives a broken connection for a grace period.
#pragma once

#include <condition_variable>

#include "fabric/wire/conversation.h"
#include "memnode/chunks/holdings.h"

namespace farseal::memnode {

// Any thread may call anything. Each control connection has a turn, and the latest turn is the one that
// counts.
class Tenancy {
 public:
  using Turn = u64;

  // Whose session it is.
  struct Owner {
    Account& account;
    std::shared_ptr<const Secret> secret;  // that opened the session
    std::string peer;                      // as the log names it
  };

  // What a drain can tell its operator of the session.
  struct Progress {
    wire::Ping report{};
    u64 heard_ns = 0;  // when that came, or when the connection was made
    bool is_connected = false;
  };

  Tenancy(Store& store, Owner owner, u64 session, std::unique_ptr<Domain> domain, const wire::Hello& hello);

  const Owner& owner() const { return owner_; }
  wire::Fabric fabric() const { return fabric_; }

  // Closes every earlier connection, so nothing that was sent on one can land later. False if the session has
  // ended. Throws if a later turn has taken over, since the tenant has then given this connection up.
  bool take_over(Turn turn, int control_socket, const wire::Conversation& conversation);
  bool admit(const wire::Ticket& ticket, const Gate::Accept& accept);
  wire::Grant grant(Turn turn, const wire::Ask& ask);
  // False if it cannot have chunks, or has them on other terms. The first time, it closes the data
  // connections.
  bool open_chunks(Turn turn, const wire::Open& terms);
  // Gives what `deal` makes of its holdings. Throws if it has none, or the turn is over.
  template <typename Deal>
  auto with_holdings(Turn turn, Deal deal) {
    const std::lock_guard lock(mutex_);
    return deal(holdings_in(turn));
  }
  wire::Chunk claim(Turn turn, Tenancy& giver, const wire::Claim& claim);

  // For when the turn's connection is over. Waits that long for another to take over; if none does, ends the
  // session and returns true.
  bool lapse(Turn turn, u64 grace_ns);
  void cut_grace_short();
  // Closes its connections, now and whenever one takes over, and leaves it no grace.
  void revoke();
  bool is_revoked() const { return is_revoked_; }
  // After the end: zeroes the memory and gives it back.
  void reclaim();

  void hear(const wire::Ping& report);
  Progress progress();

 private:
  void close_data_connections();
  Holdings& holdings_in(Turn turn);
  void set_leaving(bool leaving);

  Store& store_;
  const Owner owner_;
  u64 session_;
  wire::Fabric fabric_;
  u32 channels_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::unique_ptr<Holdings> holdings_;
  std::unique_ptr<Domain> domain_;
  std::array<std::unique_ptr<DataConnection>, wire::channels_with_management> connections_;
  std::vector<Range> ranges_;
  u64 granted_bytes_ = 0;
  u64 leaving_bytes_ = 0;
  bool has_ended_ = false;
  Turn turn_ = 0;
  int control_socket_ = -1;  // -1 after a lapse
  std::optional<wire::Conversation> conversation_;
  u32 last_serial_ = 0;
  bool hurried_ = false;
  std::atomic<bool> is_revoked_{false};
  wire::Ping report_{};
  u64 heard_ns_ = 0;
};

}  // namespace farseal::memnode
