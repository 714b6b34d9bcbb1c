#pragma once

#include <memory>
#include <string>

#include "base/posix/flag.h"

namespace farseal::pool {

// The files are in PEM, and are read for each new connection.
struct Tls {
  bool is_on = false;
  std::string cacert{};  // the only authorities to trust; if empty, the system's
  std::string cert{};    // the client's, or empty
  std::string key{};
};

// HTTP or HTTPS through libcurl, with connections kept open. It uses no proxy and follows no redirect.
class HttpClient {
 public:
  static constexpr size_t largest_answer_bytes = 4 * mib;

  struct Request {
    std::string target;  // HOST:PORT/PATH
    std::string body;
    std::string authorization;  // that header's value, or empty
  };

  struct Answer {
    long status = 0;
    std::string body;
  };

  // Throws if libcurl is not installed, or a file cannot be read.
  explicit HttpClient(Tls tls);

  // Throws if no whole answer comes in time, or once `cancel`, which may be null, is raised. Throws a Refusal
  // if either end rejects the other's certificate.
  Answer post(const Request& request, u64 timeout_ns, const posix::Flag* cancel);

 private:
  Tls tls_;
  std::shared_ptr<void> connections_;  // a multi handle
};

}  // namespace farseal::pool
