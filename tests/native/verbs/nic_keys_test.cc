#include "fabric/verbs/nic_keys.h"

#include <numeric>

#include "tests/native/verbs/rig.h"

namespace farseal::test {
namespace {

using verbs::NicKeys;

const std::string good_text = fake_rdma::nic_keys_text;

std::string with(const std::string& from, const std::string& to) {
  return std::string(good_text).replace(good_text.find(from), from.size(), to);
}

std::vector<u8> wrapped_by(const NicKeys& keys, std::span<const u8> plain) {
  std::vector<u8> wrapped(plain.size() + NicKeys::wrapping_bytes);
  keys.wrap(plain, wrapped);
  return wrapped;
}

// RFC 3394, section 4.1.
TEST(NicKeyFile, WrapsAsThePublishedVectorDoes) {
  const NicKeys keys(
      TextFile(with("a0a1a2a3a4a5a6a7a8a9aaabacadaeaf", "000102030405060708090a0b0c0d0e0f")).path);
  std::array<u8, 16> plain{};
  for (size_t index = 0; index < plain.size(); ++index) plain[index] = static_cast<u8>(0x11 * index);
  EXPECT_EQ(wrapped_by(keys, plain),
            (std::vector<u8>{0x1f, 0xa6, 0x8b, 0x0a, 0x81, 0x12, 0xb4, 0x47, 0xae, 0xf3, 0x4b, 0xd8,
                             0xfb, 0x5a, 0x7b, 0x82, 0x9d, 0x3e, 0x86, 0x23, 0x71, 0xd2, 0xcf, 0xe5}));
}

TEST(NicKeyFile, ReadsTheSameHoweverItWasTyped) {
  const NicKeys plain(TextFile{good_text}.path);
  std::vector<u8> credential(NicKeys::credential_bytes);
  std::iota(credential.begin(), credential.end(), 0x40);

  const NicKeys untidy(TextFile("\xef\xbb\xbf FORMAT  1\r\n\r\n# for this host\r\n"
                                "\tImport-KEK  A0:A1:A2:A3 0xA4A5A6A7 a8a9aaab acadAEAF  \r\n"
                                "IMPORT-KEK-ID 0X05 # not 6\r\n"
                                "Credential 40414243 44454647 48494A4B 4C4D4E4F 50515253"
                                " 54555657 58595A5B 5C5D5E5F 60616263 64656667\r\n"
                                "credential-id\t003")
                           .path);
  for (const NicKeys* keys : {&plain, &untidy}) {
    EXPECT_EQ(keys->credential_id(), 3U);
    EXPECT_EQ(keys->import_kek_id(), 5U);
    EXPECT_TRUE(std::ranges::equal(keys->credential(), credential));
  }
  EXPECT_EQ(wrapped_by(untidy, credential), wrapped_by(plain, credential));
}

TEST(NicKeyFile, NamesTheLineAndTheCauseButNoSecret) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {with("format 1", "format 2"), "line 1: this release reads only `format 1`"},
      {with("id 3", "id 16777216"), "line 2: credential-id must be a number from 0 to 16777215"},
      {with("id 3", "id -1"), "line 2: credential-id must be a number"},
      {with("id 3", "id 1 2"), "line 2: credential-id must be a number"},
      {with("id 5", "id"), "line 4: import-kek-id must be a number"},
      {with("6667", "666"), "line 3: credential must be 80 hex digits"},
      {with("6667", "666768"), "line 3: credential must be 80 hex digits"},
      {with("6667", "666g"), "line 3: credential must be 80 hex digits"},
      {with("aeaf", "aeafb"), "line 5: import-kek must be 32 or 64 hex digits"},
      {with("credential 40", "40"), "line 3: expected credential-id, credential,"},
      {good_text + "credential-id 3", "line 6: credential-id is given twice"},
      {with("import-kek-id", "#"), "it has no line for import-kek-id"},
      {"", "it has no line for credential-id"}};
  for (const auto& [text, expected] : cases) {
    const TextFile file(text);
    const std::string error = error_of([&] { NicKeys{file.path}; });
    EXPECT_THAT(error, testing::AllOf(HasSubstr(file.path), HasSubstr(expected)));
    EXPECT_THAT(error, testing::Not(testing::ContainsRegex("4c4d4e|a1a2a3")));
  }
}

TEST(NicKeyFile, AMissingOneStopsTheTransportAtOnce) {
  const fabric::Transport::Settings settings{.local_memory = {}, .offload = true, .nic_keys = "/absent/keys"};
  EXPECT_THAT(error_of([&] { fabric::make_verbs_transport(settings); }),
              HasSubstr("/absent/keys: No such file"));
}

}  // namespace
}  // namespace farseal::test
