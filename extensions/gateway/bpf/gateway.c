// The gateway's tc programs.
//
//   site -> [link egress: divert] -> loop -> [loop exit: encrypt] -> link
//   site <- [link ingress: decrypt] <- link
//
// The loop is a veth pair with no offloads. It makes the kernel cut large TCP sends into real packets and
// finish their checksums, which no NIC could do once they were encrypted. `decrypt` also sends a
// copy of a packet that needs a ticket round the loop, and `encrypt` turns the copy into an offer.
#include <linux/pkt_cls.h>

#include "extensions/gateway/bpf/checksums.h"
#include "extensions/gateway/bpf/gcm.h"
#include "extensions/gateway/bpf/maps.h"
#include "extensions/gateway/bpf/replays.h"
#include "extensions/gateway/bpf/sm4.h"
#include "extensions/gateway/bpf/traffic.h"

enum { pass_on = TC_ACT_UNSPEC };  // to any other filter

// Indexes into a frame's `cb`, which carries these values through the veth loop.
enum { cb_priority, cb_purpose };
enum { purpose_encrypt = 0, purpose_answer = 0x534d3441 };

// Kept in a per-core map, since the cipher's register spills take up to half of the eBPF stack.
struct Headers {
  struct Packet packet;
  struct AddedHeaders added;
};

struct {
  __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, struct Headers);
} core_headers SEC(".maps");

static __always_inline struct Headers* zeroed_headers(void) {
  struct Headers* headers = only_entry(&core_headers);
  if (headers) __builtin_memset(headers, 0, sizeof *headers);
  return headers;
}

static __always_inline int counted(__u64* counter, int action) {
  ++*counter;
  return action;
}

static __always_inline int drop(__u64* reason) { return counted(reason, TC_ACT_SHOT); }

// Passes an unprotected packet, and drops a fragment or a malformed packet that was refused.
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

// The reverse of load_packet. The IP header takes `packet`'s `ip_bytes` and `first_protocol`. Returns whether
// it succeeded.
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

static __always_inline struct CipherBlock first_counter_block(const struct EncHeader* enc) {
  if (enc->version == wire_ctr) return (struct CipherBlock){{enc->counter[0], enc->counter[1], 0, 0}};
  return (struct CipherBlock){{0, enc->counter[0], enc->counter[1], bpf_htonl(gcm_first_text_block)}};
}

static __always_inline void crypt_packet(struct Workspace* work, const struct EncHeader* enc,
                                         __u64 text_bytes) {
  const struct CipherBlock counter_block = first_counter_block(enc);
  crypt_text(work, &counter_block, text_bytes);
}

// XORs the computed tag into `added`'s tag, and returns whether the two were equal. The workspace must have
// the IP header as it is on the link, except for the fields that store_packet sets.
VERIFIED_ONCE int apply_tag(struct Workspace* work, const struct Packet* packet, struct AddedHeaders* added,
                            __u64 text_bytes) {
  if (!work || !packet || !added) return false;
  const __u32 covered_bytes = __builtin_offsetof(struct AddedHeaders, auth.tag);
  __u32* associated = (__u32*)work->associated;
  __u32* ip = associated + covered_bytes / 4;
  for (__u32 i = 0; i < covered_bytes / 4; ++i) associated[i] = ((const volatile __u32*)added)[i];
  for (__u32 i = 0; i < sizeof work->ip_header / 4; ++i) ip[i] = ((const volatile __u32*)work->ip_header)[i];
  // The tag omits the fields that routers may change, and those that follow from the fields it covers.
  associated[1] &= bpf_htonl(0xffff0000);  // UDP's checksum
  if (is_ipv4(packet)) {
    ip[0] &= bpf_htonl(0xff000000);  // DSCP, ECN and the length
    ip[2] = 0;                       // the TTL, the protocol and the checksum
  } else {
    ip[0] &= bpf_htonl(0xf0000000);  // DSCP, ECN and the flow label
    ip[1] = 0;                       // the length, the protocol and the hop limit
  }
  struct CipherBlock tag = first_counter_block(&added->enc);
  make_tag(work, &tag, covered_bytes + packet->ip_header_bytes, text_bytes);
  __u32 difference = 0;
  for (int i = 0; i < 4; ++i) difference = opaque(difference | (added->auth.tag.words[i] ^= tag.words[i]));
  return difference == 0;
}

