#include "extensions/pki/certificates.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <unistd.h>

#include <algorithm>

#include "base/posix/descriptor.h"
#include "base/posix/error.h"

namespace farseal::pki {
namespace {

using Stream = Owned<BIO, BIO_free>;

constexpr std::string_view format_line = "Farseal identity, format 1";
constexpr long day_seconds = 24 * 3600;
constexpr int lifetime_days = 20 * 365;

Certificate sign(EVP_PKEY& subject, const std::string& name, u64 serial, EVP_PKEY& signer,
                 const X509* issuer) {
  Certificate made(X509_new());
  X509* const raw = made.get();
  const Owned<X509_EXTENSION, X509_EXTENSION_free> constraint(
      X509V3_EXT_conf_nid(nullptr, nullptr, NID_basic_constraints,
                          issuer != nullptr ? "critical,CA:FALSE" : "critical,CA:TRUE,pathlen:0"));
  require(made && constraint && X509_set_version(raw, X509_VERSION_3) == 1 &&
              ASN1_INTEGER_set_uint64(X509_get_serialNumber(raw), serial) == 1 &&
              X509_gmtime_adj(X509_getm_notBefore(raw), -day_seconds) != nullptr &&
              X509_time_adj_ex(X509_getm_notAfter(raw), lifetime_days, 0, nullptr) != nullptr &&
              X509_NAME_add_entry_by_NID(X509_get_subject_name(raw), NID_commonName, MBSTRING_ASC,
                                         reinterpret_cast<const u8*>(name.c_str()), -1, -1, 0) == 1 &&
              X509_set_issuer_name(raw, X509_get_subject_name(issuer != nullptr ? issuer : raw)) == 1 &&
              X509_set_pubkey(raw, &subject) == 1 && X509_add_ext(raw, constraint.get(), -1) == 1 &&
              X509_sign(raw, &signer, nullptr) > 0,
          "make a certificate");
  return made;
}

}  // namespace

void require(bool holds, const char* action) {
  if (holds) return;
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  posix::fail("cannot ", action, ": ", reason != nullptr ? reason : "OpenSSL gave no reason");
}

Key generate_key() {
  Key key(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"));
  require(key != nullptr, "make a key");
  return key;
}

PublicKey public_part(EVP_PKEY& key) {
  PublicKey bytes{};
  size_t size = bytes.size();
  require(EVP_PKEY_get_raw_public_key(&key, bytes.data(), &size) == 1, "read a public key");
  return bytes;
}

Key key_from(const PublicKey& bytes) {
  Key key(EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, nullptr, bytes.data(), bytes.size()));
  require(key != nullptr, "read a public key");
  return key;
}

Identity Identity::create_root(const std::string& name) {
  Key key = generate_key();
  Certificate certificate = sign(*key, name, 1, *key, nullptr);
  return {std::move(key), std::move(certificate)};
}

Certificate Identity::issue(EVP_PKEY& subject, const std::string& name, u64 serial) const {
  return sign(subject, name, serial, *key, certificate.get());
}

void check_name(const std::string& name) {
  const auto is_plain = [](char c) {
    return (c > 0 && std::isalnum(c) != 0) || c == '.' || c == '-' || c == '_';
  };
  if (name.empty() || name.size() > 63 || !std::ranges::all_of(name, is_plain))
    posix::fail("a machine's name is up to 63 letters, digits, dots, dashes and underscores");
}

std::string name_in(const X509& certificate) {
  std::array<char, 128> name{};
  X509_NAME_get_text_by_NID(X509_get_subject_name(&certificate), NID_commonName, name.data(), name.size());
  return name.data();
}

u64 serial_of(const X509& certificate) {
  u64 serial = 0;
  require(ASN1_INTEGER_get_uint64(&serial, X509_get0_serialNumber(&certificate)) == 1,
          "read a serial number");
  return serial;
}

std::vector<u8> encode(const X509& certificate) {
  std::vector<u8> bytes(std::max(i2d_X509(&certificate, nullptr), 0));
  u8* end = bytes.data();
  require(!bytes.empty() && i2d_X509(&certificate, &end) > 0, "encode a certificate");
  return bytes;
}

Certificate decode(std::span<const u8> bytes) {
  const u8* start = bytes.data();
  Certificate certificate(d2i_X509(nullptr, &start, static_cast<long>(bytes.size())));
  require(certificate != nullptr, "read a certificate");
  return certificate;
}

IdentityFile IdentityFile::read(const std::string& path) {
  const posix::Descriptor file(posix::checked(open(path.c_str(), O_RDONLY | O_CLOEXEC), "open ", path));
  const Stream stream(BIO_new_fd(file.get(), BIO_NOCLOSE));
  std::array<char, 128> first{};
  require(stream != nullptr, "read a file");
  BIO_gets(stream.get(), first.data(), first.size());
  std::string_view line = first.data();
  if (line.starts_with("\xef\xbb\xbf")) line.remove_prefix(3);
  if (line.substr(0, line.find_last_not_of(" \r\n") + 1) != format_line)
    posix::fail(path, " does not start with the line '", format_line, "'");

  const auto no_password = [](char*, int, int, void*) { return -1; };
  IdentityFile found;
  found.identity.key.reset(PEM_read_bio_PrivateKey(stream.get(), nullptr, no_password, nullptr));
  found.identity.certificate.reset(PEM_read_bio_X509(stream.get(), nullptr, no_password, nullptr));
  found.authority.reset(PEM_read_bio_X509(stream.get(), nullptr, no_password, nullptr));
  const Identity& own = found.identity;
  const bool is_whole =
      own.key && own.certificate && X509_check_private_key(own.certificate.get(), own.key.get()) == 1;
  ERR_clear_error();
  if (!is_whole) posix::fail(path, " is damaged: it needs a key and that key's certificate");
  return found;
}

void IdentityFile::write(const std::string& path, const Identity& identity, const X509* authority) {
  const posix::Descriptor file(
      posix::checked(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), "create ", path));
  const Stream stream(BIO_new_fd(file.get(), BIO_NOCLOSE));
  const bool written = stream && BIO_printf(stream.get(), "%s\n", std::string(format_line).c_str()) > 0 &&
                       PEM_write_bio_PrivateKey(stream.get(), identity.key.get(), nullptr, nullptr, 0,
                                                nullptr, nullptr) == 1 &&
                       PEM_write_bio_X509(stream.get(), identity.certificate.get()) == 1 &&
                       (authority == nullptr || PEM_write_bio_X509(stream.get(), authority) == 1) &&
                       fsync(file.get()) == 0;
  if (written) return;
  const int error = errno;
  unlink(path.c_str());
  posix::fail("cannot write ", path, ": ", std::strerror(error));
}

}  // namespace farseal::pki
