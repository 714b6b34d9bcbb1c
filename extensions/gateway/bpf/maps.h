// The data plane's tables. Every attach makes new ones, except for the counters and the sessions.
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "extensions/gateway/formats.h"

// The verifier checks such a function once, on its own, so it must test its pointers and bound its offsets.
#define VERIFIED_ONCE __attribute__((noinline))

const volatile struct CipherTables tables SEC(".rodata.tables") = {};
const volatile struct Settings settings SEC(".rodata.settings") = {};

enum { text_room = 1 << 14, text_slack = 256, largest_ip_header = 60 };

struct HashBlock {
  __u64 halves[2];  // in network byte order
};

// GHASH's key times a byte.
struct Multiple {
  __u64 zeros_before;
  __u64 halves[2];
  __u64 zeros_after;
};

// A core's working copy of the packet that it is processing.
struct Workspace {
  struct RoundKeys round_keys;
  WideWord nonce[3];  // with first_block, the first counter block
  __u64 first_block;
  WideWord words[4 + cipher_rounds][BLOCKS];  // the counter blocks, then what each round makes
  struct HashBlock hash;
  struct Multiple multiples[256];
  __u8 associated[associated_room];
  __u8 ip_header[largest_ip_header + 4];
  __u8 text[text_room + text_slack] __attribute__((aligned(8)));
};

struct Datagram {
  struct Network source;
  struct Network destination;
  __u32 id;
  __u32 protocol;
};

struct {
  __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, struct Workspace);
} workspaces SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __type(key, struct KeyId);
  __type(value, struct Key);
} keys SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __type(key, struct SessionId);
  __type(value, struct Session);
} sessions SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __type(key, struct KeyId);
  __type(value, struct KeyUse);
} key_uses SEC(".maps");

// Maps an address to its peer, and to the key with which to send to that peer.
struct {
  __uint(type, BPF_MAP_TYPE_LPM_TRIE);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __type(key, struct Network);
  __type(value, struct KeyId);
} networks SEC(".maps");

// For each unprotected, fragmented datagram, the monotonic time until which its later fragments may pass.
struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, 4096);
  __type(key, struct Datagram);
  __type(value, __u64);
} open_datagrams SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, struct Counters);
} counters SEC(".maps");

static __always_inline void* only_entry(void* map) {
  const __u32 first = 0;
  return bpf_map_lookup_elem(map, &first);
}

// Stops clang from moving a bounds check to where the verifier cannot connect it with the use.
static __always_inline __u64 opaque(__u64 value) {
  __asm__ volatile("" : "+r"(value));
  return value;
}
