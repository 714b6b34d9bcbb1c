// An endpoint's identity, and the public-key operations of the 0-RTT exchange. Calls throw on failure.
#pragma once

#include "extensions/pki/trust.h"
#include "extensions/smt/secrets.h"

namespace farseal::smt {

class Credentials {
 public:
  explicit Credentials(pki::IdentityFile file);
  static Credentials read(const std::string& path);
  // Creates the folder and its root.pem if they are missing, and issues NAME.pem for each name.
  static void make_trial(const std::string& folder, const std::vector<std::string>& names);

  SSL_CTX* tls() const { return trust_.get(); }
  const Bytes& certificate() const { return certificate_; }

  // `purpose` is a fixed label that is signed too, so that a signature cannot be reused for another purpose.
  Bytes sign(std::string_view purpose, std::span<const u8> message) const;
  // Returns the name in the certificate. Throws unless our root issued it and the signature is right.
  std::string verify(std::span<const u8> certificate, std::string_view purpose, std::span<const u8> message,
                     std::span<const u8> signature) const;

 private:
  pki::IdentityFile file_;
  pki::Trust trust_;
  Bytes certificate_;
};

// An X25519 key pair.
class KeyShare {
 public:
  KeyShare();
  const pki::PublicKey& public_part() const { return public_part_; }
  Secret agree(std::span<const u8> theirs) const;

 private:
  pki::Key key_;
  pki::PublicKey public_part_;
};

}  // namespace farseal::smt
