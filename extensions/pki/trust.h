#pragma once

#include <openssl/ssl.h>

#include "extensions/pki/certificates.h"

namespace farseal::pki {

// A context for mutually authenticated TLS 1.3: it presents `own`, and accepts peers that `root` has signed.
class Trust {
 public:
  Trust(const Identity& own, X509& root);
  SSL_CTX* get() const { return context_.get(); }

 private:
  Owned<SSL_CTX, SSL_CTX_free> context_;
};

}  // namespace farseal::pki
