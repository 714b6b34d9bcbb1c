#include "netsm4/data_plane.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/if_ether.h>
#include <linux/pkt_cls.h>
#include <sys/random.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "posix/error.h"

namespace farseal::netsm4 {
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

}  // namespace

void direct_libbpf_log() {
  if (std::getenv("FARSEAL_BPF_LOG") == nullptr) libbpf_set_print(nullptr);
}

DataPlane::DataPlane(const char* object_file, const Settings& settings, uint32_t keys, uint32_t networks,
                     int earlier_counters)
    : object_(bpf_object__open(object_file), bpf_object__close) {
  bpf_object* object = object_.get();
  if (object == nullptr) fail("cannot open ", object_file, ": ", std::strerror(errno));
  set_constant(object, ".rodata.tables", cipher_tables());
  set_constant(object, ".rodata.settings", settings);
  for (const auto& [name, entries] : {std::pair{"keys", keys}, {"key_uses", keys}, {"networks", networks}})
    checked(bpf_map__set_max_entries(find_map(object, name), std::max(entries, 1U)), "size ", name);
  if (earlier_counters >= 0)
    checked(bpf_map__reuse_fd(find_map(object, "counters"), earlier_counters), "keep the counters");
  if (bpf_object__load(object) < 0) {
    fail("this kernel refused the gateway's eBPF program: ", std::strerror(errno),
         ". It needs Linux 6.1 with eBPF for tc; FARSEAL_BPF_LOG=1 shows more");
  }
  check_known_answer();
}

void DataPlane::insert(const char* map, const void* key, const void* value) {
  checked(bpf_map_update_elem(bpf_map__fd(find_map(object_.get(), map)), key, value, BPF_NOEXIST),
          "add to the gateway's ", map);
}

void DataPlane::add_network(const Network& network, KeyId sending_key) {
  insert("networks", &network, &sending_key);
}

void DataPlane::add_key(KeyId id, const KeyUse& use, const DirectionKey& send, const DirectionKey& receive) {
  struct Secrets {
    ~Secrets() { explicit_bzero(this, sizeof *this); }
    KeyPair pair;
    Block key_of_start;
  } secrets{};
  KeySeed& seed = secrets.pair.send_seed;
  seed.key_check = send.check;
  if (getrandom(seed.salt, sizeof seed.salt, 0) != sizeof seed.salt) fail("cannot get random bytes");
  secrets.key_of_start = encrypt_block(expand_key(send.key), std::bit_cast<Block>(seed));
  secrets.pair.send = expand_key(secrets.key_of_start);
  secrets.pair.receive = expand_key(receive.key);
  secrets.pair.receive_check = receive.check;
  insert("keys", &id, &secrets.pair);
  insert("key_uses", &id, &use);
}

int DataPlane::program(const char* name) const {
  const bpf_program* found = bpf_object__find_program_by_name(object_.get(), name);
  if (found == nullptr) fail("the gateway's program has no part ", name, ": run `make`");
  return bpf_program__fd(found);
}

void DataPlane::apply_keystream(const Block& key, const Block& counter_block, std::span<uint8_t> text) const {
  constexpr size_t text_offset = ETH_HLEN + sizeof(KeystreamRequest);
  std::vector<uint8_t> frame(text_offset + text.size());
  std::ranges::copy(key, &frame[ETH_HLEN + offsetof(KeystreamRequest, key)]);
  std::ranges::copy(counter_block, &frame[ETH_HLEN + offsetof(KeystreamRequest, counter_block)]);
  std::ranges::copy(text, frame.data() + text_offset);
  bpf_test_run_opts run{};
  run.sz = sizeof run;
  run.data_in = run.data_out = frame.data();
  run.data_size_in = run.data_size_out = frame.size();
  checked(bpf_prog_test_run_opts(program("apply_keystream"), &run), "run the gateway's cipher");
  if (run.retval != TC_ACT_OK) fail("the gateway's cipher refused ", text.size(), " bytes");
  std::copy_n(frame.data() + text_offset, text.size(), text.data());
}

// The standard's first example, in each parallel lane in turn.
void DataPlane::check_known_answer() const {
  constexpr Block example = {0x01, 0x23, 0x45, 0x67, 0x89, 0xab, 0xcd, 0xef,
                             0xfe, 0xdc, 0xba, 0x98, 0x76, 0x54, 0x32, 0x10};
  constexpr Block answer = {0x68, 0x1e, 0xdf, 0x34, 0xd2, 0x06, 0x96, 0x5e,
                            0x86, 0xb3, 0xe9, 0x4f, 0x53, 0x6e, 0x42, 0x46};
  constexpr size_t most_lanes = 8;
  for (size_t lane = 0; lane < most_lanes; ++lane) {
    Block counter_block = example;
    counter_block.back() -= lane;
    std::array<uint8_t, most_lanes * block_bytes> text{};
    apply_keystream(example, counter_block, text);
    if (!std::equal(answer.begin(), answer.end(), &text[lane * block_bytes]))
      fail("the gateway's SM4 failed its known-answer test");
  }
}

}  // namespace farseal::netsm4