// Returns the added headers' length, or 0 if the packet has none of a known wire format.
VERIFIED_ONCE int load_added(struct __sk_buff* frame, const struct Packet* packet,
                             struct AddedHeaders* added) {
  if (!packet || !added || packet->first_protocol != IPPROTO_UDP ||
      bpf_skb_load_bytes(frame, packet->transport_offset, added, ctr_added_bytes))
    return 0;
  if (added->enc.version == wire_ctr) return ctr_added_bytes;
  if (added->enc.version != wire_gcm ||
      bpf_skb_load_bytes(frame, packet->transport_offset, added, gcm_added_bytes))
    return 0;
  return gcm_added_bytes;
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
  frame->cb[cb_priority] = frame->priority;  // the veth loop clears the priority
  frame->cb[cb_purpose] = purpose_encrypt;
  return (int)bpf_redirect(settings.loop_entry, 0);
}

// Encrypts the workspace's packet into the frame. `added` must have its version, switch_id and proof set, and
// be zero elsewhere. Returns whether it succeeded.
VERIFIED_ONCE int seal(struct __sk_buff* frame, struct Packet* packet, const struct FormatKeys* format,
                       struct AddedHeaders* added, __u64 number) {
  struct Workspace* work = only_entry(&workspaces);
  if (!work || !packet || !format || !added) return false;
  const bool is_gcm = added->enc.version == wire_gcm;
  const __u32 gap = is_gcm ? gcm_added_bytes : ctr_added_bytes;
  const __u32 text_bytes = packet->ip_bytes - packet->ip_header_bytes;
  // A port for each flow lets routers and the far NIC spread the load, and keeps each flow in order.
  added->source_port = bpf_htons(0xc000 | (__u16)bpf_get_hash_recalc(frame));
  added->destination_port = bpf_htons(settings.port);
  added->length = bpf_htons(gap + text_bytes);
  added->enc.protocol = packet->first_protocol;
  added->enc.seed = format->send_seed;
  write_halves(added->enc.counter, number);
  work->round_keys = format->send;
  crypt_packet(work, &added->enc, text_bytes);
  if (is_gcm) apply_tag(work, packet, added, text_bytes);
  const __u16 checksum = udp_checksum(work, packet, added, text_bytes);
  added->checksum = checksum ? checksum : 0xffff;

  packet->first_protocol = IPPROTO_UDP;
  packet->ip_bytes += gap;
  if (!store_packet(frame, packet, work, gap)) return false;
  frame->priority = frame->cb[cb_priority];
  const __u32 offset = packet->ip_offset + packet->ip_header_bytes;
  if (is_gcm) return !bpf_skb_store_bytes(frame, offset, added, gcm_added_bytes, 0);
  return !bpf_skb_store_bytes(frame, offset, added, ctr_added_bytes, 0);
}

// Swaps the Ethernet and IP addresses, and gives the workspace a new IP header. Returns whether it could.
VERIFIED_ONCE int turn_around(struct __sk_buff* frame, struct Packet* packet, struct Workspace* work) {
  enum { hops = 64, do_not_fragment = 0x4000 };
  __u8 addresses[2][ETH_ALEN];
  if (!packet || !work || bpf_skb_load_bytes(frame, 0, addresses, sizeof addresses)) return false;
  const __u8 *from = packet->datagram.destination.address, *to = packet->datagram.source.address;
  __builtin_memset(work->ip_header, 0, sizeof work->ip_header);
  if (is_ipv4(packet)) {
    struct iphdr* ip = (struct iphdr*)work->ip_header;
    *ip = (struct iphdr){.version = 4, .ihl = 5, .frag_off = bpf_htons(do_not_fragment), .ttl = hops};
    __builtin_memcpy(&ip->saddr, from, sizeof ip->saddr);
    __builtin_memcpy(&ip->daddr, to, sizeof ip->daddr);
    packet->ip_header_bytes = sizeof *ip;
  } else {
    struct ipv6hdr* ip = (struct ipv6hdr*)work->ip_header;
    *ip = (struct ipv6hdr){.version = 6, .hop_limit = hops};
    __builtin_memcpy(&ip->saddr, from, sizeof ip->saddr);
    __builtin_memcpy(&ip->daddr, to, sizeof ip->daddr);
  }
  return !bpf_skb_store_bytes(frame, 0, addresses[1], ETH_ALEN, 0) &&
         !bpf_skb_store_bytes(frame, ETH_ALEN, addresses[0], ETH_ALEN, BPF_F_INVALIDATE_HASH);
}

