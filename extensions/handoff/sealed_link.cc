#include "extensions/handoff/sealed_link.h"

#include <openssl/err.h>

#include "base/posix/error.h"
#include "extensions/handoff/server.h"

namespace farseal::handoff {
namespace {

constexpr size_t tag_bytes = 16;
constexpr size_t key_bytes = 32;
constexpr size_t longest_refusal = 1024;
constexpr std::string_view exporter_label = "EXPORTER-farseal-link-1";

// Runs the cipher with `number` as the nonce, in pieces whose lengths fit an int. `to` may equal `from`.
bool transform(EVP_CIPHER_CTX* cipher, u64 number, std::span<const u8> from, u8* to) {
  const std::array<u64, 2> nonce{number, 0};
  bool ok = EVP_CipherInit_ex(cipher, nullptr, nullptr, nullptr, reinterpret_cast<const u8*>(nonce.data()),
                              -1) == 1;
  for (size_t done = 0; ok && done < from.size(); done += gib) {
    int written = 0;
    ok = EVP_CipherUpdate(cipher, to + done, &written, &from[done],
                          static_cast<int>(std::min(from.size() - done, gib))) == 1;
  }
  return ok;
}

}  // namespace

SealedLink::SealedLink(posix::Descriptor socket, const pki::Trust& trust, Role role, u64 patience_ns,
                       int cancel)
    : socket_(std::move(socket)), patience_ns_(patience_ns), cancel_(cancel) {
  const pki::Owned<SSL, SSL_free> tls(SSL_new(trust.get()));
  pki::require(tls && sealing_ && opening_, "set TLS up");
  shake_hands(*tls, role);
  peer_.reset(SSL_get1_peer_certificate(tls.get()));

  std::array<u8, 2 * key_bytes> keys{};
  const size_t own = role == Role::caller ? 0 : key_bytes;
  const bool ok =
      peer_ &&
      SSL_export_keying_material(tls.get(), keys.data(), keys.size(), exporter_label.data(),
                                 exporter_label.size(), nullptr, 0, 0) == 1 &&
      EVP_EncryptInit_ex(sealing_.get(), EVP_aes_256_gcm(), nullptr, &keys[own], nullptr) == 1 &&
      EVP_DecryptInit_ex(opening_.get(), EVP_aes_256_gcm(), nullptr, &keys[key_bytes - own], nullptr) == 1;
  wipe(keys.data(), keys.size());
  pki::require(ok, "derive the connection's keys");
}

SealedLink SealedLink::call(const std::string& url, const pki::Trust& trust, u64 patience_ns) {
  const std::vector<posix::SocketAddress> candidates = resolve_tcp(url);
  for (size_t index = 0;; ++index) {
    posix::Descriptor socket;
    try {
      socket = posix::connect_tcp(candidates[index], posix::Deadline(patience_ns));
    } catch (const std::runtime_error&) {
      if (index + 1 == candidates.size()) throw;
      continue;
    }
    return {std::move(socket), trust, Role::caller, patience_ns};
  }
}

// OpenSSL gets whole records and no more, so it never reads what follows the handshake.
void SealedLink::shake_hands(SSL& tls, Role role) {
  const posix::Deadline in_time = deadline();
  BIO* incoming = BIO_new(BIO_s_mem());
  BIO* outgoing = BIO_new(BIO_s_mem());
  SSL_set_bio(&tls, incoming, outgoing);
  pki::require(incoming != nullptr && outgoing != nullptr, "set TLS up");
  role == Role::caller ? SSL_set_connect_state(&tls) : SSL_set_accept_state(&tls);

  // The listener sends one byte, which tells the caller that the caller's certificate was accepted.
  for (u8 welcome = 1;;) {
    ERR_clear_error();
    const int result = role == Role::caller ? SSL_read(&tls, &welcome, 1) : SSL_write(&tls, &welcome, 1);
    const int error = SSL_get_error(&tls, result);
    std::vector<u8> bytes(BIO_ctrl_pending(outgoing));
    BIO_read(outgoing, bytes.data(), static_cast<int>(bytes.size()));
    posix::send_all(socket_.get(), bytes, in_time);
    if (error == SSL_ERROR_NONE) return;
    if (const long verdict = SSL_get_verify_result(&tls); verdict != X509_V_OK)
      posix::fail("its certificate is not from our authority (", X509_verify_cert_error_string(verdict), ")");
    pki::require(error == SSL_ERROR_WANT_READ, "authenticate");

    constexpr size_t header_bytes = 5;
    bytes.resize(header_bytes);
    posix::receive_exactly(socket_.get(), bytes, in_time);
    if (bytes[1] != 3) posix::fail("it does not speak TLS");
    bytes.resize(header_bytes + (bytes[3] << 8 | bytes[4]));
    posix::receive_exactly(socket_.get(), std::span(bytes).subspan(header_bytes), in_time);
    BIO_write(incoming, bytes.data(), static_cast<int>(bytes.size()));
  }
}

void SealedLink::send_bytes(std::span<const u8> bytes) {
  std::vector<u8> sealed(bytes.size() + tag_bytes);
  int none = 0;
  pki::require(
      transform(sealing_.get(), sent_++, bytes, sealed.data()) &&
          EVP_EncryptFinal_ex(sealing_.get(), &sealed[bytes.size()], &none) == 1 &&
          EVP_CIPHER_CTX_ctrl(sealing_.get(), EVP_CTRL_GCM_GET_TAG, tag_bytes, &sealed[bytes.size()]) == 1,
      "seal a message");
  send_raw(sealed);
}

void SealedLink::receive_bytes(std::span<u8> bytes) {
  receive_raw(bytes);
  open(bytes);
}

void SealedLink::open(std::span<u8> bytes) {
  std::array<u8, tag_bytes> tag{};
  receive_raw(tag);
  int none = 0;
  if (transform(opening_.get(), received_++, bytes, bytes.data()) &&
      EVP_CIPHER_CTX_ctrl(opening_.get(), EVP_CTRL_GCM_SET_TAG, tag_bytes, tag.data()) == 1 &&
      EVP_DecryptFinal_ex(opening_.get(), tag.data(), &none) == 1)
    return;
  wipe(bytes.data(), bytes.size());
  posix::fail("a message failed its integrity check");
}

bool SealedLink::is_readable() const {
  pollfd watched{socket_.get(), POLLIN, 0};
  return poll(&watched, 1, 0) > 0;
}

u64 SealedLink::checked_count(u64 count, u64 most) {
  if (count > most) posix::fail("it sent too long a list");
  return count;
}

std::string SealedLink::receive_verdict() {
  const std::vector<char> text = receive_list<char>(longest_refusal);
  return {text.begin(), text.end()};
}

}  // namespace farseal::handoff
