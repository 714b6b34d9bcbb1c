// What the data plane (C, for eBPF) and the control plane share: the wire format and the maps' entries.
#pragma once

#include <linux/bpf.h>
#include <linux/types.h>

enum {
  wire_ctr = 1,  // this and the next are the wire formats
  wire_gcm = 2,
  maps_version = 2,  // of this file's other structures, which outlive the command that made them
  block_bytes = 16,
  cipher_rounds = 32,
  name_bytes = 64,
  largest_packet = 16000,  // with the added headers; tc cannot resize a larger one
};

struct CipherBlock {
  __be32 words[4];
};

// Random for each start of a key's sender.
struct Salt {
  __be32 words[3];
};

// A packet's key is the encryption of this block under its direction's key.
struct KeySeed {
  __be32 key_check;  // derived beside the direction's key, so that a wrong one is told from the right one
  struct Salt salt;
};

// On the link: IP header, UDP header, this, an AuthHeader in wire format 2, then everything that followed the
// IP header, encrypted.
struct EncHeader {
  __u8 version;
  __u8 protocol;  // what the IP header named before
  __be16 switch_id;
  struct KeySeed seed;
  __be32 counter[2];  // the packet's number, which is in each of its counter blocks
};

struct AuthHeader {
  // Why the packet is no replay: the receiver's ticket, which has `ticket_bit` set, or else a stamp, which is
  // the sender's time in ns. Zero marks a packet whose text is an Offer.
  __be32 proof[2];
  struct CipherBlock tag;
};

enum { ticket_bit = 63 };

// A gateway's answer to an authentic packet that lacks a valid ticket.
struct Offer {
  struct Salt answered_salt;
  __be32 answered_proof[2];
  __be32 ticket[2];
};

enum {
  udp_header_bytes = 8,
  ctr_added_bytes = udp_header_bytes + sizeof(struct EncHeader),
  gcm_added_bytes = ctr_added_bytes + sizeof(struct AuthHeader),
  associated_room = 112,  // for the headers that a tag covers, in whole blocks
};

// A 32-bit word of SM4 with each byte in a 16-bit lane of its own, the first in the lowest, times 8. XOR
// works as before, and each lane is a ready offset into a table, where eBPF would need a shift and a mask.
typedef __u64 WideWord;
enum { lane_shift = 3 };

// None depends on a key.
struct CipherTables {
  WideWord round[4][256];  // the S-box and the linear transform, for each byte of a word from the highest
  WideWord key_round[4][256];
  WideWord key_mask[4];
  WideWord key_constants[cipher_rounds];
  __u8 unreached[1 << 16];  // the verifier knows only that a lane has 16 bits
};

struct RoundKeys {
  WideWord words[cipher_rounds];
};

// Why traffic on a port is protected.
enum { udp_to_port = 1, udp_from_port = 2, tcp_on_port = 4 };

struct Settings {
  __u32 version;
  __u32 link;  // this and the next two are interface indexes
  __u32 loop_entry;
  __u32 loop_exit;
  __u32 mtu;
  __u32 port;
  __u32 blocks;
  __u32 rounds;
  __u32 protects_all;
  __u32 unused;
  __u64 boot_time_ns;  // the time of day less the time since boot, at the attach
  char name[name_bytes];
  __u8 ports[1 << 16];
};

struct Network {
  __u32 prefix_bits;  // counted from `ip_version`
  __u32 ip_version;
  __u8 address[16];
};

struct KeyId {
  __u32 peer;
  __u32 switch_id;
};

// Names a key together with its `switch_id` and its two sites, and does not reveal it.
struct SessionId {
  __u64 halves[2];
};

struct FormatKeys {
  struct KeySeed send_seed;
  struct RoundKeys send;     // of this start's key
  struct RoundKeys receive;  // of the direction's key, since only its packets tell the peer's salt
  __be32 receive_check;
  __u32 is_accepted;
};

struct Key {
  struct SessionId session;
  __u64 sends_gcm;
  struct FormatKeys ctr;
  struct FormatKeys gcm;
};

struct KeyUse {
  char peer[name_bytes];
  __u32 is_sending;
  __u8 sends_gcm;
  __u8 accepts_ctr;
  __u8 accepts_gcm;
  __u64 encrypted;
  __u64 decrypted;
};

struct Sending {
  struct Salt salt;
  __u64 packets_numbered;  // by all cores
  __u64 ticket;            // zero until the peer offers one
};

enum { row_packets = 64, window_slots = 256 };

struct WindowSlot {
  __u64 row;
  __u64 seen;  // a bit for each packet of that row
};

struct Receiving {
  struct Salt salt;      // of the peer's start that has the window
  __u64 ticket;          // which that start has used, or zero
  __u64 offered_ticket;  // which no delivered packet has had
  __u64 latest_stamp;    // no delivered packet has had a later one
  __u64 stamp_before_window;
  __u64 first_row;  // that of the start's packet 0. Rows count on through the peer's starts
  __u64 last_row;
  struct WindowSlot window[window_slots];
};

// What a key's traffic changes. Each attach hands it on to the next.
struct Session {
  struct Sending sending;
  struct bpf_spin_lock lock;  // for `receiving`
  struct Receiving receiving;
};

struct Counters {
  __u64 encrypted;
  __u64 encrypted_bytes;
  __u64 decrypted;
  __u64 decrypted_bytes;
  __u64 passed;
  __u64 offers_sent;
  __u64 offers_received;
  // The rest are drops.
  __u64 no_peer;
  __u64 unknown_key;
  __u64 wrong_key;
  __u64 wrong_mode;
  __u64 bad_tag;
  __u64 replayed;
  __u64 too_late;
  __u64 no_ticket;
  __u64 oversized;
  __u64 fragment;
  __u64 cleartext;
  __u64 bad_checksum;
  __u64 malformed;
  __u64 no_memory;
};

// The start of what the program `apply_cipher` is given, after an Ethernet header. The text follows.
struct CipherRequest {
  struct CipherBlock key;
  struct CipherBlock counter_block;  // the text's first. It comes back as GCM's tag
  __u32 associated_bytes;
  __u8 associated[associated_room];
};
