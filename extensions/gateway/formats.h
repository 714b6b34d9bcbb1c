// What the data plane (C, for eBPF) and the control plane share: the wire format and the maps' entries.
#pragma once

#include <linux/bpf.h>
#include <linux/types.h>

enum {
  wire_ctr = 1,  // this and the next are the wire formats
  wire_gcm = 2,
  // The version of the maps' layouts below. Maps outlive the command that made them.
  maps_version = 2,
  block_bytes = 16,
  cipher_rounds = 32,
  name_bytes = 64,
  largest_packet = 16000,  // with the added headers; tc cannot resize a larger one
};

struct CipherBlock {
  __be32 words[4];
};

// Chosen at random each time a sender starts to use a key. That run of the sender is called a "start".
struct Salt {
  __be32 words[3];
};

// A packet's key is the encryption of this block under its direction's key.
struct KeySeed {
  __be32 key_check;  // derived with the direction's key; tells a wrong key from a forgery
  struct Salt salt;
};

// A packet on the link is: IP header, UDP header, EncHeader, an AuthHeader in wire format 2, and then
// everything that followed the original IP header, encrypted.
struct EncHeader {
  __u8 version;
  __u8 protocol;  // the original IP header's protocol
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

// A 32-bit word of SM4 with each byte, times 8, in a 16-bit lane of its own; the first byte is in the lowest
// lane. XOR works as usual, and each lane is a ready table offset, which saves eBPF a shift and a mask.
typedef __u64 WideWord;
enum { lane_shift = 3 };

// These tables do not depend on any key.
struct CipherTables {
  WideWord round[4][256];  // the S-box and the linear transform, for each byte of a word from the highest
  WideWord key_round[4][256];
  WideWord key_mask[4];
  WideWord key_constants[cipher_rounds];
  // Padding that is never read. The verifier knows only that a lane, used as an offset, has 16 bits.
  __u8 unreached[1 << 16];
};

struct RoundKeys {
  WideWord words[cipher_rounds];
};

// The bits of Settings::ports, which say what traffic on a port is protected.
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
  __u64 boot_time_ns;  // wall-clock time minus the time since boot, measured at the attach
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
  struct RoundKeys send;  // round keys of the key derived for this start
  // Round keys of the direction's key. The peer's own key is derived for each packet, from its salt.
  struct RoundKeys receive;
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
  __u64 packets_numbered;  // the next packet number, shared by all cores
  __u64 ticket;            // zero until the peer offers one
};

enum { row_packets = 64, window_slots = 256 };

struct WindowSlot {
  __u64 row;
  __u64 seen;  // a bit for each packet of that row
};

struct Receiving {
  struct Salt salt;      // identifies the peer's start that the window belongs to
  __u64 ticket;          // the ticket that this start has used, or zero
  __u64 offered_ticket;  // the next ticket, which no delivered packet has carried
  __u64 latest_stamp;    // no delivered packet has carried a later stamp
  __u64 stamp_before_window;
  // The row of this start's packet 0. Row numbers keep rising across the peer's starts.
  __u64 first_row;
  __u64 last_row;
  struct WindowSlot window[window_slots];
};

// The state that a key's traffic changes. It is kept from one attach to the next.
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
  struct CipherBlock counter_block;  // of the text's first block; replaced by GCM's tag on return
  __u32 associated_bytes;
  __u8 associated[associated_room];
};
