// One side of a standard TLS 1.3 handshake, whose flights the caller carries. A failure throws a clause for
// the caller to put in its message.
#pragma once

#include "extensions/smt/credentials.h"

namespace farseal::smt {

using Resumption = pki::Owned<SSL_SESSION, SSL_SESSION_free>;

class TlsHandshake {
 public:
  // Starts the server's side.
  explicit TlsHandshake(const Credentials& credentials);
  // Starts the client's side, which offers only `suite`. `resumption` may be null.
  TlsHandshake(const Credentials& credentials, Suite suite, SSL_SESSION* resumption);

  // Takes the peer's flight, and gives ours.
  Bytes step(std::span<const u8> flight);
  bool is_done() const { return SSL_is_init_finished(tls_.get()) == 1; }

  // The handshake must be done. The secrets are bound to `context`, which must be the same on both sides.
  TrafficSecrets secrets(std::span<const u8> context) const;
  std::string peer_name() const;
  bool was_resumed() const { return SSL_session_reused(tls_.get()) == 1; }
  Resumption take_resumption();

 private:
  pki::Owned<SSL, SSL_free> tls_;
};

}  // namespace farseal::smt
