// The C functions behind `farseal gateway`. Each returns -1 or null on failure; gateway_error() says why.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>

#include "base/posix/error.h"
#include "extensions/gateway/data_plane.h"
#include "extensions/gateway/hooks.h"

namespace farseal::gateway {
namespace {

struct Prepared {
  Settings settings{};
  std::unique_ptr<DataPlane> plane;
};

template <class Result, class Body>
Result call(Result failure, Body body) {
  direct_libbpf_log();
  return posix::or_error(failure, body);
}

template <class Body>
int call(Body body) {
  return call(-1, [&] {
    body();
    return 0;
  });
}

void copy_name(const std::string& name, char (&destination)[name_bytes]) {
  name.copy(destination, name_bytes - 1);
}

nlohmann::ordered_json describe(const Attached& gateway) {
  const Settings& settings = gateway.settings();
  const Counters count = gateway.counters();
  auto keys = nlohmann::ordered_json::array();
  uint32_t added_bytes = ctr_added_bytes;
  for (const auto& [id, use] : gateway.key_uses()) {
    if (use.sends_gcm != 0) added_bytes = gcm_added_bytes;
    auto accepted = nlohmann::ordered_json::array();
    if (use.accepts_gcm != 0) accepted.push_back("gcm");
    if (use.accepts_ctr != 0) accepted.push_back("ctr");
    keys.push_back({{"peer", use.peer},
                    {"switch_id", id.switch_id},
                    {"sending", use.is_sending != 0},
                    {"mode", use.sends_gcm != 0 ? "gcm" : "ctr"},
                    {"accept", accepted},
                    {"encrypted", use.encrypted},
                    {"decrypted", use.decrypted}});
  }
  return {{"name", settings.name},
          {"port", settings.port},
          {"blocks", settings.blocks},
          {"rounds", settings.rounds},
          {"mtu", settings.mtu},
          {"largest_packet", std::min<uint32_t>(settings.mtu, largest_packet) - added_bytes},
          {"counters",
           {{"encrypted", count.encrypted},
            {"encrypted_bytes", count.encrypted_bytes},
            {"decrypted", count.decrypted},
            {"decrypted_bytes", count.decrypted_bytes},
            {"passed", count.passed},
            {"offers_sent", count.offers_sent},
            {"offers_received", count.offers_received}}},
          {"dropped",
           {{"no_peer", count.no_peer},
            {"unknown_key", count.unknown_key},
            {"wrong_key", count.wrong_key},
            {"wrong_mode", count.wrong_mode},
            {"bad_tag", count.bad_tag},
            {"replayed", count.replayed},
            {"too_late", count.too_late},
            {"no_ticket", count.no_ticket},
            {"oversized", count.oversized},
            {"fragment", count.fragment},
            {"cleartext", count.cleartext},
            {"bad_checksum", count.bad_checksum},
            {"malformed", count.malformed},
            {"no_memory", count.no_memory}}},
          {"keys", keys}};
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* gateway_error() { return posix::last_error.c_str(); }

// `options` is a JSON object, in which a `link` of 0 means no interface. `ports` becomes Settings::ports.
void* gateway_load(const char* object_file, const char* options, const uint8_t* ports) {
  return call<void*>(nullptr, [&] {
    const auto given = nlohmann::json::parse(options);
    auto prepared = std::make_unique<Prepared>();
    Settings& settings = prepared->settings;
    settings.version = maps_version;
    settings.link = given.at("link");
    settings.loop_entry = given.at("loop_entry");
    settings.loop_exit = given.at("loop_exit");
    settings.mtu = given.at("mtu");
    settings.port = given.at("port");
    settings.blocks = given.at("blocks");
    settings.rounds = given.at("rounds");
    settings.protects_all = given.at("protects_all").get<bool>();
    const uint64_t since_boot = clock_ns(CLOCK_BOOTTIME);  // first, so that a delay never backdates stamps
    settings.boot_time_ns = clock_ns(CLOCK_REALTIME) - since_boot;
    copy_name(given.at("name"), settings.name);
    std::copy_n(ports, sizeof settings.ports, settings.ports);
    const auto earlier = settings.link != 0 ? Attached::find(settings.link) : nullptr;
    prepared->plane =
        std::make_unique<DataPlane>(object_file, settings, given.at("keys"), given.at("networks"),
                                    earlier ? earlier->shared_maps() : SharedMaps{});
    return prepared.release();
  });
}

// Frees `prepared`. A gateway that was attached from it keeps running.
void gateway_close(Prepared* prepared) { delete prepared; }

int gateway_add_network(Prepared* prepared, const uint8_t* address, uint32_t address_bytes,
                        uint32_t prefix_bits, uint32_t peer, uint32_t switch_id) {
  return call([&] {
    Network network{};
    network.prefix_bits = 8 * sizeof network.ip_version + prefix_bits;
    network.ip_version = address_bytes == 4 ? 4 : 6;
    std::copy_n(address, std::min<size_t>(address_bytes, sizeof network.address), network.address);
    prepared->plane->add_network(network, {peer, switch_id});
  });
}

// `sent_format` is a wire format, and `accepted_formats` has the bit 1 << F for each format F.
int gateway_add_key(Prepared* prepared, uint32_t peer, const char* peer_name, uint32_t switch_id,
                    int is_sending, int sent_format, int accepted_formats, int is_new,
                    const DerivedKeys* derived) {
  return call([&] {
    KeyUse use{};
    copy_name(peer_name, use.peer);
    use.is_sending = is_sending;
    use.sends_gcm = sent_format == wire_ctr ? 0 : 1;
    use.accepts_ctr = accepted_formats >> wire_ctr & 1;
    use.accepts_gcm = accepted_formats >> wire_gcm & 1;
    prepared->plane->add_key({peer, switch_id}, use, *derived, is_new != 0);
  });
}

int gateway_apply_cipher(const Prepared* prepared, const Block* key, const Block* counter_block,
                         const uint8_t* associated, uint32_t associated_bytes, uint8_t* text, uint32_t length,
                         Block* tag) {
  return call([&] {
    *tag =
        prepared->plane->apply_cipher(*key, *counter_block, {associated, associated_bytes}, {text, length});
  });
}

int gateway_attach(const Prepared* prepared) {
  return call([&] { attach(*prepared->plane, prepared->settings); });
}

// 1 if there was a gateway, and 0 if not.
int gateway_detach(uint32_t link) {
  return call(-1, [&] { return detach(link) ? 1 : 0; });
}

// 1 if the link has a gateway of any release, and 0 if not.
int gateway_has_gateway(uint32_t link) {
  return call(-1, [&] { return has_gateway(link) ? 1 : 0; });
}

// JSON, valid until this thread's next call: `null` if the link has no gateway of this release.
const char* gateway_status(uint32_t link) {
  thread_local std::string text;
  return call<const char*>(nullptr, [&] {
    const auto gateway = Attached::find(link);
    text = gateway ? describe(*gateway).dump() : "null";
    return text.c_str();
  });
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace farseal::gateway
