// What the data plane (C, for eBPF) and the control plane share: the wire format and the maps' entries.
#pragma once

#include <linux/types.h>

enum {
  wire_version = 1,
  maps_version = 1,  // of this file's other structures, which outlive the command that made them
  block_bytes = 16,
  cipher_rounds = 32,
  name_bytes = 64,
  largest_packet = 16000,  // with the added headers; tc cannot resize a larger one
};

struct CipherBlock {
  __be32 words[4];
};

// A packet's key is the encryption of this block under its direction's key.
struct KeySeed {
  __be32 key_check;  // derived beside the direction's key, so that a wrong one is told from the right one
  __be32 salt[3];    // random for each start
};

// On the link: IP header, UDP header, this, then everything that followed the IP header, encrypted.
struct EncHeader {
  __u8 version;
  __u8 protocol;  // what the IP header named before
  __be16 switch_id;
  struct KeySeed seed;
  __be32 counter[2];  // the first half of each of the packet's counter blocks
};

enum { udp_header_bytes = 8, added_bytes = udp_header_bytes + sizeof(struct EncHeader) };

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

struct KeyPair {
  struct KeySeed send_seed;
  struct RoundKeys send;     // of this start's key
  struct RoundKeys receive;  // of the direction's key, since only its packets tell the peer's salt
  __be32 receive_check;
};

struct KeyUse {
  char peer[name_bytes];
  __u64 is_sending;
  __u64 encrypted;
  __u64 decrypted;
};

struct Counters {
  __u64 encrypted;
  __u64 encrypted_bytes;
  __u64 decrypted;
  __u64 decrypted_bytes;
  __u64 passed;
  // The rest are drops.
  __u64 no_peer;
  __u64 unknown_key;
  __u64 wrong_key;
  __u64 oversized;
  __u64 fragment;
  __u64 cleartext;
  __u64 bad_checksum;
  __u64 malformed;
  __u64 no_memory;
};

// The start of what the program `apply_keystream` is given, after an Ethernet header. The text follows.
struct KeystreamRequest {
  struct CipherBlock key;
  struct CipherBlock counter_block;
};
