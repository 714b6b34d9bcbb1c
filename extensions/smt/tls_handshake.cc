#include "extensions/smt/tls_handshake.h"

#include <openssl/err.h>

#include "base/posix/error.h"

namespace farseal::smt {
namespace {

constexpr const char* small_suite = "TLS_AES_128_GCM_SHA256";
constexpr const char* large_suite = "TLS_AES_256_GCM_SHA384";

}  // namespace

TlsHandshake::TlsHandshake(const Credentials& credentials) : tls_(SSL_new(credentials.tls())) {
  pki::require(tls_ != nullptr, "set TLS up");
  SSL_set_bio(tls_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  pki::require(SSL_get_rbio(tls_.get()) != nullptr && SSL_get_wbio(tls_.get()) != nullptr &&
                   SSL_set_ciphersuites(tls_.get(), Text(small_suite, ":", large_suite).c_str()) == 1,
               "set TLS up");
  SSL_set_accept_state(tls_.get());
}

TlsHandshake::TlsHandshake(const Credentials& credentials, Suite suite, SSL_SESSION* resumption)
    : TlsHandshake(credentials) {
  SSL_set_connect_state(tls_.get());
  pki::require(
      SSL_set_ciphersuites(tls_.get(), suite == Suite::aes_128_gcm ? small_suite : large_suite) == 1 &&
          (resumption == nullptr || SSL_set_session(tls_.get(), resumption) == 1),
      "set TLS up");
}

Bytes TlsHandshake::step(std::span<const u8> flight) {
  ERR_clear_error();
  BIO_write(SSL_get_rbio(tls_.get()), flight.data(), static_cast<int>(flight.size()));
  // SSL_read drives the handshake, and afterwards processes TLS's resumption ticket.
  u8 none = 0;
  const int error = SSL_get_error(tls_.get(), SSL_read(tls_.get(), &none, 1));
  if (const long verdict = SSL_get_verify_result(tls_.get()); verdict != X509_V_OK)
    posix::fail("its certificate is not from our root (", X509_verify_cert_error_string(verdict), ")");
  pki::require(error == SSL_ERROR_WANT_READ, "shake hands");
  Bytes ours(BIO_ctrl_pending(SSL_get_wbio(tls_.get())));
  BIO_read(SSL_get_wbio(tls_.get()), ours.data(), static_cast<int>(ours.size()));
  return ours;
}

TrafficSecrets TlsHandshake::secrets(std::span<const u8> context) const {
  constexpr std::string_view label = "EXPORTER-farseal-smt-1";
  const auto suite = static_cast<Suite>(SSL_CIPHER_get_protocol_id(SSL_get_current_cipher(tls_.get())));
  Secret master(hash_bytes_of(suite));
  pki::require(SSL_export_keying_material(tls_.get(), master.bytes().data(), master.bytes().size(),
                                          label.data(), label.size(), context.data(), context.size(), 1) == 1,
               "derive the session's keys");
  return TrafficSecrets::from(suite, master);
}

std::string TlsHandshake::peer_name() const {
  const X509* peer = SSL_get0_peer_certificate(tls_.get());
  if (peer == nullptr) posix::fail("it has no certificate");
  return pki::name_in(*peer);
}

Resumption TlsHandshake::take_resumption() {
  // Without a shutdown, OpenSSL treats the connection as broken and makes its session unresumable.
  SSL_set_shutdown(tls_.get(), SSL_SENT_SHUTDOWN | SSL_RECEIVED_SHUTDOWN);
  return Resumption(SSL_get1_session(tls_.get()));
}

}  // namespace farseal::smt