// Turns a copy of a packet that `decrypt` found authentic into an offer to its sender. The swap of the
// addresses leaves UDP's checksum as it is, so `packet` keeps the old ones.
static __always_inline int answer(struct __sk_buff* frame, struct Packet* packet, struct AddedHeaders* added,
                                  struct Workspace* work, struct Counters* count) {
  const struct KeyId* sender = bpf_map_lookup_elem(&networks, &packet->datagram.source);
  if (!sender || load_added(frame, packet, added) != gcm_added_bytes) return drop(&count->no_peer);
  const struct KeyId id = {sender->peer, bpf_ntohs(added->enc.switch_id)};
  const struct Key* key = bpf_map_lookup_elem(&keys, &id);
  struct Session* session = key ? bpf_map_lookup_elem(&sessions, &key->session) : 0;
  if (!session) return drop(&count->unknown_key);
  struct Offer* offer = (struct Offer*)work->text;
  offer->answered_salt = added->enc.seed.salt;
  write_halves(offer->answered_proof, read_halves(added->auth.proof));
  write_halves(offer->ticket, *(volatile __u64*)&session->receiving.offered_ticket);
  *added = (struct AddedHeaders){.enc = {.version = wire_gcm, .switch_id = bpf_htons(id.switch_id)}};
  if (!turn_around(frame, packet, work)) return drop(&count->no_memory);
  packet->first_protocol = IPPROTO_NONE;
  packet->ip_bytes = packet->ip_header_bytes + sizeof *offer;
  if (!seal(frame, packet, &key->gcm, added, __sync_fetch_and_add(&session->sending.packets_numbered, 1)))
    return drop(&count->no_memory);
  return counted(&count->offers_sent, (int)bpf_redirect(settings.link, 0));
}

SEC("tc")
int encrypt(struct __sk_buff* frame) {
  struct Counters* count = only_entry(&counters);
  struct Workspace* work = only_entry(&workspaces);
  struct Headers* headers = zeroed_headers();
  if (!count || !work || !headers) return TC_ACT_SHOT;
  struct Packet* packet = &headers->packet;
  struct AddedHeaders* added = &headers->added;
  if (parse_frame(frame, packet) != parsed_ip) return drop(&count->malformed);
  if (frame->cb[cb_purpose] == purpose_answer && is_for_gateway(packet))
    return answer(frame, packet, added, work, count);
  const struct KeyId* id = bpf_map_lookup_elem(&networks, &packet->datagram.destination);
  if (!id) return drop(&count->no_peer);
  const struct Key* key = bpf_map_lookup_elem(&keys, id);
  struct KeyUse* use = bpf_map_lookup_elem(&key_uses, id);
  if (!key || !use) return drop(&count->unknown_key);
  struct Session* session = bpf_map_lookup_elem(&sessions, &key->session);
  if (!session) return drop(&count->unknown_key);
  const __u32 site_bytes = packet->ip_bytes;
  const __u32 grown_bytes = site_bytes + (key->sends_gcm ? gcm_added_bytes : ctr_added_bytes);
  if (frame->gso_size || grown_bytes > settings.mtu || grown_bytes > largest_packet)
    return drop(&count->oversized);
  if (!load_packet(frame, packet, work, 0)) return drop(&count->malformed);

  *added = (struct AddedHeaders){.enc = {.version = wire_ctr, .switch_id = bpf_htons(id->switch_id)}};
  const struct FormatKeys* format = &key->ctr;
  if (key->sends_gcm) {
    const __u64 ticket = *(volatile __u64*)&session->sending.ticket;
    write_halves(added->auth.proof, ticket ? ticket : stamp_now());
    added->enc.version = wire_gcm;
    format = &key->gcm;
  }
  if (!seal(frame, packet, format, added, __sync_fetch_and_add(&session->sending.packets_numbered, 1)))
    return drop(&count->no_memory);
  __sync_fetch_and_add(&use->encrypted, 1);
  count->encrypted_bytes += site_bytes;
  return counted(&count->encrypted, (int)bpf_redirect(settings.link, 0));
}

VERIFIED_ONCE int derive_round_keys(struct Workspace* work, const struct FormatKeys* format,
                                    const struct KeySeed* seed) {
  if (!work || !format || !seed) return 0;
  struct CipherBlock block = {
      {seed->key_check, seed->salt.words[0], seed->salt.words[1], seed->salt.words[2]}};
  encrypt_block(&format->receive, &block);
  return expand_key(&block, &work->round_keys);
}

// Checks the tag and freshness of the wire format 2 packet in the workspace. Returns `pass_on` to deliver it.
static __always_inline int authenticate(struct __sk_buff* frame, const struct Packet* packet,
                                        struct Workspace* work, const struct Key* key,
                                        struct AddedHeaders* added, __u32 text_bytes,
                                        struct Counters* count) {
  if (!apply_tag(work, packet, added, text_bytes)) return drop(&count->bad_tag);
  const __u64 proof = read_halves(added->auth.proof);
  if (proof == 0) {
    if (text_bytes != sizeof(struct Offer)) return drop(&count->malformed);
    crypt_packet(work, &added->enc, text_bytes);
    take_offer(&key->session, (const struct Offer*)work->text);
    return counted(&count->offers_received, TC_ACT_STOLEN);
  }
  const int freshness = admit(&key->session, &added->enc, proof);
  if (freshness == already_seen) return drop(&count->replayed);
  if (freshness == behind_window) return drop(&count->too_late);
  if (freshness == unproven || !is_ticket(proof)) {
    frame->cb[cb_priority] = frame->priority;
    frame->cb[cb_purpose] = purpose_answer;
    // The veth queues the clone, so `encrypt` does not run now and overwrite this core's workspace.
    bpf_clone_redirect(frame, settings.loop_entry, 0);
  }
  return freshness == fresh ? pass_on : drop(&count->no_ticket);
}

