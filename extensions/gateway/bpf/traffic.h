// Parses a frame, and decides whether it is protected traffic.
#pragma once

#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>

#include "extensions/gateway/bpf/maps.h"

enum Verdict { verdict_open, verdict_protected, verdict_fragment, verdict_malformed };

struct Packet {
  struct Datagram datagram;  // its protocol is the one after any IPv6 extension headers
  __u32 ip_offset;
  __u32 ip_header_bytes;
  __u32 ip_bytes;
  __u32 transport_offset;
  __be16 source_port;  // for ICMP, the type and the code
  __be16 destination_port;
  __u8 first_protocol;  // the one that the IP header names
  bool is_fragment;
  bool is_later_fragment;
};

enum { most_vlan_tags = 2, most_extension_headers = 6, ip_version_bits = 32 };

static __always_inline bool is_ipv4(const struct Packet* packet) {
  return packet->datagram.source.ip_version == 4;
}

static __always_inline bool is_extension_header(__u32 protocol) {
  return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING || protocol == IPPROTO_FRAGMENT ||
         protocol == IPPROTO_DSTOPTS || protocol == IPPROTO_AH;
}

static __always_inline void set_host(struct Network* host, __u32 ip_version, const void* address, int bytes) {
  host->prefix_bits = ip_version_bits + 8 * bytes;
  host->ip_version = ip_version;
  __builtin_memcpy(host->address, address, bytes);
}

static __always_inline bool parse_ipv4(struct __sk_buff* frame, struct Packet* packet) {
  const __u16 more_fragments = 0x2000, fragment_offset = 0x1fff;
  struct iphdr ip;
  if (bpf_skb_load_bytes(frame, packet->ip_offset, &ip, sizeof ip) || ip.version != 4 || ip.ihl < 5)
    return false;
  set_host(&packet->datagram.source, 4, &ip.saddr, sizeof ip.saddr);
  set_host(&packet->datagram.destination, 4, &ip.daddr, sizeof ip.daddr);
  packet->datagram.id = ip.id;
  packet->first_protocol = ip.protocol;
  packet->ip_header_bytes = 4 * ip.ihl;
  packet->ip_bytes = bpf_ntohs(ip.tot_len);
  packet->is_fragment = bpf_ntohs(ip.frag_off) & (more_fragments | fragment_offset);
  packet->is_later_fragment = bpf_ntohs(ip.frag_off) & fragment_offset;
  return true;
}

static __always_inline bool parse_ipv6(struct __sk_buff* frame, struct Packet* packet) {
  struct ipv6hdr ip;
  if (bpf_skb_load_bytes(frame, packet->ip_offset, &ip, sizeof ip) || ip.version != 6) return false;
  set_host(&packet->datagram.source, 6, &ip.saddr, sizeof ip.saddr);
  set_host(&packet->datagram.destination, 6, &ip.daddr, sizeof ip.daddr);
  packet->first_protocol = ip.nexthdr;
  packet->ip_header_bytes = sizeof ip;
  packet->ip_bytes = sizeof ip + bpf_ntohs(ip.payload_len);
  return true;
}

// Skips one extension header, and returns whether there was one.
VERIFIED_ONCE int skip_extension_header(struct __sk_buff* frame, struct Packet* packet) {
  if (!packet || packet->is_later_fragment) return false;
  const __u32 kind = packet->datagram.protocol;
  if (!is_extension_header(kind) || (is_ipv4(packet) && kind != IPPROTO_AH)) return false;
  struct {
    __u8 next, length;
    __be16 fragment_position;
    __u32 fragment_id;
  } header;
  if (bpf_skb_load_bytes(frame, packet->transport_offset, &header, sizeof header)) return false;
  packet->datagram.protocol = header.next;
  if (kind == IPPROTO_FRAGMENT) {
    packet->datagram.id = header.fragment_id;
    packet->is_fragment = true;
    packet->is_later_fragment = bpf_ntohs(header.fragment_position) >> 3;
    packet->transport_offset += sizeof header;
  } else {
    packet->transport_offset += sizeof header + header.length * (kind == IPPROTO_AH ? 4 : 8);
  }
  return true;
}

// Fills a zeroed packet, and returns whether it could.
VERIFIED_ONCE int parse_ip(struct __sk_buff* frame, __u32 offset, int is_version_4, struct Packet* packet) {
  if (!packet) return false;
  packet->ip_offset = offset;
  if (!(is_version_4 ? parse_ipv4(frame, packet) : parse_ipv6(frame, packet))) return false;
  packet->datagram.protocol = packet->first_protocol;
  packet->transport_offset = offset + packet->ip_header_bytes;
  for (int skipped = 0; skip_extension_header(frame, packet); ++skipped) {
    if (skipped == most_extension_headers) return false;
  }
  if (packet->is_later_fragment) return true;
  const __u32 protocol = packet->datagram.protocol;
  __be16 ports[2];
  // A first fragment that ends before its ports cannot be classified, so it is refused.
  if (packet->is_fragment && (packet->transport_offset + sizeof ports > offset + packet->ip_bytes ||
                              (!is_version_4 && is_extension_header(protocol))))
    return false;
  if (bpf_skb_load_bytes(frame, packet->transport_offset, ports, sizeof ports))
    return protocol != IPPROTO_UDP && protocol != IPPROTO_TCP;
  packet->source_port = ports[0];
  packet->destination_port = ports[1];
  return true;
}

