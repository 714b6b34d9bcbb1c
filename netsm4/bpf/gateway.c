// The gateway's tc programs.
//
//   site -> [link egress: divert] -> loop -> [loop exit: encrypt] -> link
//   site <- [link ingress: decrypt] <- link
//
// The loop is a veth pair with no offloads. It makes the kernel cut large TCP sends into real packets and
// finish their checksums, which no NIC could do once they were encrypted.
#include <linux/pkt_cls.h>

#include "netsm4/bpf/checksums.h"
#include "netsm4/bpf/maps.h"
#include "netsm4/bpf/sm4.h"
#include "netsm4/bpf/traffic.h"

enum { pass_on = TC_ACT_UNSPEC };  // to any other filter

static __always_inline int counted(__u64* counter, int action) {
  ++*counter;
  return action;
}

static __always_inline int drop(__u64* reason) { return counted(reason, TC_ACT_SHOT); }

// For a packet that is not protected, or cannot be.
static __always_inline int pass_or_drop(struct Counters* count, int verdict) {
  if (verdict == verdict_open) return counted(&count->passed, pass_on);
  return drop(verdict == verdict_fragment ? &count->fragment : &count->malformed);
}

// Copies the IP header, and the text that starts `gap` bytes after it. Returns the text's length, or 0.
VERIFIED_ONCE int load_packet(struct __sk_buff* frame, const struct Packet* packet, struct Workspace* work,
                              __u32 gap) {
  if (!packet || !work) return 0;
  const __u64 header_bytes = opaque(packet->ip_header_bytes);
  const __u64 text_bytes = opaque(packet->ip_bytes - header_bytes - gap);
  if (opaque(header_bytes - 1) >= largest_ip_header || opaque(text_bytes - 1) >= text_room) return 0;
  __builtin_memset(work->ip_header, 0, sizeof work->ip_header);
  // The masks change nothing, and show the verifier that neither size is zero or too large.
  if (bpf_skb_load_bytes(frame, packet->ip_offset, work->ip_header, (opaque(header_bytes - 1) & 63) + 1) ||
      bpf_skb_load_bytes(frame, packet->ip_offset + header_bytes + gap, work->text,
                         (opaque(text_bytes - 1) & (text_room - 1)) + 1))
    return 0;
  return is_ipv4(packet) && ipv4_checksum(work) ? 0 : (int)text_bytes;
}

// The reverse, for a packet that now has `ip_bytes` and `first_protocol`. Returns whether it could.
VERIFIED_ONCE int store_packet(struct __sk_buff* frame, const struct Packet* packet, struct Workspace* work,
                               __u32 gap) {
  if (!packet || !work) return false;
  if (is_ipv4(packet)) {
    struct iphdr* ip = (struct iphdr*)work->ip_header;
    ip->protocol = packet->first_protocol;
    ip->tot_len = bpf_htons(packet->ip_bytes);
    ip->check = 0;
    ip->check = ipv4_checksum(work);
  } else {
    struct ipv6hdr* ip = (struct ipv6hdr*)work->ip_header;
    ip->nexthdr = packet->first_protocol;
    ip->payload_len = bpf_htons(packet->ip_bytes - sizeof *ip);
  }
  const __u64 header_bytes = packet->ip_header_bytes, text_bytes = packet->ip_bytes - header_bytes - gap;
  return !bpf_skb_change_tail(frame, packet->ip_offset + packet->ip_bytes, 0) &&
         !bpf_skb_store_bytes(frame, packet->ip_offset, work->ip_header, (opaque(header_bytes - 1) & 63) + 1,
                              0) &&
         !bpf_skb_store_bytes(frame, packet->ip_offset + header_bytes + gap, work->text,
                              (opaque(text_bytes - 1) & (text_room - 1)) + 1, BPF_F_INVALIDATE_HASH);
}

static __always_inline void crypt_packet(struct Workspace* work, const struct EncHeader* enc, __u64 length) {
  const struct CipherBlock counter_block = {{enc->counter[0], enc->counter[1], 0, 0}};
  crypt_text(work, &counter_block, length);
}

SEC("tc")
int divert(struct __sk_buff* frame) {
  if (frame->ingress_ifindex == settings.loop_exit) return pass_on;  // `encrypt` sent it
  struct Counters* count = only_entry(&counters);
  if (!count) return TC_ACT_SHOT;
  struct Packet packet = {};
  const enum Parsed parsed = parse_frame(frame, &packet);
  if (parsed != parsed_ip) return pass_or_drop(count, judge_unparsed(parsed));
  const int verdict = judge(frame, &packet, bpf_map_lookup_elem(&networks, &packet.datagram.destination));
  if (verdict != verdict_protected) return pass_or_drop(count, verdict);
  frame->cb[0] = frame->priority;  // which the loop clears
  return (int)bpf_redirect(settings.loop_entry, 0);
}