static __always_inline int restore(struct __sk_buff* frame, struct Packet* packet, struct AddedHeaders* added,
                                   __u32 peer, struct Counters* count) {
  struct Workspace* work = only_entry(&workspaces);
  if (!work) return TC_ACT_SHOT;
  if (frame->gso_size || packet->ip_bytes > largest_packet) return drop(&count->oversized);
  const __u32 gap = load_added(frame, packet, added);
  const __u32 text_bytes = gap ? load_packet(frame, packet, work, gap) : 0;
  if (!text_bytes || bpf_ntohs(added->length) != gap + text_bytes) return drop(&count->malformed);
  if (udp_checksum(work, packet, added, text_bytes)) return drop(&count->bad_checksum);
  const struct KeyId id = {peer, bpf_ntohs(added->enc.switch_id)};
  const struct Key* key = bpf_map_lookup_elem(&keys, &id);
  struct KeyUse* use = bpf_map_lookup_elem(&key_uses, &id);
  if (!key || !use) return drop(&count->unknown_key);
  const bool is_gcm = gap == gcm_added_bytes;
  const struct FormatKeys* format = is_gcm ? &key->gcm : &key->ctr;
  if (!format->is_accepted) return drop(&count->wrong_mode);
  if (added->enc.seed.key_check != format->receive_check) return drop(&count->wrong_key);

  derive_round_keys(work, format, &added->enc.seed);
  const int action = is_gcm ? authenticate(frame, packet, work, key, added, text_bytes, count) : pass_on;
  if (action != pass_on) return action;
  crypt_packet(work, &added->enc, text_bytes);
  packet->first_protocol = added->enc.protocol;
  packet->ip_bytes -= gap;
  if (!store_packet(frame, packet, work, 0)) return drop(&count->no_memory);
  bpf_csum_level(frame, BPF_CSUM_LEVEL_RESET);  // the NIC vouched only for the outer checksum
  __sync_fetch_and_add(&use->decrypted, 1);
  count->decrypted_bytes += packet->ip_bytes;
  return counted(&count->decrypted, pass_on);
}

SEC("tc")
int decrypt(struct __sk_buff* frame) {
  struct Counters* count = only_entry(&counters);
  struct Headers* headers = zeroed_headers();
  if (!count || !headers) return TC_ACT_SHOT;
  struct Packet* packet = &headers->packet;
  const enum Parsed parsed = parse_frame(frame, packet);
  if (parsed != parsed_ip) return pass_or_drop(count, judge_unparsed(parsed));
  const struct KeyId* sender = bpf_map_lookup_elem(&networks, &packet->datagram.source);
  if (is_for_gateway(packet) && !packet->is_fragment)
    return sender ? restore(frame, packet, &headers->added, sender->peer, count) : drop(&count->no_peer);
  const int verdict = judge(frame, packet, sender);
  return verdict == verdict_protected ? drop(&count->cleartext) : pass_or_drop(count, verdict);
}

// Never attached. It runs the same cipher and tag on a given key and counter, for known-answer tests.
SEC("tc")
int apply_cipher(struct __sk_buff* frame) {
  const __u32 text_offset = ETH_HLEN + sizeof(struct CipherRequest);
  struct Workspace* work = only_entry(&workspaces);
  struct CipherRequest request;
  const __u64 text_bytes = (opaque(frame->len - text_offset - 1) & (text_room - 1)) + 1;
  if (!work || bpf_skb_load_bytes(frame, ETH_HLEN, &request, sizeof request) ||
      bpf_skb_load_bytes(frame, text_offset, work->text, text_bytes))
    return TC_ACT_SHOT;
  __builtin_memcpy(work->associated, request.associated, associated_room);
  expand_key(&request.key, &work->round_keys);
  crypt_text(work, &request.counter_block, text_bytes);
  make_tag(work, &request.counter_block, request.associated_bytes, text_bytes);
  const bool failed = bpf_skb_store_bytes(frame, ETH_HLEN, &request, sizeof request, 0) ||
                      bpf_skb_store_bytes(frame, text_offset, work->text, text_bytes, 0);
  return failed ? TC_ACT_SHOT : TC_ACT_OK;
}