enum Parsed { parsed_ip, parsed_other, parsed_malformed };

static __always_inline bool is_vlan_tag(__be16 type) {
  return type == bpf_htons(ETH_P_8021Q) || type == bpf_htons(ETH_P_8021AD) ||
         type == bpf_htons(ETH_P_QINQ1) || type == bpf_htons(ETH_P_QINQ2) || type == bpf_htons(ETH_P_QINQ3);
}

static __always_inline enum Parsed parse_frame(struct __sk_buff* frame, struct Packet* packet) {
  for (__u32 offset = ETH_HLEN; offset <= ETH_HLEN + 4 * most_vlan_tags; offset += 4) {
    __be16 type;
    if (bpf_skb_load_bytes(frame, offset - sizeof type, &type, sizeof type)) break;
    if (type == bpf_htons(ETH_P_IP) || type == bpf_htons(ETH_P_IPV6))
      return parse_ip(frame, offset, type == bpf_htons(ETH_P_IP), packet) ? parsed_ip : parsed_malformed;
    if (!is_vlan_tag(type)) return parsed_other;
  }
  return parsed_malformed;
}

static __always_inline bool is_for_gateway(const struct Packet* packet) {
  return packet->datagram.protocol == IPPROTO_UDP && bpf_ntohs(packet->destination_port) == settings.port;
}

// Older verifiers forget a value's size at a byte swap, so the mask reminds them.
static __always_inline __u8 reasons_of(__be16 port) {
  return settings.ports[opaque(bpf_ntohs(port)) & 0xffff];
}

VERIFIED_ONCE int has_protected_port(const struct Packet* packet) {
  if (!packet) return true;
  const __u8 from = reasons_of(packet->source_port);
  const __u8 to = reasons_of(packet->destination_port);
  if (packet->datagram.protocol == IPPROTO_UDP) return (from & udp_from_port) | (to & udp_to_port);
  return packet->datagram.protocol == IPPROTO_TCP ? (from | to) & tcp_on_port : 0;
}

static __always_inline int icmp_type(const struct Packet* packet) {
  const bool is_icmp = packet->datagram.protocol == (is_ipv4(packet) ? IPPROTO_ICMP : IPPROTO_ICMPV6);
  return is_icmp ? bpf_ntohs(packet->source_port) >> 8 : -1;
}

// An ICMP error carries hundreds of bytes of the packet that caused it, as the far site saw them.
VERIFIED_ONCE int quotes_protected_packet(struct __sk_buff* frame, const struct Packet* packet) {
  if (!packet) return true;
  const int type = icmp_type(packet);
  // An IPv6 redirect may have its quote in any of its options.
  if (!is_ipv4(packet) && type == 137) return true;
  const bool is_error =
      is_ipv4(packet) ? (type >= 3 && type <= 5) || type == 11 || type == 12 : type >= 1 && type <= 4;
  if (!is_error) return false;
  struct Packet quoted = {};
  if (!parse_ip(frame, packet->transport_offset + 8, is_ipv4(packet), &quoted)) return false;
  return !is_for_gateway(&quoted) && has_protected_port(&quoted);
}

static __always_inline bool is_neighbour_discovery(const struct Packet* packet) {
  return !is_ipv4(packet) && icmp_type(packet) >= 133 && icmp_type(packet) <= 136;
}

// Only a datagram's first fragment has ports, so later fragments pass only if an unprotected first fragment
// passed within the last second.
VERIFIED_ONCE int judge_fragment(const struct Packet* packet, int is_protected) {
  if (!packet) return verdict_fragment;
  const __u64 now = bpf_ktime_get_ns(), until = now + 1000000000;
  struct Datagram datagram = packet->datagram;
  datagram.protocol = packet->first_protocol;  // later fragments do not show the transport protocol
  if (is_protected || is_for_gateway(packet)) {
    bpf_map_delete_elem(&open_datagrams, &datagram);
    return verdict_fragment;
  }
  if (!packet->is_later_fragment) {
    bpf_map_update_elem(&open_datagrams, &datagram, &until, BPF_ANY);
    return verdict_open;
  }
  const __u64* open_until = bpf_map_lookup_elem(&open_datagrams, &datagram);
  return open_until && now < *open_until ? verdict_open : verdict_fragment;
}

static __always_inline int judge_unparsed(enum Parsed parsed) {
  return parsed == parsed_other ? verdict_open : verdict_malformed;
}

// Returns a Verdict. `peer` is the peer whose networks hold the packet's remote address, or null.
VERIFIED_ONCE int judge(struct __sk_buff* frame, const struct Packet* packet, const struct KeyId* peer) {
  if (!packet) return verdict_malformed;
  const bool is_protected = (settings.protects_all && peer && !is_neighbour_discovery(packet)) ||
                            has_protected_port(packet) || quotes_protected_packet(frame, packet);
  if (packet->is_fragment) return judge_fragment(packet, is_protected);
  return is_protected ? verdict_protected : verdict_open;
}
