// The small pieces under the memory node and its tenants.
#include <gcrypt.h>
#include <gmock/gmock.h>
#include <sys/resource.h>

#include <random>

#include "fabric/cluster/contents.h"
#include "fabric/cluster/free_rooms.h"
#include "fabric/etcd/address.h"
#include "fabric/wire/conversation.h"
#include "fabric/wire/node_address.h"
#include "memnode/ledger.h"

namespace farseal::test {
namespace {

using testing::HasSubstr;
using wire::Block;
using wire::Conversation;
using wire::Message;

std::vector<u8> from_hex(std::string_view digits) {
  std::vector<u8> bytes;
  for (; !digits.empty(); digits.remove_prefix(2))
    bytes.push_back(std::stoi(std::string(digits.substr(0, 2)), nullptr, 16));
  return bytes;
}

Block block(std::string_view digits) {
  Block result{};
  std::ranges::copy(from_hex(digits), result.begin());
  return result;
}

TEST(Cmac, GivesTheVectorsOfRfc4493) {
  const secure::Cmac cmac(block("2b7e151628aed2a6abf7158809cf4f3c"));
  const std::vector<u8> message = from_hex(
      "6bc1bee22e409f96e93d7e117393172aae2d8a571e03ac9c9eb76fac45af8e51"
      "30c81c46a35ce411e5fbc1191a0a52eff69f2445df4f9b17ad2b417be66c3710");
  EXPECT_EQ(cmac.tag({}), block("bb1d6929e95937287fa37d129b756746"));
  EXPECT_EQ(cmac.tag(std::span(message).first(16)), block("070a16b46b4d4144f79bdd9dd04a287c"));
  EXPECT_EQ(cmac.tag(std::span(message).first(40)), block("dfa66747de9ae63030ca32611497c827"));
  EXPECT_EQ(cmac.tag(message), block("51f0bebf7e3b9d92fc49741779363cfe"));
}

TEST(Cmac, AgreesWithLibgcrypt) {
  gcry_check_version(nullptr);
  std::independent_bits_engine<std::mt19937, 8, u32> random;
  for (size_t length = 0; length < 200; ++length) {
    Block key{};
    std::vector<u8> message(length);
    std::ranges::generate(key, std::ref(random));
    std::ranges::generate(message, std::ref(random));
    gcry_mac_hd_t handle = nullptr;
    ASSERT_EQ(gcry_mac_open(&handle, GCRY_MAC_CMAC_AES, 0, nullptr), 0);
    gcry_mac_setkey(handle, key.data(), key.size());
    gcry_mac_write(handle, message.data(), message.size());
    EXPECT_EQ(gcry_mac_verify(handle, secure::Cmac(key).tag(message).data(), key.size()), 0) << length;
    EXPECT_EQ(secure::Cmac(key, false).tag(message), secure::Cmac(key).tag(message)) << length;
    gcry_mac_close(handle);
  }
}

TEST(Conversation, TakesEachMessageOnceInOrderAndFromThePeer) {
  Conversation tenant(wire::Side::tenant, {1}, {}, {});
  Conversation node(wire::Side::node, {1}, {}, {});
  const Message first = tenant.sign(Message::of(wire::Ask{4096, 1}));
  const Message second = tenant.sign(Message::of(wire::Ask{4096, 1}));
  Message altered = first;
  altered.body[8] = 2;
  EXPECT_FALSE(node.accept(altered));
  EXPECT_FALSE(node.accept(second));
  EXPECT_FALSE(tenant.accept(first));
  EXPECT_FALSE(Conversation(wire::Side::node, {2}, {}, {}).accept(first));
  EXPECT_FALSE(Conversation(wire::Side::node, {1}, {}, {{1}}).accept(first));
  EXPECT_TRUE(node.accept(first));
  EXPECT_FALSE(node.accept(first));
  EXPECT_TRUE(node.accept(second));
}

TEST(NodeAddress, ReadsWhatPeopleType) {
  EXPECT_EQ(fabric::NodeAddress::parse(" TCP://Node-1:7100/ ").url(), "tcp://node-1:7100");
  EXPECT_EQ(fabric::NodeAddress::parse("\ttcp://node:1\r\n").url(), "tcp://node:1");
  EXPECT_EQ(fabric::NodeAddress::parse("rdma://[FE80::1%enP1s0]:1").host, "fe80::1%enP1s0");
  for (const char* bad : {"", "node:1", "udp://a:1", "tcp://a", "tcp://:1", "tcp://a:65536", "tcp://a:-1",
                          "tcp://a:", "tcp://::1:1", "tcp://[a]:1", "tcp://a:1/b", "tcp://a,b:1"}) {
    EXPECT_THROW(fabric::NodeAddress::parse(bad), std::runtime_error) << bad;
  }
}

TEST(PoolAddress, ReadsWhatPeopleType) {
  const auto address = pool::Address::parse(" ETCD://one, two:7 ,[::1]/Rack-1\r\n");
  EXPECT_THAT(address.endpoints, testing::ElementsAre("one:2379", "two:7", "[::1]:2379"));
  EXPECT_EQ(address.name, "Rack-1");
}

std::vector<fabric::Credential> tenants(const std::string& text) {
  return fabric::parse_tenants({"tenants file", "t", text});
}

TEST(Tenants, EveryWayOfSavingGivesTheSame) {
  const std::string secret = "00112233445566778899aabbccddeeff";
  std::string wide = "\xff\xfe";
  for (const char letter : "ab " + secret + " 1.5g\r\n") wide += {letter, '\0'};
  for (const std::string& text :
       {"ab " + secret + " 1536M",
        "\xef\xbb\xbf FORMAT 1\r\n\r\n\tAB\xc2\xa0" + secret + "  1.5 GiB # caf\xc3\xa9\r\n",
        std::string("# old Mac\rab 00112233445566778899AABBCCDDEEFF 1610612736\r"), wide}) {
    const auto found = tenants(text);
    ASSERT_EQ(found.size(), 1);
    EXPECT_EQ(found[0].name, "ab");
    EXPECT_EQ(found[0].secret, block(secret));
    EXPECT_EQ(found[0].quota_bytes, 1536 * mib);
  }
}

TEST(Tenants, CredentialsCanBeJoined) {
  const std::string secret(32, '0');
  const auto found = tenants("format 1\na " + secret + "\n\xef\xbb\xbf" + "format 1\r\nb " + secret + " 1k");
  ASSERT_EQ(found.size(), 2);
  EXPECT_EQ(found[0].quota_bytes, fabric::Credential::no_quota);
  EXPECT_EQ(found[1].name, "b");
  EXPECT_EQ(found[1].quota_bytes, kib);
}

TEST(Tenants, AFileHasAtMostOneMib) {
  std::string text = std::string(wire::longest_tenant_name, 'a') + " " + std::string(32, '0');
  text.resize(mib, ' ');
  EXPECT_EQ(tenants(text).size(), 1);
  const auto is_too_large = testing::ThrowsMessage<std::runtime_error>(HasSubstr("larger than 1 MiB"));
  EXPECT_THAT([&] { tenants(text + " "); }, is_too_large);
  EXPECT_THAT([] { fabric::read_tenants("/dev/zero"); }, is_too_large);
  EXPECT_THAT([] { fabric::read_credential("/dev/zero"); }, is_too_large);
}

TEST(Tenants, AFaultIsNamedWithItsLineAndNoSecret) {
  const std::string good = "a " + std::string(32, 'e');
  const std::vector<std::pair<std::string, const char*>> faults{
      {good + " 500.000", "a quota is a size"},
      {good + " 1,5g", "a quota is a size"},
      {std::string(63, 'n') + good, "up to 63 letters"},
      {good + "\nformat 2", "line 2: this release reads only"},
      {"format " + std::string(32, 'e'), "`format` cannot be a name"},
      {"# nobody", "names no tenant"},
      {"format 2\n" + good, "line 1: this release reads only"},
      {"\n\na", "line 3: expected NAME"},
      {good + "e", "32 or 64 hexadecimal"},
      {good + " 1x", "a quota is a size"},
      {good + " -1", "a quota is a size"},
      {good + " 1 000", "a quota is a size"},
      {good + " nan", "a quota is a size"},
      {"\xc3\xa9" + good, "a name is"},
      {good + "\r\n" + good, "line 2: a is listed twice"}};
  for (const auto& [text, cause] : faults) {
    EXPECT_THAT([text = text] { tenants(text); },
                testing::ThrowsMessage<std::runtime_error>(AllOf(HasSubstr(cause), Not(HasSubstr("eeee")))));
  }
}

TEST(Ledger, NeverGrantsAPageTwiceAndMergesWhatComesBack) {
  constexpr u64 pages = 500;
  memnode::Ledger ledger(pages * page_bytes,
                         tenants("a " + std::string(32, '0') + " 1m\nb " + std::string(32, '0')));
  std::mt19937 random;
  std::vector<bool> taken(pages);
  std::vector<std::pair<memnode::Account*, memnode::Range>> held;
  const auto flip = [&](memnode::Range range, bool to) {
    for (u64 page = range.offset / page_bytes; page < (range.offset + range.bytes) / page_bytes; ++page) {
      ASSERT_NE(taken.at(page), to);
      taken[page] = to;
    }
  };
  for (int step = 0; step < 5000 || !held.empty(); ++step) {
    if (step < 5000 && (held.empty() || random() % 5 < 3)) {
      memnode::Account& account = *ledger.accounts()[random() % 2];
      const memnode::Range range =
          ledger.take(account, (1 + random() % 3) * page_bytes, 1 + random() % 20).range;
      flip(range, true);
      if (range.bytes != 0) held.emplace_back(&account, range);
    } else {
      std::swap(held[random() % held.size()], held.back());
      ledger.give_back(*held.back().first, held.back().second);
      flip(held.back().second, false);
      held.pop_back();
    }
    ASSERT_LE(ledger.find("a")->held_bytes, mib);
    ASSERT_EQ(ledger.free_bytes(), std::ranges::count(taken, false) * page_bytes);
  }
  EXPECT_EQ(ledger.take(*ledger.find("b"), pages * page_bytes, ~u64{0}).range.bytes, pages * page_bytes);
}

TEST(FreeRooms, AStaleCopysRoomIsReusedOnlyInALaterGenerationOfItsSession) {
  fabric::FreeRooms free_rooms;
  free_rooms.begin(1);
  free_rooms.add({});
  free_rooms.give_back(free_rooms.take(0).value());
  fabric::Copy stale = free_rooms.take(0).value();
  stale.state = fabric::Copy::State::stale;
  free_rooms.give_back(stale);
  EXPECT_FALSE(free_rooms.has_any());
  free_rooms.begin(3);
  const fabric::Copy copy = free_rooms.take(0).value();
  EXPECT_FALSE(free_rooms.clear(5, true));
  EXPECT_TRUE(free_rooms.clear(5, false));
  free_rooms.begin(5);
  free_rooms.give_back(copy);
  EXPECT_FALSE(free_rooms.has_any());
}

// What a scrub would check in the first two slots, after a sealed page and a piece have been written there.
std::vector<fabric::Written> written_with_address_space(rlim_t bytes) {
  const fabric::Digester digester;
  const std::array<u8, fabric::piece_bytes> piece{};
  fabric::Contents contents{};
  rlimit usual{};
  getrlimit(RLIMIT_AS, &usual);
  const rlimit lowered{std::min(bytes, usual.rlim_cur), usual.rlim_max};
  setrlimit(RLIMIT_AS, &lowered);
  contents.record_sealed(0, {.tweak = {}, .key_serial = 7});
  contents.record_part(secure::sealed_bytes, piece, digester);
  setrlimit(RLIMIT_AS, &usual);
  std::vector<fabric::Written> written;
  for (const size_t slot : {0, 1}) contents.list(slot, written);
  contents.free_tables();
  return written;
}

TEST(Contents, WithNoMemoryForItsTablesStillListsEverySlotAndSaysSo) {
  const std::vector<fabric::Written> checked = written_with_address_space(RLIM_INFINITY);
  ASSERT_EQ(checked.size(), 2U);
  EXPECT_TRUE(checked[0].seal.key_serial == 7 && checked[1].digest != 0);
  EXPECT_FALSE(fabric::Contents::has_lacked_memory());

  // In a process of its own, since the flag is never lowered.
  const auto run_short = [] {
    const std::vector<fabric::Written> unchecked = written_with_address_space(0);
    const auto is_whole_and_unchecked = [](const fabric::Written& each) {
      return each.length == secure::sealed_bytes && each.digest == 0 && each.seal.key_serial == 0;
    };
    _exit(std::ranges::count_if(unchecked, is_whole_and_unchecked) == 2 &&
                  fabric::Contents::has_lacked_memory()
              ? 0
              : 1);
  };
  EXPECT_EXIT(run_short(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace farseal::test
