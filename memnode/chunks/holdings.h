// One session's chunks, as the node's CPU deals with them: requests on the control connection, hand-overs,
// and the end of the session.
#pragma once

#include <unordered_map>

#include "memnode/chunks/store.h"
#include "memnode/responder.h"

namespace farseal::memnode {

// What the chains and the CPU both need to know of a session.
struct Tenure {
  Store& store;
  Account& account;
  u64 session;
  std::string peer;  // as the log names it
  wire::Open terms;
  std::shared_ptr<Shelf> shelf;
  std::atomic<u64> held_bytes{0};

  // The answer to a request that ran into `cause`, which may be one that passes. Logs the refusal.
  wire::Chunk refusal(wire::Shortage cause) const;
};

// Its session's lock guards it, and both sessions' a claim.
class Holdings {
 public:
  // Null if the fabric cannot give windows.
  static std::unique_ptr<Holdings> open(Store& store, Account& account, u64 session, const std::string& peer,
                                        Domain& domain, const wire::Open& terms);

  const Tenure& tenure() const { return tenure_; }

  wire::Chunk allocate();
  wire::Chunk free(wire::Handle handle);
  wire::Chunk bind(const wire::Bind& request);
  wire::Chunk offer(const wire::Offer& offer);
  wire::Chunk claim(Holdings& owner, const wire::Claim& claim);
  wire::Listing survey(u64 from) const { return tenure_.shelf->list(tenure_.session, from); }
  // Once the session has no connections: finds its chunks by their owner field, and frees them.
  void free_all();

 private:
  // Memory that has been offered. Its last holder's going zeroes it.
  struct Loan;

  // A chunk that the chains do not deal with.
  struct Hold {
    bool writable = true;
    std::shared_ptr<Loan> loan{};
    wire::Offer offer{};
  };

  Holdings(Store& store, Account& account, u64 session, const std::string& peer, const wire::Open& terms,
           std::shared_ptr<Shelf> shelf);

  Hold* find(wire::Handle handle);
  Lease lease_of(wire::Handle handle, bool writable) const;
  bool charge();
  void refund();
  wire::Chunk begin_hold(wire::Handle handle, Hold hold);

  Tenure tenure_;
  Binder* binder_ = nullptr;
  std::unordered_map<wire::Handle, Hold> holds_;
};

}  // namespace farseal::memnode
