#pragma once

#include <openssl/ssl.h>

#include "extensions/pki/certificates.h"

namespace farseal::pki {

// TLS 1.3 with mutual authentication: our own identity, and the root of those that we accept.
class Trust {
 public:
  Trust(const Identity& own, X509& root);
  SSL_CTX* get() const { return context_.get(); }

 private:
  Owned<SSL_CTX, SSL_CTX_free> context_;
};

}  // namespace farseal::pki
