#include "extensions/gateway/data_plane.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/if_ether.h>
#include <linux/pkt_cls.h>
#include <sys/random.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "base/posix/error.h"

namespace farseal::gateway {
namespace {

using posix::checked;
using posix::fail;

bpf_map* find_map(const bpf_object* object, const char* name) {
  bpf_map* map = bpf_object__find_map_by_name(object, name);
  if (map == nullptr) fail("the gateway's program has no table ", name, ": run `make`");
  return map;
}

template <class Value>
void set_constant(const bpf_object* object, const char* section, const Value& value) {
  checked(bpf_map__set_initial_value(find_map(object, section), &value, sizeof value), "fill ", section);
}

template <class Value>
Value random_value() {
  Value value{};
  if (getrandom(&value, sizeof value, 0) != sizeof value) fail("cannot get random bytes");
  return value;
}

std::vector<Block> session_ids(int sessions) {
  std::vector<Block> ids;
  for (Block id{}; bpf_map_get_next_key(sessions, ids.empty() ? nullptr : &ids.back(), &id) == 0;)
    ids.push_back(id);
  return ids;
}

bool has_room(int sessions, uint32_t more) {
  bpf_map_info info{};
  __u32 size = sizeof info;
  checked(bpf_obj_get_info_by_fd(sessions, &info, &size), "inspect the gateway's sessions");
  return session_ids(sessions).size() + more <= info.max_entries;
}

void fill(FormatKeys& keys, const DerivedKeys::Directions& directions, const Salt& salt, bool is_accepted) {
  keys.send_seed = {directions.send.check, salt};
  Block key_of_start = encrypt_block(expand_key(directions.send.key), std::bit_cast<Block>(keys.send_seed));
  keys.send = expand_key(key_of_start);
  explicit_bzero(&key_of_start, sizeof key_of_start);
  keys.receive = expand_key(directions.receive.key);
  keys.receive_check = directions.receive.check;
  keys.is_accepted = is_accepted ? 1 : 0;
}

// The key of the examples in both GB/T 32907 and RFC 8998.
constexpr Block example = {0x01, 0x23, 0x45, 0x67, 0x89, 0xab, 0xcd, 0xef,
                           0xfe, 0xdc, 0xba, 0x98, 0x76, 0x54, 0x32, 0x10};

}  // namespace

uint64_t clock_ns(clockid_t clock) {
  timespec now{};
  checked(clock_gettime(clock, &now), "read the clock");
  return now.tv_sec * uint64_t{1'000'000'000} + now.tv_nsec;
}

void direct_libbpf_log() {
  if (std::getenv("FARSEAL_BPF_LOG") == nullptr) libbpf_set_print(nullptr);
}

DataPlane::DataPlane(const char* object_file, const Settings& settings, uint32_t keys, uint32_t networks,
                     SharedMaps earlier)
    : object_(bpf_object__open(object_file), bpf_object__close) {
  bpf_object* object = object_.get();
  if (object == nullptr) fail("cannot open ", object_file, ": ", std::strerror(errno));
  set_constant(object, ".rodata.tables", cipher_tables());
  set_constant(object, ".rodata.settings", settings);
  for (const auto& [name, entries] : {std::pair{"keys", keys}, {"key_uses", keys}, {"networks", networks}})
    checked(bpf_map__set_max_entries(find_map(object, name), std::max(entries, 1U)), "size ", name);
  if (earlier.counters >= 0)
    checked(bpf_map__reuse_fd(find_map(object, "counters"), earlier.counters), "keep the counters");
  // A map cannot grow, so one without room is replaced. That is safe, but costs each peer a round trip.
  bpf_map* sessions = find_map(object, "sessions");
  if (earlier.sessions >= 0 && has_room(earlier.sessions, keys))
    checked(bpf_map__reuse_fd(sessions, earlier.sessions), "keep the sessions");
  else
    checked(bpf_map__set_max_entries(sessions, std::max(4 * keys, 1U << 16)), "size the sessions");
  if (bpf_object__load(object) < 0) {
    fail("this kernel refused the gateway's eBPF program: ", std::strerror(errno),
         ". It needs Linux 6.1 with eBPF for tc; FARSEAL_BPF_LOG=1 shows more");
  }
  check_sm4();
  check_gcm();
}

int DataPlane::table(const char* name) const { return bpf_map__fd(find_map(object_.get(), name)); }

void DataPlane::insert(const char* map, const void* key, const void* value) {
  checked(bpf_map_update_elem(table(map), key, value, BPF_NOEXIST), "add to the gateway's ", map);
}

void DataPlane::add_network(const Network& network, KeyId sending_key) {
  insert("networks", &network, &sending_key);
}

// Returns the salt to send with. A session numbers its packets from zero, so a new one has a new salt.
Salt DataPlane::join_session(const Block& id, bool is_new) {
  session_ids_.insert(id);
  Session session{};
  if (bpf_map_lookup_elem(table("sessions"), &id, &session) == 0) return session.sending.salt;
  session.sending.salt = random_value<Salt>();
  Receiving& receiving = session.receiving;
  // The bit below `ticket_bit` starts clear, so that incrementing the ticket never carries into `ticket_bit`.
  receiving.offered_ticket = uint64_t{1} << ticket_bit | random_value<uint64_t>() >> 2;
  receiving.latest_stamp = receiving.stamp_before_window = is_new ? clock_ns(CLOCK_REALTIME) : UINT64_MAX;
  insert("sessions", &id, &session);
  return session.sending.salt;
}

void DataPlane::add_key(KeyId id, const KeyUse& use, const DerivedKeys& derived, bool is_new) {
  struct WipedKey : Key {
    ~WipedKey() { explicit_bzero(static_cast<Key*>(this), sizeof(Key)); }
  } key{};
  const Salt salt = join_session(derived.session_id, is_new);
  key.session = std::bit_cast<SessionId>(derived.session_id);
  key.sends_gcm = use.sends_gcm;
  fill(key.ctr, derived.ctr, salt, use.accepts_ctr != 0);
  fill(key.gcm, derived.gcm, salt, use.accepts_gcm != 0);
  insert("keys", &id, static_cast<Key*>(&key));
  insert("key_uses", &id, &use);
}

void DataPlane::remove_unused_sessions() const {
  const int sessions = table("sessions");
  for (const Block& id : session_ids(sessions)) {
    if (!session_ids_.contains(id)) checked(bpf_map_delete_elem(sessions, &id), "remove a key's session");
  }
}

int DataPlane::program(const char* name) const {
  const bpf_program* found = bpf_object__find_program_by_name(object_.get(), name);
  if (found == nullptr) fail("the gateway's program has no part ", name, ": run `make`");
  return bpf_program__fd(found);
}

Block DataPlane::apply_cipher(const Block& key, const Block& counter_block,
                              std::span<const uint8_t> associated, std::span<uint8_t> text) const {
  if (associated.size() > associated_room) fail("the gateway's tag covers no header that is so long");
  CipherRequest request{std::bit_cast<CipherBlock>(key),
                        std::bit_cast<CipherBlock>(counter_block),
                        static_cast<uint32_t>(associated.size()),
                        {}};
  std::ranges::copy(associated, request.associated);
  constexpr size_t text_offset = ETH_HLEN + sizeof request;
  std::vector<uint8_t> frame(text_offset);
  std::memcpy(&frame[ETH_HLEN], &request, sizeof request);
  std::ranges::copy(text, std::back_inserter(frame));
  bpf_test_run_opts run{};
  run.sz = sizeof run;
  run.data_in = run.data_out = frame.data();
  run.data_size_in = run.data_size_out = frame.size();
  checked(bpf_prog_test_run_opts(program("apply_cipher"), &run), "run the gateway's cipher");
  if (run.retval != TC_ACT_OK) fail("the gateway's cipher refused ", text.size(), " bytes");
  std::copy_n(frame.data() + text_offset, text.size(), text.data());
  std::memcpy(&request, &frame[ETH_HLEN], sizeof request);
  return std::bit_cast<Block>(request.counter_block);
}

// Checks GB/T 32907's first example in each parallel lane in turn.
void DataPlane::check_sm4() const {
  constexpr Block answer = {0x68, 0x1e, 0xdf, 0x34, 0xd2, 0x06, 0x96, 0x5e,
                            0x86, 0xb3, 0xe9, 0x4f, 0x53, 0x6e, 0x42, 0x46};
  constexpr size_t most_lanes = 8;
  for (size_t lane = 0; lane < most_lanes; ++lane) {
    Block counter_block = example;
    counter_block.back() -= lane;
    std::array<uint8_t, most_lanes * block_bytes> text{};
    apply_cipher(example, counter_block, {}, text);
    if (!std::equal(answer.begin(), answer.end(), &text[lane * block_bytes]))
      fail("the gateway's SM4 failed its known-answer test");
  }
}

// RFC 8998's example A.1. The tag depends on the ciphertext, so it checks both.
void DataPlane::check_gcm() const {
  constexpr Block counter_block = {0, 0, 0x12, 0x34, 0x56, 0x78, 0, 0, 0, 0, 0xab, 0xcd, 0, 0, 0, 2};
  constexpr uint8_t associated[] = {0xfe, 0xed, 0xfa, 0xce, 0xde, 0xad, 0xbe, 0xef, 0xfe, 0xed,
                                    0xfa, 0xce, 0xde, 0xad, 0xbe, 0xef, 0xab, 0xad, 0xda, 0xd2};
  constexpr Block tag = {0x83, 0xde, 0x35, 0x41, 0xe4, 0xc2, 0xb5, 0x81,
                         0x77, 0xe0, 0x65, 0xa9, 0xbf, 0x7b, 0x62, 0xec};
  std::vector<uint8_t> text;
  for (const uint8_t byte : {0xaa, 0xbb, 0xcc, 0xdd, 0xee, 0xff, 0xee, 0xaa})
    text.insert(text.end(), 8, byte);
  if (apply_cipher(example, counter_block, associated, text) != tag)
    fail("the gateway's SM4-GCM failed its known-answer test");
}

}  // namespace farseal::gateway
