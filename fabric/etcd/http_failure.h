#pragma once

#include <curl/curl.h>

#include "fabric/etcd/http.h"

namespace farseal::pool {

// Throws what a failed request means to the user. `summary` is libcurl's name for the code, and `detail` is
// what it left in its error buffer.
[[noreturn]] void fail_request(CURLcode code, const char* summary, std::string_view detail, const Tls& tls);

}  // namespace farseal::pool
