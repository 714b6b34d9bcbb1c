#include "extensions/pki/trust.h"

namespace farseal::pki {

Trust::Trust(const Identity& own, X509& root) : context_(SSL_CTX_new(TLS_method())) {
  require(context_ && SSL_CTX_set_min_proto_version(get(), TLS1_3_VERSION) == 1 &&
              SSL_CTX_use_certificate(get(), own.certificate.get()) == 1 &&
              SSL_CTX_use_PrivateKey(get(), own.key.get()) == 1 && SSL_CTX_set_num_tickets(get(), 0) == 1 &&
              X509_STORE_add_cert(SSL_CTX_get_cert_store(get()), &root) == 1,
          "set TLS up");
  // A system's configuration may prefer a curve that takes ten times as long.
  require(SSL_CTX_set1_groups_list(get(), "X25519") == 1, "set TLS up");
  SSL_CTX_set_mode(get(), SSL_MODE_NO_AUTO_CHAIN);
  SSL_CTX_set_verify(get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
}

}  // namespace farseal::pki
