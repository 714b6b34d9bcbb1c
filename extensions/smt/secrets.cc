#include "extensions/smt/secrets.h"

#include <openssl/core_names.h>
#include <openssl/kdf.h>

#include "extensions/pki/certificates.h"

namespace farseal::smt {
namespace {

OSSL_PARAM octets(const char* name, const void* bytes, size_t size) {
  return OSSL_PARAM_construct_octet_string(name, const_cast<void*>(bytes), size);
}

Secret derive(EVP_KDF* function, Suite suite, int mode, size_t length, std::vector<OSSL_PARAM> inputs) {
  const char* digest = suite == Suite::aes_128_gcm ? "SHA256" : "SHA384";
  inputs.insert(inputs.end(),
                {OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode),
                 OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, const_cast<char*>(digest), 0),
                 OSSL_PARAM_construct_end()});
  const pki::Owned<EVP_KDF_CTX, EVP_KDF_CTX_free> context(EVP_KDF_CTX_new(function));
  Secret result(length);
  pki::require(context && EVP_KDF_derive(context.get(), result.bytes().data(), length, inputs.data()) == 1,
               "derive a key");
  return result;
}

}  // namespace

Secret extract(Suite suite, std::span<const u8> salt, std::span<const u8> material) {
  static EVP_KDF* const function = EVP_KDF_fetch(nullptr, OSSL_KDF_NAME_HKDF, nullptr);
  return derive(function, suite, EVP_KDF_HKDF_MODE_EXTRACT_ONLY, hash_bytes_of(suite),
                {octets(OSSL_KDF_PARAM_SALT, salt.data(), salt.size()),
                 octets(OSSL_KDF_PARAM_KEY, material.data(), material.size())});
}

Secret expand_label(Suite suite, const Secret& secret, std::string_view label, size_t length) {
  static EVP_KDF* const function = EVP_KDF_fetch(nullptr, OSSL_KDF_NAME_TLS1_3_KDF, nullptr);
  constexpr std::string_view prefix = "tls13 ";
  return derive(function, suite, EVP_KDF_HKDF_MODE_EXPAND_ONLY, length != 0 ? length : hash_bytes_of(suite),
                {octets(OSSL_KDF_PARAM_KEY, secret.bytes().data(), secret.bytes().size()),
                 octets(OSSL_KDF_PARAM_PREFIX, prefix.data(), prefix.size()),
                 octets(OSSL_KDF_PARAM_LABEL, label.data(), label.size())});
}

}  // namespace farseal::smt
