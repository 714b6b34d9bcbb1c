#pragma once

#include <memory>
#include <string>

#include "base/posix/flag.h"

namespace farseal::pool {

// Plain HTTP through libcurl, with connections kept open. It uses no proxy and follows no redirect.
class HttpClient {
 public:
  static constexpr size_t largest_answer_bytes = 4 * mib;

  struct Answer {
    long status = 0;
    std::string body;
  };

  // Throws if libcurl is not installed.
  HttpClient();

  // Throws if no whole answer comes in time, or once `cancel`, which may be null, is raised.
  Answer post(const std::string& url, const std::string& body, u64 timeout_ns, const posix::Flag* cancel);

 private:
  std::shared_ptr<void> connections_;  // a multi handle
};

}  // namespace farseal::pool
