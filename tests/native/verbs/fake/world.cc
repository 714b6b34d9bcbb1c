// The controls of fake_rdma.h.
#include "tests/native/verbs/fake/world.h"

#include <gcrypt.h>

#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <utility>

namespace farseal::fake_rdma {
namespace {

// $FAKE_RDMA is a list of these, between spaces.
std::vector<Nic> nics_of_environment() {
  const char* list = std::getenv("FAKE_RDMA");
  if (list == nullptr) return {Nic{}};
  const std::map<std::string, Nic> variants{
      {"plain", {.kind = Nic::Kind::plain}},
      {"no-crypto", {.kind = Nic::Kind::mlx5_without_crypto}},
      {"single-block", {}},
      {"multi-block", {.kind = Nic::Kind::multi_block}},
      {"wrapped-only", {.wrapped_only = true}},
      {"no-crc64", {.crc64 = false}},
      {"failed-selftests", {.failed_selftests = 1}},
      {"port-down", {.port_up = false}},
      {"other-crc", {.flaw = Flaw::crc_high_byte_first}},
      {"other-cipher", {.flaw = Flaw::reversed_tweak}},
      {"short-tweak", {.flaw = Flaw::short_tweak}},
      {"misses-bad-crc", {.flaw = Flaw::misses_bad_crc}},
      {"refuses-unfinished-block", {.flaw = Flaw::refuses_unfinished_block}},
      {"garbles-unfinished-block", {.flaw = Flaw::garbles_unfinished_block}},
      {"refuses-mkey-with-both", {.flaw = Flaw::refuses_mkey_with_both}},
      {"wears-mkey-out", {.flaw = Flaw::wears_mkey_out}},
      {"ignores-key-tag", {.flaw = Flaw::ignores_key_tag}},
      {"mkey-check-einval", {.flaw = Flaw::mkey_check_einval}},
  };
  std::vector<Nic> nics;
  std::istringstream names(list);
  for (std::string name; names >> name;) nics.push_back(variants.at(name));
  return nics;
}

void add_card(std::vector<std::unique_ptr<Card>>& cards, const Nic& nic) {
  auto card = std::make_unique<Card>();
  card->nic = nic;
  card->transport_type = nic.kind == Nic::Kind::iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
  std::snprintf(card->name, sizeof(card->name), "fake%zu", cards.size());
  cards.push_back(std::move(card));
}

std::vector<std::unique_ptr<Card>> cards_for(const std::vector<Nic>& nics) {
  std::vector<std::unique_ptr<Card>> cards;
  for (const Nic& nic : nics) add_card(cards, nic);
  return cards;
}

}  // namespace

World::World() : cards(cards_for(nics_of_environment())) {
  gcry_check_version(nullptr);
  const auto unlock = [] { world().mutex.unlock(); };
  pthread_atfork([] { world().mutex.lock(); }, unlock, unlock);  // a child gets a copy that it can use
}

World& world() {
  static World& only = *new World;  // never destroyed, since threads may outlive main()
  return only;
}

int violation(const std::string& rule, int error) {
  std::fprintf(stderr, "fake_rdma: %s\n", rule.c_str());
  world().violations.push_back(rule);
  return error;
}

void install(const std::vector<Nic>& nics) {
  const auto locked = lock_world();
  if (world().census.objects != 0) {
    violation("the NICs were replaced while objects were open");
    std::abort();
  }
  world().cards = cards_for(nics);
  world().lockable_bytes = ~size_t{0};
  world().stalled = false;
  world().watched = {};
  world().census = {};
}

void plug_in(const Nic& nic) {
  const auto locked = lock_world();
  add_card(world().cards, nic);
}

void limit_locked_memory(size_t bytes) {
  const auto locked = lock_world();
  world().lockable_bytes = bytes;
}

void watch(std::span<const u8> memory) {
  const auto locked = lock_world();
  world().watched = memory;
}

void stall(bool stalled) {
  const auto locked = lock_world();
  world().stalled = stalled;
}

void run_requests() {
  const auto locked = lock_world();
  for (const auto& [number, queue_pair] : world().queue_pairs) run(*queue_pair);
}

void break_responders() {
  const auto locked = lock_world();
  for (const auto& [number, queue_pair] : world().queue_pairs) {
    if (queue_pair->access != 0) queue_pair->qp_base.state = IBV_QPS_ERR;
  }
}

std::vector<std::string> take_violations() {
  const auto locked = lock_world();
  return std::exchange(world().violations, {});
}

Census census() {
  const auto locked = lock_world();
  Census counted = world().census;
  counted.bound_windows = count_windows([](const Window& /*window*/) { return true; });
  counted.keys = world().keys.size();
  for (const auto& [number, region] : world().regions) {
    if ((region->access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)) != 0) ++counted.remote_regions;
  }
  return counted;
}

}  // namespace farseal::fake_rdma
