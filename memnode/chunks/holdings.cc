#include "memnode/chunks/holdings.h"

#include "memnode/node_log.h"
#include "memnode/refusals.h"
#include "memnode/zeros.h"

namespace farseal::memnode {

using wire::Chunk;
using wire::Handle;
using wire::Shortage;

Chunk Tenure::refusal(Shortage cause) const {
  const Ledger& ledger = store.ledger;
  Chunk chunk{};
  chunk.shortage = cause;
  if (cause == Shortage::space && store.pool.bytes().size() - ledger.free_bytes() > held_bytes)
    chunk.shortage = Shortage::contended;
  if (cause != Shortage::registration &&
      ledger.has_memory_leaving(cause == Shortage::quota ? &account : nullptr))
    chunk.shortage = Shortage::later;
  note_shortage(account, peer, chunk.shortage);
  return chunk;
}

struct Holdings::Loan {
  Loan(Store& lender, Range lent) : store(lender), range(lent) {}
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    store.pool.zero(store.pool.bytes().subspan(range.offset, range.bytes));
    store.ledger.deposit(range);
  }

  Store& store;
  Range range;
};

Holdings::Holdings(Store& store, Account& account, u64 session, const std::string& peer,
                   const wire::Open& terms, std::shared_ptr<Shelf> shelf)
    : tenure_{store, account, session, peer, terms, std::move(shelf)} {}

std::unique_ptr<Holdings> Holdings::open(Store& store, Account& account, u64 session, const std::string& peer,
                                         Domain& domain, const wire::Open& terms) {
  const u32 windows = domain.has_chains() ? static_cast<u32>(terms.channels) + 1 : 0;
  try {
    std::unique_ptr<Holdings> holdings(
        new Holdings(store, account, session, peer, terms, store.shelf({terms.chunk_bytes, windows})));
    holdings->binder_ = &domain.open_chunks(&holdings->tenure_);
    return holdings;
  } catch (const std::runtime_error& error) {
    log(peer, " gets no chunks: ", error.what());
    return nullptr;
  }
}

Holdings::Hold* Holdings::find(Handle handle) {
  const auto found = holds_.find(handle);
  if (found != holds_.end()) return &found->second;
  return binder_->take_from_chains(handle) ? &holds_[handle] : nullptr;
}

Lease Holdings::lease_of(Handle handle, bool writable) const {
  return {handle, tenure_.shelf->address_of(handle), tenure_.terms.chunk_bytes, writable};
}

bool Holdings::charge() {
  const std::lock_guard turn(tenure_.account.charging);
  if (tenure_.account.charge(tenure_.terms.chunk_bytes, 1) == 0) return false;
  tenure_.held_bytes += tenure_.terms.chunk_bytes;
  return true;
}

void Holdings::refund() {
  tenure_.account.held_bytes -= tenure_.terms.chunk_bytes;
  tenure_.held_bytes -= tenure_.terms.chunk_bytes;
}

Chunk Holdings::begin_hold(Handle handle, Hold hold) {
  const Lease lease = lease_of(handle, hold.writable);
  holds_[handle] = std::move(hold);
  return {lease.address, handle, binder_->admit(lease), Shortage::none, lease.writable ? 0U : 1U};
}

Chunk Holdings::allocate() {
  if (!charge()) return tenure_.refusal(Shortage::quota);
  Shortage shortage = Shortage::none;
  for (; shortage == Shortage::none; shortage = tenure_.store.restock(*tenure_.shelf)) {
    if (const Handle handle = tenure_.shelf->take(tenure_.session)) return begin_hold(handle, {});
  }
  refund();
  return tenure_.refusal(shortage);
}

Chunk Holdings::free(Handle handle) {
  const Hold* hold = find(handle);
  if (hold == nullptr) return {};
  binder_->revoke(handle);
  if (hold->loan) {
    tenure_.shelf->give_back_blank(handle);
  } else {
    write_zeros(
        tenure_.store.pool.bytes().subspan(tenure_.shelf->address_of(handle), tenure_.terms.chunk_bytes));
    tenure_.shelf->give_back(handle);
  }
  holds_.erase(handle);
  refund();
  return {0, handle, 0, Shortage::none, 0};
}

Chunk Holdings::bind(const wire::Bind& request) {
  const auto found = holds_.find(request.handle);
  if (found == holds_.end() || request.channel >= tenure_.terms.channels) return {};
  const Lease lease = lease_of(request.handle, found->second.writable);
  try {
    return {lease.address, lease.handle, binder_->key_for(lease, request.channel), Shortage::none,
            lease.writable ? 0U : 1U};
  } catch (const std::runtime_error& error) {
    log_refusal(Peer::tenant, Text(error.what()));
    return tenure_.refusal(Shortage::registration);
  }
}

Chunk Holdings::offer(const wire::Offer& offer) {
  Hold* hold = find(offer.handle);
  // A reader could copy the bytes, so it may as well pass its right on.
  if (hold == nullptr || (!hold->writable && offer.gift == wire::Gift::whole)) return {};
  const Lease lease = lease_of(offer.handle, true);
  if (!hold->loan) hold->loan = std::make_shared<Loan>(tenure_.store, Range{lease.address, lease.bytes});
  hold->offer = offer;
  return {lease.address, lease.handle, 0, Shortage::none, 0};
}

Chunk Holdings::claim(Holdings& owner, const wire::Claim& claim) {
  const auto found = owner.holds_.find(claim.handle);
  if (found == owner.holds_.end() || owner.tenure_.terms.chunk_bytes != tenure_.terms.chunk_bytes) return {};
  const wire::Offer& offer = found->second.offer;
  if (offer.gift == wire::Gift::nothing || !secure::same_tag(offer.secret, claim.secret) ||
      tenure_.account.name != offer.tenant.data()) {
    return {};
  }

  const bool whole = offer.gift == wire::Gift::whole;
  // Its readers would see what the claimant writes.
  if (whole && found->second.loan.use_count() > 1) return {};
  std::shared_ptr<Loan> loan = found->second.loan;
  const Handle handle = tenure_.shelf->take_blank(tenure_.session, loan->range.offset);
  if (handle == 0) return tenure_.refusal(Shortage::registration);
  // Within one tenant a move needs no room in the quota.
  const bool only_moves = whole && &owner.tenure_.account == &tenure_.account;
  if (!only_moves && !charge()) {
    tenure_.shelf->give_back_blank(handle);
    return tenure_.refusal(Shortage::quota);
  }
  if (only_moves) {
    tenure_.account.held_bytes += tenure_.terms.chunk_bytes;
    tenure_.held_bytes += tenure_.terms.chunk_bytes;
  }
  if (whole) owner.free(claim.handle);
  return begin_hold(handle, {whole, std::move(loan)});
}

void Holdings::free_all() {
  for (u64 from = 0; tenure_.held_bytes != 0;) {
    const wire::Listing listing = survey(from);
    for (const Handle handle : listing.handles) {
      if (handle != 0) free(handle);
    }
    from = listing.next;
    if (from == 0) return;
  }
}

}  // namespace farseal::memnode
