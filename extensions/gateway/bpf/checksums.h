// Internet checksums over a workspace. Sums are of words as they lie in memory, so none needs swapping.
#pragma once

#include "extensions/gateway/bpf/maps.h"
#include "extensions/gateway/bpf/traffic.h"

enum { stripe_words = 32, stripe_bytes = 4 * stripe_words };

static __always_inline __u16 fold(__u64 sum) {
  sum = (sum & 0xffffffff) + (sum >> 32);
  for (int i = 0; i < 3; ++i) sum = (sum & 0xffff) + (sum >> 16);
  return sum;
}

static __always_inline __u64 sum_words(const void* start, int count) {
  __u64 sum = 0;
#pragma unroll
  for (int i = 0; i < count; ++i) sum += ((const volatile __u32*)start)[i];
  return sum;
}

VERIFIED_ONCE int sum_text(struct Workspace* work, __u64 length) {
  if (!work || length >= text_room) return 0;
  volatile __u64* padding = (volatile __u64*)(work->text + length);
#pragma unroll
  for (int i = 0; i < stripe_bytes / 8; ++i) padding[i] = 0;
  __u64 sum = 0;
#pragma nounroll
  for (__u64 offset = 0; offset < text_room && offset < opaque(length);
       offset = opaque(offset + stripe_bytes))
    sum += sum_words(work->text + offset, stripe_words);
  return fold(sum);
}

// Returns zero if the header's checksum is right. The workspace must have zeros after the header.
static __always_inline __u16 ipv4_checksum(const struct Workspace* work) {
  return ~fold(sum_words(work->ip_header, largest_ip_header / 4));
}

struct AddedHeaders {
  __be16 source_port;
  __be16 destination_port;
  __be16 length;
  __u16 checksum;
  struct EncHeader enc;
  struct AuthHeader auth;  // zeros in wire format 1, which does not send it
};

_Static_assert(ctr_added_bytes == 36, "wire format 1");
_Static_assert(sizeof(struct AddedHeaders) == gcm_added_bytes && gcm_added_bytes == 60, "wire format 2");

// Returns zero if the datagram's checksum is right.
static __always_inline __u16 udp_checksum(struct Workspace* work, const struct Packet* packet,
                                          const struct AddedHeaders* added, __u64 text_bytes) {
  const __u64 pseudo_header = sum_words(packet->datagram.source.address, 4) +
                              sum_words(packet->datagram.destination.address, 4) + bpf_htons(IPPROTO_UDP) +
                              added->length;
  return ~fold(pseudo_header + sum_words(added, sizeof *added / 4) + (__u32)sum_text(work, text_bytes));
}
