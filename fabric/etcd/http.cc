#include "fabric/etcd/http.h"

#include <curl/curl.h>
#include <dlfcn.h>

#include <algorithm>

#include "base/posix/error.h"
#include "base/posix/threads.h"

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

  // Returns the HTTP status.
  long run(const posix::Flag* cancel) {
    check(library_.multi_add_handle(connections_, handle_));
    while (advance()) {
      curl_waitfd cancelled{cancel != nullptr ? cancel->descriptor() : -1, CURL_WAIT_POLLIN, 0};
      check(library_.multi_poll(connections_, &cancelled, 1, 1000, nullptr));
      if (cancelled.revents != 0) posix::fail("cancelled");
    }
    int others = 0;
    const CURLMsg* ending = library_.multi_info_read(connections_, &others);
    const CURLcode result = ending != nullptr ? ending->data.result : CURLE_GOT_NOTHING;
    if (result == CURLE_WRITE_ERROR) posix::fail("the answer is too large");
    if (result == CURLE_OPERATION_TIMEDOUT) posix::fail("no answer");
    if (result != CURLE_OK) posix::fail(library_.easy_strerror(result));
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
};

}  // namespace

HttpClient::HttpClient() : connections_(curl().multi_init(), curl().multi_cleanup) {
  if (connections_ == nullptr) throw std::bad_alloc();
}

HttpClient::Answer HttpClient::post(const std::string& url, const std::string& body, u64 timeout_ns,
                                    const posix::Flag* cancel) {
  Answer answer;
  Exchange exchange(connections_.get());
  exchange.set(CURLOPT_URL, url.c_str());
  exchange.set(CURLOPT_POSTFIELDS, body.c_str());
  exchange.set(CURLOPT_PROXY, "");  // whatever the environment says
  exchange.set(CURLOPT_NOSIGNAL, 1L);
  exchange.set(CURLOPT_TIMEOUT_MS, static_cast<long>(std::max<u64>(timeout_ns / 1'000'000, 1)));
  exchange.set(CURLOPT_OPENSOCKETFUNCTION, open_socket);
  exchange.set(CURLOPT_WRITEFUNCTION, collect);
  exchange.set(CURLOPT_WRITEDATA, &answer.body);
  exchange.leave_slow_lookups_behind();
  answer.status = exchange.run(cancel);
  return answer;
}

}  // namespace farseal::pool
