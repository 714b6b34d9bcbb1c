#include "extensions/handoff/authority.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/posix/log.h"
#include "base/posix/mapping.h"
#include "base/posix/random.h"

namespace farseal::handoff {
namespace {

constexpr u64 protocol_version = 1;
constexpr u64 caller_patience_ns = 10'000'000'000;
constexpr size_t longest_certificate = 4096;
constexpr size_t id_digits = 20;

constexpr const char* own_file = "/authority.pem";
constexpr const char* machines_file = "/machines.pem";
constexpr const char* measurements_file = "/measurements";
constexpr const char* last_id_file = "/last-id";
constexpr std::string_view format_line = "format 1\n";

struct Application {
  u64 version;
  Measurement measurement;
  pki::PublicKey key;
};

void append(const std::string& path, int flags, const std::string& text) {
  const posix::Descriptor file(
      posix::checked(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | flags, 0600), "open ", path));
  const bool written =
      write(file.get(), text.data(), text.size()) == std::ssize(text) && fsync(file.get()) == 0;
  posix::checked(written ? 0 : -1, "write ", path);
}

std::string padded(u64 id) {
  const std::string digits = std::to_string(id);
  return std::string(format_line) + std::string(id_digits - digits.size(), '0') + digits + "\n";
}

// The file is read each time, so that a change needs no restart.
bool is_allowed(const std::string& folder, const Measurement& measurement) {
  std::ifstream file(folder + measurements_file);
  const std::string wanted = to_hex(measurement);
  for (std::string line; std::getline(file, line);) {
    std::string word;
    std::istringstream(line) >> word;
    if (strcasecmp(word.c_str(), wanted.c_str()) == 0) return true;
  }
  return false;
}

}  // namespace

Measurement measure(const std::string& path) {
  const posix::Descriptor file(posix::checked(open(path.c_str(), O_RDONLY | O_CLOEXEC), "open ", path));
  const pki::Owned<EVP_MD_CTX, EVP_MD_CTX_free> hash(EVP_MD_CTX_new());
  pki::require(hash && EVP_DigestInit(hash.get(), EVP_sha256()) == 1, "start a hash");
  std::vector<u8> block(256 * kib);
  while (const ssize_t bytes = posix::checked(read(file.get(), block.data(), block.size()), "read ", path))
    pki::require(EVP_DigestUpdate(hash.get(), block.data(), bytes) == 1, "hash a file");
  Measurement digest{};
  pki::require(EVP_DigestFinal(hash.get(), digest.data(), nullptr) == 1, "hash a file");
  return digest;
}

std::string to_hex(const Measurement& measurement) {
  std::string text;
  for (const u8 byte : measurement) text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  return text;
}

// Two roots, so that a machine's certificate is of no use as an admitted node's.
void Authority::create(const std::string& folder) {
  if (std::error_code unknown; mkdir(folder.c_str(), 0700) != 0) {
    posix::checked(errno == EEXIST ? 0 : -1, "create ", folder);
    if (!std::filesystem::is_directory(folder, unknown) || !std::filesystem::is_empty(folder, unknown))
      posix::fail(folder, " is not a new or empty folder");
  }
  pki::IdentityFile::write(folder + own_file, pki::Identity::create_root("Farseal authority"));
  pki::IdentityFile::write(folder + machines_file, pki::Identity::create_root("Farseal machines"));
  append(folder + measurements_file, O_CREAT | O_EXCL, std::string(format_line));
  append(folder + last_id_file, O_CREAT | O_EXCL, padded(1));  // id 1 is the authority's own
}

void Authority::enrol(const std::string& folder, const std::string& name, const std::string& machine_file) {
  pki::check_name(name);
  const pki::Identity machines = pki::IdentityFile::read(folder + machines_file).identity;
  pki::Identity machine{pki::generate_key(), nullptr};
  machine.certificate = machines.issue(*machine.key, name, posix::random_value<u64>());
  pki::IdentityFile::write(machine_file, machine,
                           pki::IdentityFile::read(folder + own_file).identity.certificate.get());
}

void Authority::allow(const std::string& folder, const Measurement& measurement) {
  if (!is_allowed(folder, measurement))
    append(folder + measurements_file, 0, "\n" + to_hex(measurement) + "\n");
}

Authority::Authority(std::string folder, const std::string& listen)
    : folder_(std::move(folder)),
      identity_(pki::IdentityFile::read(folder_ + own_file).identity),
      trust_(identity_, *pki::IdentityFile::read(folder_ + machines_file).identity.certificate),
      server_(listen, [this](posix::Descriptor socket, int cancel) {
        admit({std::move(socket), trust_, SealedLink::Role::listener, caller_patience_ns, cancel});
      }) {}

// The id is written to disk under a lock before it is given out, so that neither a crash nor a second
// authority process can repeat an id.
u64 Authority::next_node_id() const {
  const std::string path = folder_ + last_id_file;
  const posix::Descriptor file(posix::checked(open(path.c_str(), O_RDWR | O_CLOEXEC), "open ", path));
  posix::checked(flock(file.get(), LOCK_EX), "lock ", path);
  std::string text(2 * padded(0).size(), '\0');
  text.resize(posix::checked(read(file.get(), text.data(), text.size()), "read ", path));
  const u64 last =
      text.size() > format_line.size() ? std::strtoull(&text[format_line.size()], nullptr, 10) : 0;
  if (last == 0 || text != padded(last)) posix::fail(path, " is damaged, so no id is known to be unused");
  text = padded(last + 1);
  const bool written =
      pwrite(file.get(), text.data(), text.size(), 0) == std::ssize(text) && fdatasync(file.get()) == 0;
  posix::checked(written ? 0 : -1, "write ", path);
  return last + 1;
}

void Authority::admit(SealedLink link) {
  const auto application = link.receive<Application>();
  const std::string name = pki::name_in(link.peer());
  pki::Certificate issued;
  try {
    if (application.version != protocol_version) posix::fail("it speaks another version of the protocol");
    if (!is_allowed(folder_, application.measurement)) {
      posix::fail("the software's measurement, ", to_hex(application.measurement),
                  ", is not allowed; `farseal authority allow` adds one");
    }
    issued = identity_.issue(*pki::key_from(application.key), name, next_node_id());
  } catch (const std::runtime_error& error) {
    posix::log("refused ", name, ": ", error.what());
    return link.send_verdict(error.what());
  }
  link.send_verdict("");
  link.send_list(pki::encode(*issued));
}

Admission join(const std::string& authority_url, const std::string& machine_file,
               const Measurement& measurement, u64 patience_ns) {
  pki::IdentityFile machine = pki::IdentityFile::read(machine_file);
  if (!machine.authority)
    posix::fail(machine_file, " is not a machine's file; `farseal authority enrol` makes one");
  try {
    SealedLink link =
        SealedLink::call(authority_url, pki::Trust(machine.identity, *machine.authority), patience_ns);
    if (X509_cmp(&link.peer(), machine.authority.get()) != 0)
      posix::fail("it is a node, and not the authority");
    pki::Key key = pki::generate_key();
    link.send(Application{protocol_version, measurement, pki::public_part(*key)});
    if (const std::string refusal = link.receive_verdict(); !refusal.empty()) posix::fail(refusal);
    return {{std::move(key), pki::decode(link.receive_list<u8>(longest_certificate))},
            std::move(machine.authority)};
  } catch (const std::runtime_error& error) {
    posix::fail("the authority at ", authority_url, " did not admit this node: ", error.what());
  }
}

}  // namespace farseal::handoff
