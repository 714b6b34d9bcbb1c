// One side of a standard TLS 1.3 handshake, whose flights the caller carries. Calls throw a clause.
#pragma once

#include "extensions/smt/credentials.h"

namespace farseal::smt {

using Resumption = pki::Owned<SSL_SESSION, SSL_SESSION_free>;

class TlsHandshake {
 public:
  // A server's.
  explicit TlsHandshake(const Credentials& credentials);
  // A client's. It offers that suite alone.
  TlsHandshake(const Credentials& credentials, Suite suite, SSL_SESSION* resumption);

  // Takes the peer's flight, and gives ours.
  Bytes step(std::span<const u8> flight);
  bool is_done() const { return SSL_is_init_finished(tls_.get()) == 1; }

  // Once it is done. The context is whatever else the two have agreed on.
  TrafficSecrets secrets(std::span<const u8> context) const;
  std::string peer_name() const;
  bool was_resumed() const { return SSL_session_reused(tls_.get()) == 1; }
  Resumption take_resumption();

 private:
  pki::Owned<SSL, SSL_free> tls_;
};

}  // namespace farseal::smt
