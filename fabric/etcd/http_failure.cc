#include "fabric/etcd/http_failure.h"

#include "fabric/etcd/json.h"
#include "fabric/etcd/refusal.h"

namespace farseal::pool {

// libcurl has one code for every fault in a certificate, and none for an alert, so the words must decide.
void fail_request(CURLcode code, const char* summary, std::string_view detail, const Tls& tls) {
  const auto mentions = [&](auto... words) {
    return ((detail.find(words) != std::string_view::npos) || ...);
  };
  // The detail can quote the server's certificate.
  const std::string_view shown = !detail.empty() && is_printable(detail) ? detail : summary;
  if (code == CURLE_WRITE_ERROR) posix::fail("the answer is too large");
  if (code == CURLE_OPERATION_TIMEDOUT) posix::fail("no answer");
  if (code == CURLE_SSL_CACERT_BADFILE) {
    if (tls.cacert.empty())
      throw Refusal("this system's certificate authorities cannot be read; give cacert=FILE");
    throw Refusal("the pool's cacert ", tls.cacert, " cannot be read as certificates in PEM");
  }
  if (code == CURLE_SSL_CERTPROBLEM || mentions("private key")) {
    throw Refusal("the pool's cert ", tls.cert, " and key ", tls.key,
                  " must be a certificate and its own key, in PEM and with no passphrase");
  }
  if (code == CURLE_PEER_FAILED_VERIFICATION) {
    if (mentions("subject name", "common name"))
      throw Refusal("its certificate is for another host name; use a name or address that it lists");
    if (!mentions("issuer", "self-signed", "self signed", "signature failure"))
      throw Refusal("its certificate is not valid: ", shown);
    if (tls.cacert.empty()) throw Refusal("its certificate is from an unknown authority; give cacert=FILE");
    throw Refusal("its certificate is from an unknown authority, and not one in ", tls.cacert);
  }
  if (mentions("alert") && mentions("certificate", "unknown ca")) {
    if (tls.cert.empty()) throw Refusal("it wants a client certificate; give cert=FILE&key=FILE");
    throw Refusal("it does not accept the client certificate ", tls.cert);
  }
  // A member that is stopping can cause these too.
  if (code == CURLE_SSL_CONNECT_ERROR) posix::fail("the TLS handshake failed (does it serve TLS?): ", shown);
  if (!tls.is_on && (code == CURLE_GOT_NOTHING || code == CURLE_RECV_ERROR))
    posix::fail("it closed the connection (if it serves TLS, use etcds://)");
  posix::fail(summary);
}

}  // namespace farseal::pool
