// Ed25519 keys and X.509 certificates, from OpenSSL. Every call throws on failure.
#pragma once

#include <openssl/evp.h>
#include <openssl/x509.h>

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace farseal::pki {

template <auto destroy>
struct Destroy {
  void operator()(auto* object) const { destroy(object); }
};
template <typename Object, auto destroy>
using Owned = std::unique_ptr<Object, Destroy<destroy>>;

using Key = Owned<EVP_PKEY, EVP_PKEY_free>;
using Certificate = Owned<X509, X509_free>;
using PublicKey = std::array<u8, 32>;

// Unless `holds`, throws "cannot <action>" with OpenSSL's reason.
void require(bool holds, const char* action);

Key generate_key();
PublicKey public_part(EVP_PKEY& key);
Key key_from(const PublicKey& bytes);

struct Identity {
  // Makes a self-signed identity that can issue certificates.
  static Identity create_root(const std::string& name);
  Certificate issue(EVP_PKEY& subject, const std::string& name, u64 serial) const;

  Key key;
  Certificate certificate;
};

void check_name(const std::string& name);
std::string name_in(const X509& certificate);
u64 serial_of(const X509& certificate);
std::vector<u8> encode(const X509& certificate);
Certificate decode(std::span<const u8> bytes);

// A first line that names the format, then in PEM a key, its certificate, and perhaps the authority's.
struct IdentityFile {
  static IdentityFile read(const std::string& path);
  // The file must not exist yet. It is created with mode 0600.
  static void write(const std::string& path, const Identity& identity, const X509* authority = nullptr);

  Identity identity;
  Certificate authority;
};

}  // namespace farseal::pki
