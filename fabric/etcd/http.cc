#include "fabric/etcd/http.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <openssl/crypto.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/posix/error.h"
#include "base/posix/threads.h"
#include "fabric/etcd/http_failure.h"

namespace farseal::pool {
namespace {

// Linking libcurl would load some thirty libraries into every program, though few use a pool.
struct Curl {
  static void* open() {
    void* opened = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
    if (opened == nullptr)
      posix::fail("a pool needs libcurl (Debian and Ubuntu: libcurl4), which cannot be loaded: ", dlerror());
    return opened;
  }

  void* find(const char* name) const {
    void* found = dlsym(library, name);
    if (found == nullptr) posix::fail("a pool needs libcurl 7.66 or later, and this one has no ", name);
    return found;
  }

  Curl() {
    // OpenSSL would otherwise free its tables at exit, under a request that a task's thread is making.
    if (void* start = dlsym(library, "OPENSSL_init_crypto"))
      reinterpret_cast<decltype(&OPENSSL_init_crypto)>(start)(OPENSSL_INIT_NO_ATEXIT, nullptr);
    if (const CURLcode error = global_init(CURL_GLOBAL_DEFAULT); error != CURLE_OK)
      posix::fail("cannot start libcurl: ", easy_strerror(error));
  }

  void* library = open();
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name that it declares
#define FARSEAL_CURL(name) decltype(&curl_##name) name = reinterpret_cast<decltype(name)>(find("curl_" #name))
  FARSEAL_CURL(global_init);
  FARSEAL_CURL(easy_init);
  FARSEAL_CURL(easy_setopt);
  FARSEAL_CURL(easy_getinfo);
  FARSEAL_CURL(easy_strerror);
  FARSEAL_CURL(easy_cleanup);
  FARSEAL_CURL(multi_init);
  FARSEAL_CURL(multi_add_handle);
  FARSEAL_CURL(multi_perform);
  FARSEAL_CURL(multi_poll);
  FARSEAL_CURL(multi_info_read);
  FARSEAL_CURL(multi_remove_handle);
  FARSEAL_CURL(multi_strerror);
  FARSEAL_CURL(multi_cleanup);
#undef FARSEAL_CURL
};

const Curl& curl() {
  static const Curl loaded;
  return loaded;
}

void check(CURLMcode result) {
  if (result != CURLM_OK) posix::fail("libcurl failed: ", curl().multi_strerror(result));
}

size_t collect(char* bytes, size_t /*one*/, size_t count, void* destination) noexcept {
  auto& body = *static_cast<std::string*>(destination);
  if (!fits_within(body.size(), count, HttpClient::largest_answer_bytes)) return 0;
  return posix::or_error(size_t{0}, [&] {
    body.append(bytes, count);
    return count;
  });
}

// libcurl's own sockets lack close-on-exec, so the programs that this process runs would inherit them.
curl_socket_t open_socket(void* /*unused*/, curlsocktype /*purpose*/, curl_sockaddr* address) {
  return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

// One request. Destroying it half-way closes its connection.
class Exchange {
 public:
  explicit Exchange(CURLM* connections) : connections_(connections), handle_(curl().easy_init()) {
    if (handle_ == nullptr) throw std::bad_alloc();
  }
  ~Exchange() {
    library_.multi_remove_handle(connections_, handle_);
    library_.easy_cleanup(handle_);
  }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;

  template <typename Value>
  void set(CURLoption option, Value value) {
    if (const CURLcode error = library_.easy_setopt(handle_, option, value); error != CURLE_OK)
      posix::fail("libcurl refuses option ", static_cast<int>(option), ": ", library_.easy_strerror(error));
  }

  // Without this option, abandoning a request waits for its DNS look-up to end. libcurl before 7.87 lacks the
  // option.
  void leave_slow_lookups_behind() {
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    library_.easy_setopt(handle_, CURLOPT_QUICK_EXIT, 1L);
#endif
  }

  void use_tls(const Tls& tls) {
    set(CURLOPT_SSLVERSION, static_cast<long>(CURL_SSLVERSION_TLSv1_2));
    if (!tls.cacert.empty()) {
      set(CURLOPT_CAINFO, tls.cacert.c_str());
      // Or the system's authorities would count too. Not every build of libcurl has the option.
      library_.easy_setopt(handle_, CURLOPT_CAPATH, nullptr);
    }
    if (tls.cert.empty()) return;
    set(CURLOPT_SSLCERT, tls.cert.c_str());
    set(CURLOPT_SSLKEY, tls.key.c_str());
    set(CURLOPT_KEYPASSWD, "");  // or OpenSSL would ask for one on the program's terminal
  }

  // Returns the HTTP status.
  long run(const Tls& tls, const posix::Flag* cancel) {
    set(CURLOPT_ERRORBUFFER, detail_.data());
    check(library_.multi_add_handle(connections_, handle_));
    while (advance()) {
      curl_waitfd cancelled{cancel != nullptr ? cancel->descriptor() : -1, CURL_WAIT_POLLIN, 0};
      check(library_.multi_poll(connections_, &cancelled, 1, 1000, nullptr));
      if (cancelled.revents != 0) posix::fail("cancelled");
    }
    int others = 0;
    const CURLMsg* ending = library_.multi_info_read(connections_, &others);
    const CURLcode result = ending != nullptr ? ending->data.result : CURLE_GOT_NOTHING;
    if (result != CURLE_OK) fail_request(result, library_.easy_strerror(result), detail_.data(), tls);
    long status = 0;
    library_.easy_getinfo(handle_, CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

 private:
  bool advance() {
    const posix::SignalsBlocked inherited;  // by the thread that libcurl starts to resolve a name
    int running = 0;
    check(library_.multi_perform(connections_, &running));
    return running > 0;
  }

  const Curl& library_ = curl();
  CURLM* connections_;
  CURL* handle_;
  std::array<char, CURL_ERROR_SIZE> detail_{};
};

// The path is made absolute, since the program may change directory.
void check_file(const char* parameter, std::string& path) {
  if (path.empty()) return;
  posix::checked(euidaccess(path.c_str(), R_OK), "read the pool's ", parameter, " ", path);
  if (!std::filesystem::is_regular_file(path))
    posix::fail("the pool's ", parameter, " ", path, " is not a regular file");
  path = std::filesystem::absolute(path);
}

}  // namespace

HttpClient::HttpClient(Tls tls)
    : tls_(std::move(tls)), connections_(curl().multi_init(), curl().multi_cleanup) {
  if (connections_ == nullptr) throw std::bad_alloc();
  check_file("cacert", tls_.cacert);
  check_file("cert", tls_.cert);
  check_file("key", tls_.key);
}

HttpClient::Answer HttpClient::post(const Request& request, u64 timeout_ns, const posix::Flag* cancel) {
  Answer answer;
  std::string authorization = "Authorization: " + request.authorization;
  curl_slist headers{authorization.data(), nullptr};
  Exchange exchange(connections_.get());
  exchange.set(CURLOPT_URL, ((tls_.is_on ? "https://" : "http://") + request.target).c_str());
  if (tls_.is_on) exchange.use_tls(tls_);
  if (!request.authorization.empty()) exchange.set(CURLOPT_HTTPHEADER, &headers);
  exchange.set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
  exchange.set(CURLOPT_POSTFIELDS, request.body.c_str());
  exchange.set(CURLOPT_PROXY, "");  // whatever the environment says
  exchange.set(CURLOPT_NOSIGNAL, 1L);
  exchange.set(CURLOPT_TIMEOUT_MS, static_cast<long>(std::max<u64>(timeout_ns / 1'000'000, 1)));
  exchange.set(CURLOPT_OPENSOCKETFUNCTION, open_socket);
  exchange.set(CURLOPT_WRITEFUNCTION, collect);
  exchange.set(CURLOPT_WRITEDATA, &answer.body);
  exchange.leave_slow_lookups_behind();
  answer.status = exchange.run(tls_, cancel);
  return answer;
}

}  // namespace farseal::pool