SEC("tc")
int encrypt(struct __sk_buff* frame) {
  struct Counters* count = only_entry(&counters);
  struct Workspace* work = only_entry(&workspaces);
  if (!count || !work) return TC_ACT_SHOT;
  struct Packet packet = {};
  if (parse_frame(frame, &packet) != parsed_ip) return drop(&count->malformed);
  const struct KeyId* id = bpf_map_lookup_elem(&networks, &packet.datagram.destination);
  if (!id) return drop(&count->no_peer);
  const struct KeyPair* key = bpf_map_lookup_elem(&keys, id);
  struct KeyUse* use = bpf_map_lookup_elem(&key_uses, id);
  if (!key || !use) return drop(&count->unknown_key);
  const __u32 grown_bytes = packet.ip_bytes + added_bytes;
  if (frame->gso_size || grown_bytes > settings.mtu || grown_bytes > largest_packet)
    return drop(&count->oversized);
  const __u32 text_bytes = load_packet(frame, &packet, work, 0);
  if (!text_bytes) return drop(&count->malformed);

  const __u64 number = __sync_fetch_and_add(&packets_numbered, 1);
  struct AddedHeaders added = {
      // A port for each flow lets routers and the far NIC spread the load, and keeps each flow in order.
      .source_port = bpf_htons(0xc000 | (__u16)bpf_get_hash_recalc(frame)),
      .destination_port = bpf_htons(settings.port),
      .length = bpf_htons(added_bytes + text_bytes),
      .enc = {.version = wire_version,
              .protocol = packet.first_protocol,
              .switch_id = bpf_htons(id->switch_id),
              .seed = key->send_seed,
              .counter = {bpf_htonl(number >> 32), bpf_htonl((__u32)number)}},
  };
  work->round_keys = key->send;
  crypt_packet(work, &added.enc, text_bytes);
  const __u16 checksum = udp_checksum(work, &packet, &added, text_bytes);
  added.checksum = checksum ? checksum : 0xffff;

  packet.first_protocol = IPPROTO_UDP;
  packet.ip_bytes = grown_bytes;
  if (!store_packet(frame, &packet, work, added_bytes) ||
      bpf_skb_store_bytes(frame, packet.ip_offset + packet.ip_header_bytes, &added, sizeof added, 0))
    return drop(&count->no_memory);
  frame->priority = frame->cb[0];
  __sync_fetch_and_add(&use->encrypted, 1);
  count->encrypted_bytes += grown_bytes - added_bytes;
  return counted(&count->encrypted, (int)bpf_redirect(settings.link, 0));
}

static __always_inline void derive_round_keys(struct Workspace* work, const struct KeyPair* key,
                                              const struct KeySeed* seed) {
  struct CipherBlock block = {{seed->key_check, seed->salt[0], seed->salt[1], seed->salt[2]}};
  encrypt_block(&key->receive, &block);
  expand_key(&block, &work->round_keys);
}

static __always_inline int restore(struct __sk_buff* frame, struct Packet* packet, __u32 peer,
                                   struct Counters* count) {
  struct Workspace* work = only_entry(&workspaces);
  if (!work) return TC_ACT_SHOT;
  if (frame->gso_size || packet->ip_bytes > largest_packet) return drop(&count->oversized);
  const __u32 text_bytes = load_packet(frame, packet, work, added_bytes);
  struct AddedHeaders added;
  if (!text_bytes || packet->first_protocol != IPPROTO_UDP ||
      bpf_skb_load_bytes(frame, packet->transport_offset, &added, sizeof added) ||
      added.enc.version != wire_version || bpf_ntohs(added.length) != added_bytes + text_bytes)
    return drop(&count->malformed);
  if (udp_checksum(work, packet, &added, text_bytes)) return drop(&count->bad_checksum);
  const struct KeyId id = {peer, bpf_ntohs(added.enc.switch_id)};
  const struct KeyPair* key = bpf_map_lookup_elem(&keys, &id);
  struct KeyUse* use = bpf_map_lookup_elem(&key_uses, &id);
  if (!key || !use) return drop(&count->unknown_key);
  if (added.enc.seed.key_check != key->receive_check) return drop(&count->wrong_key);

  derive_round_keys(work, key, &added.enc.seed);
  crypt_packet(work, &added.enc, text_bytes);
  packet->first_protocol = added.enc.protocol;
  packet->ip_bytes -= added_bytes;
  if (!store_packet(frame, packet, work, 0)) return drop(&count->no_memory);
  bpf_csum_level(frame, BPF_CSUM_LEVEL_RESET);  // the NIC vouched only for the outer checksum
  __sync_fetch_and_add(&use->decrypted, 1);
  count->decrypted_bytes += packet->ip_bytes;
  return counted(&count->decrypted, pass_on);
}

SEC("tc")
int decrypt(struct __sk_buff* frame) {
  struct Counters* count = only_entry(&counters);
  if (!count) return TC_ACT_SHOT;
  struct Packet packet = {};
  const enum Parsed parsed = parse_frame(frame, &packet);
  if (parsed != parsed_ip) return pass_or_drop(count, judge_unparsed(parsed));
  const struct KeyId* sender = bpf_map_lookup_elem(&networks, &packet.datagram.source);
  if (is_for_gateway(&packet) && !packet.is_fragment)
    return sender ? restore(frame, &packet, sender->peer, count) : drop(&count->no_peer);
  const int verdict = judge(frame, &packet, sender);
  return verdict == verdict_protected ? drop(&count->cleartext) : pass_or_drop(count, verdict);
}

// Never attached. It runs the same cipher on a given key and counter, for known-answer tests.
SEC("tc")
int apply_keystream(struct __sk_buff* frame) {
  const __u32 text_offset = ETH_HLEN + sizeof(struct KeystreamRequest);
  struct Workspace* work = only_entry(&workspaces);
  struct KeystreamRequest request;
  const __u64 text_bytes = (opaque(frame->len - text_offset - 1) & (text_room - 1)) + 1;
  if (!work || bpf_skb_load_bytes(frame, ETH_HLEN, &request, sizeof request) ||
      bpf_skb_load_bytes(frame, text_offset, work->text, text_bytes))
    return TC_ACT_SHOT;
  expand_key(&request.key, &work->round_keys);
  crypt_text(work, &request.counter_block, text_bytes);
  return bpf_skb_store_bytes(frame, text_offset, work->text, text_bytes, 0) ? TC_ACT_SHOT : TC_ACT_OK;
}
