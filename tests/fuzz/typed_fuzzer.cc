// The files and addresses that people type. A file means the same however an editor saves it, and an address
// means the same as the form in which it is printed.
#include "fabric/etcd/address.h"
#include "fabric/verbs/nic_keys.h"
#include "fabric/wire/credential.h"
#include "fabric/wire/node_address.h"
#include "tests/fuzz/input.h"

namespace farseal::fuzz {
namespace {

std::string chars_of(std::span<const u8> bytes) { return {bytes.begin(), bytes.end()}; }

// These give all that the text means, or throw.
std::string read_tenants(const std::string& text) {
  std::string meaning;
  for (const fabric::Credential& tenant : fabric::parse_tenants({"tenants file", "t", text})) {
    require(!tenant.name.empty() && tenant.name.size() <= wire::longest_tenant_name);
    meaning += tenant.name + " " + chars_of(tenant.secret) + std::to_string(tenant.quota_bytes) + "\n";
  }
  return meaning;
}

std::string path_of_file_with(const std::string& text) {
  static const posix::Descriptor file = posix::create_shared_memory("typed", 0);
  require(ftruncate(file.get(), 0) == 0 &&
          std::cmp_equal(pwrite(file.get(), text.data(), text.size(), 0), text.size()));
  return "/proc/self/fd/" + std::to_string(file.get());
}

std::string read_credential(const std::string& text) {
  const fabric::Credential credential = fabric::read_credential(path_of_file_with(text));
  return credential.name + " " + chars_of(credential.secret);
}

std::string read_nic_keys(const std::string& text) {
  const verbs::NicKeys keys(path_of_file_with(text));
  std::array<u8, verbs::NicKeys::credential_bytes + verbs::NicKeys::wrapping_bytes> wrapped{};
  keys.wrap(keys.credential(), wrapped);
  return std::to_string(keys.credential_id()) + " " + std::to_string(keys.import_kek_id()) +
         chars_of(wrapped);
}

// As UTF-16 with a byte-order mark, in capitals, with CRLF and wider spaces.
std::string saved_on_windows(const std::string& ascii) {
  std::string saved = "\xff\xfe";
  char last = 0;
  for (const char letter : ascii) {
    if (letter == '\n' && last != '\r') saved += {'\r', '\0'};
    if (letter == ' ') saved += {'\t', '\0'};
    saved += {static_cast<char>(std::toupper(letter)), '\0'};
    last = letter;
  }
  return saved;
}

void check_file(std::string (*read)(const std::string&), const std::string& text) {
  const auto outcome = [read](const std::string& saved) -> std::string {
    try {
      return read(saved);
    } catch (const std::runtime_error& error) {
      return error.what();
    }
  };
  const std::string first = outcome(text);
  if (std::ranges::all_of(text, [](u8 byte) { return byte < 0x80; }))
    require(outcome(saved_on_windows(text)) == first);
}

template <typename Address>
std::optional<Address> parsed(const std::string& url) {
  return posix::or_error(std::optional<Address>(), [&] { return Address::parse(url); });
}

void check_node_url(const std::string& url) {
  if (const auto address = parsed<fabric::NodeAddress>(url))
    require(parsed<fabric::NodeAddress>(address->url()) == address);
}

void check_pool_url(const std::string& url) {
  const auto address = parsed<pool::Address>(url);
  if (!address) return;
  std::string printed = "etcd://";
  for (const std::string& endpoint : address->endpoints) {
    require(endpoint.find_first_of(std::string_view("/@?#\\ \0", 7)) ==
            std::string::npos);  // it goes into libcurl's URL
    printed += endpoint + ",";
  }
  printed.back() = '/';
  const auto again = parsed<pool::Address>(printed + address->name);
  require(again && again->endpoints == address->endpoints && again->name == address->name);
}

void run(Input input) {
  constexpr std::array readers{read_tenants, read_credential, read_nic_keys};
  const size_t choice = input.next<u8>() % (readers.size() + 2);
  const std::string text = chars_of(input.take_all());
  if (choice < readers.size()) return check_file(readers[choice], text);
  choice == readers.size() ? check_node_url(text) : check_pool_url(text);
}

}  // namespace
}  // namespace farseal::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT: libFuzzer's name
  farseal::fuzz::run({data, size});
  return 0;
}
