// Decides whether an authentic packet has been delivered before. "Replays" in docs/gateway.md has the design.
//
// A window remembers the packets of one start of the peer, which its salt names. A packet can open a new
// window only with a proof that no earlier window, in this boot or another, can have accepted: the ticket on
// offer, or a stamp that is later than every one so far.
#pragma once

#include "extensions/gateway/bpf/maps.h"

enum Freshness { fresh, already_seen, behind_window, unproven };

static const __u64 stamp_lead_ns = 5000000000;  // how far a peer's clock may be ahead
// How old a stamp may be. Without this limit, a gateway that starts with its clock far behind would accept
// old stamps once the clock is right.
static const __u64 stamp_lag_ns = 60000000000;

static __always_inline bool is_ticket(__u64 proof) { return proof >> ticket_bit; }

static __always_inline __u64 stamp_now(void) { return settings.boot_time_ns + bpf_ktime_get_boot_ns(); }

static __always_inline __u64 read_halves(const __be32 halves[2]) {
  return (__u64)bpf_ntohl(halves[0]) << 32 | bpf_ntohl(halves[1]);
}

static __always_inline void write_halves(__be32 halves[2], __u64 value) {
  halves[0] = bpf_htonl(value >> 32);
  halves[1] = bpf_htonl((__u32)value);
}

static __always_inline bool is_same_salt(const struct Salt* left, const struct Salt* right) {
  __u32 difference = 0;
  for (int i = 0; i < 3; ++i) difference |= left->words[i] ^ right->words[i];
  return opaque(difference) == 0;
}

static __always_inline struct Session* find_session(const struct SessionId* id) {
  const struct SessionId copy = *id;  // Linux 6.1 takes no map key from a function's pointer argument
  return bpf_map_lookup_elem(&sessions, &copy);
}

// A slot is reused only by a later row, so the window never needs clearing.
static __always_inline enum Freshness mark_seen(struct Receiving* from, __u64 number) {
  const __u64 row = from->first_row + number / row_packets, bit = 1ULL << number % row_packets;
  struct WindowSlot* slot = &from->window[row % window_slots];
  if (row < slot->row) return behind_window;
  if (row > slot->row) *slot = (struct WindowSlot){row, 0};
  if (slot->seen & bit) return already_seen;
  slot->seen |= bit;
  if (row > from->last_row) from->last_row = row;
  return fresh;
}

// The session's lock must be held.
static __always_inline enum Freshness admit_locked(struct Receiving* from, const struct Salt* salt,
                                                   __u64 number, __u64 proof) {
  const bool is_current = is_same_salt(salt, &from->salt);
  if (is_ticket(proof) ? proof != from->offered_ticket && !(is_current && proof == from->ticket)
                       : proof <= (is_current ? from->stamp_before_window : from->latest_stamp))
    return unproven;
  if (!is_current) {
    from->salt = *salt;
    from->ticket = 0;
    from->stamp_before_window = from->latest_stamp;
    from->first_row = ++from->last_row;
  }
  if (proof == from->offered_ticket) from->ticket = from->offered_ticket++;
  if (!is_ticket(proof) && proof > from->latest_stamp) from->latest_stamp = proof;
  return mark_seen(from, number);
}

// Returns a Freshness, and remembers a fresh packet.
VERIFIED_ONCE int admit(const struct SessionId* id, const struct EncHeader* enc, __u64 proof) {
  if (!id || !enc) return unproven;
  struct Session* session = find_session(id);
  if (!session) return unproven;
  if (!is_ticket(proof) && stamp_now() + stamp_lead_ns - proof > stamp_lead_ns + stamp_lag_ns)
    return unproven;
  bpf_spin_lock(&session->lock);
  const enum Freshness freshness =
      admit_locked(&session->receiving, &enc->seed.salt, read_halves(enc->counter), proof);
  bpf_spin_unlock(&session->lock);
  return freshness;
}

// An offer is taken only if it answers the salt and proof that we send now, so a replayed offer does nothing.
VERIFIED_ONCE int take_offer(const struct SessionId* id, const struct Offer* offer) {
  if (!id || !offer) return 0;
  struct Session* session = find_session(id);
  if (!session || !is_same_salt(&offer->answered_salt, &session->sending.salt)) return 0;
  const __u64 answered = read_halves(offer->answered_proof);
  __sync_val_compare_and_swap(&session->sending.ticket, is_ticket(answered) ? answered : 0,
                              read_halves(offer->ticket));
  return 0;
}
