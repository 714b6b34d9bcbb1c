#include "extensions/smt/credentials.h"

#include <openssl/err.h>
#include <sys/stat.h>

#include "base/posix/random.h"
#include "extensions/smt/fields.h"

namespace farseal::smt {
namespace {

using Digest = pki::Owned<EVP_MD_CTX, EVP_MD_CTX_free>;

Bytes signed_text(std::string_view purpose, std::span<const u8> message) {
  return FieldWriter().counted(bytes_in(purpose)).raw(message).bytes;
}

pki::Key new_x25519_key() {
  pki::Key key(EVP_PKEY_Q_keygen(nullptr, nullptr, "X25519"));
  pki::require(key != nullptr, "make a key");
  return key;
}

}  // namespace

Credentials::Credentials(pki::IdentityFile file)
    : file_(std::move(file)),
      trust_(file_.identity, *file_.authority),
      certificate_(pki::encode(*file_.identity.certificate)) {
  // Sets up TLS resumption. TLS's session tickets hold all the state, so the server needs no cache.
  constexpr std::string_view context = "farseal smt 1";
  SSL_CTX_set_session_cache_mode(tls(), SSL_SESS_CACHE_OFF);
  SSL_CTX_clear_options(tls(), SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
  pki::require(SSL_CTX_set_num_tickets(tls(), 1) == 1 &&
                   SSL_CTX_set_session_id_context(tls(), bytes_in(context).data(), context.size()) == 1,
               "set TLS up");
}

Credentials Credentials::read(const std::string& path) {
  pki::IdentityFile file = pki::IdentityFile::read(path);
  if (!file.authority)
    posix::fail(path, " lacks the certificate of its root; `farseal smt certs` makes files that have it");
  return Credentials(std::move(file));
}

void Credentials::make_trial(const std::string& folder, const std::vector<std::string>& names) {
  for (const std::string& name : names) pki::check_name(name);
  const std::string root_file = folder + "/root.pem";
  if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) posix::checked(-1, "create ", folder);
  if (access(root_file.c_str(), F_OK) != 0)
    pki::IdentityFile::write(root_file, pki::Identity::create_root("Farseal trial"));
  const pki::Identity root = pki::IdentityFile::read(root_file).identity;
  for (const std::string& name : names) {
    pki::Identity own{pki::generate_key(), nullptr};
    own.certificate = root.issue(*own.key, name, posix::random_value<u64>());
    pki::IdentityFile::write(std::string(folder).append("/").append(name).append(".pem"), own,
                             root.certificate.get());
  }
}

Bytes Credentials::sign(std::string_view purpose, std::span<const u8> message) const {
  const Bytes text = signed_text(purpose, message);
  Bytes signature(EVP_PKEY_get_size(file_.identity.key.get()));
  size_t size = signature.size();
  const Digest digest(EVP_MD_CTX_new());
  pki::require(
      digest && EVP_DigestSignInit(digest.get(), nullptr, nullptr, nullptr, file_.identity.key.get()) == 1 &&
          EVP_DigestSign(digest.get(), signature.data(), &size, text.data(), text.size()) == 1,
      "sign");
  signature.resize(size);
  return signature;
}

std::string Credentials::verify(std::span<const u8> certificate, std::string_view purpose,
                                std::span<const u8> message, std::span<const u8> signature) const {
  const pki::Certificate theirs = pki::decode(certificate);
  const pki::Owned<X509_STORE_CTX, X509_STORE_CTX_free> chain(X509_STORE_CTX_new());
  pki::require(
      chain && X509_STORE_CTX_init(chain.get(), SSL_CTX_get_cert_store(tls()), theirs.get(), nullptr) == 1,
      "check a certificate");
  const bool is_ours = X509_verify_cert(chain.get()) == 1;
  const Bytes text = signed_text(purpose, message);
  const Digest digest(EVP_MD_CTX_new());
  const bool is_signed =
      is_ours && digest &&
      EVP_DigestVerifyInit(digest.get(), nullptr, nullptr, nullptr, X509_get0_pubkey(theirs.get())) == 1 &&
      EVP_DigestVerify(digest.get(), signature.data(), signature.size(), text.data(), text.size()) == 1;
  ERR_clear_error();
  if (!is_ours)
    posix::fail("its certificate is not from our root (",
                X509_verify_cert_error_string(X509_STORE_CTX_get_error(chain.get())), ")");
  if (!is_signed) posix::fail("its signature is wrong");
  return pki::name_in(*theirs);
}

KeyShare::KeyShare() : key_(new_x25519_key()), public_part_(pki::public_part(*key_)) {}

Secret KeyShare::agree(std::span<const u8> theirs) const {
  const pki::Key peer(EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, nullptr, theirs.data(), theirs.size()));
  const pki::Owned<EVP_PKEY_CTX, EVP_PKEY_CTX_free> context(EVP_PKEY_CTX_new(key_.get(), nullptr));
  Secret shared(public_part_.size());
  size_t size = shared.bytes().size();
  pki::require(peer && context && EVP_PKEY_derive_init(context.get()) == 1 &&
                   EVP_PKEY_derive_set_peer(context.get(), peer.get()) == 1 &&
                   EVP_PKEY_derive(context.get(), shared.bytes().data(), &size) == 1,
               "agree on a key");
  return shared;
}

}  // namespace farseal::smt
