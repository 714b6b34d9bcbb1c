// A root of trust that issues credentials with no files.
#pragma once

#include "extensions/smt/credentials.h"

namespace farseal::test {

struct Root {
  smt::Credentials issue(const std::string& name, const Root* trusted = nullptr) const {
    pki::IdentityFile file{
        {pki::generate_key(), nullptr},
        pki::Certificate(X509_dup((trusted != nullptr ? trusted : this)->identity.certificate.get()))};
    file.identity.certificate = identity.issue(*file.identity.key, name, 2);
    return smt::Credentials(std::move(file));
  }

  pki::Identity identity = pki::Identity::create_root("test");
};

inline const Root& our_root() {
  static const Root root;
  return root;
}

}  // namespace farseal::test
