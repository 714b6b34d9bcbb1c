// bench-disk BYTES NAME=SOCKET...: random 4 KiB requests to NBD servers, in turns. Every read is checked.
#include <libnbd.h>

#include <cstring>
#include <deque>
#include <random>

#include "base/bytes.h"
#include "base/posix/error.h"
#include "bench/measure.h"

namespace farseal::bench {
namespace {

constexpr size_t deepest = 32;
constexpr size_t words_per_block = page_bytes / sizeof(u64);

template <typename Result>
Result checked(Result result) {
  if (result < 0) posix::fail("NBD: ", nbd_get_error());
  return result;
}

class Client {
 public:
  Client(const char* socket, u64 bytes) : stamps_(bytes / page_bytes), is_busy_(stamps_.size()) {
    checked(nbd_set_pread_initialize(link_, false));
    checked(nbd_connect_unix(link_, socket));
    run(true, stamps_.size(), deepest, [next = u64{0}]() mutable { return next++; });
  }
  ~Client() { nbd_close(link_); }
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  double requests_per_second(bool writing, size_t depth) {
    const size_t count = depth == 1 ? 2000 : 8000;
    const auto all = [&](size_t /*once*/) { run(writing, count, depth, [this] { return free_block(); }); };
    return 1e9 * static_cast<double>(count) / nanoseconds_each(1, all);
  }

 private:
  struct Request {
    Client* client = nullptr;
    bool writing = false;
    u64 block = 0;
    std::array<u64, words_per_block> words{};
  };

  u64 free_block() {
    for (;;) {
      if (const u64 block = random_() % stamps_.size(); !is_busy_[block]) return block;
    }
  }

  void run(bool writing, size_t count, size_t depth, auto next_block) {
    idle_.clear();
    for (Request& request : std::span(requests_).first(depth)) idle_.push_back(&request);
    for (size_t started = 0; started < count || idle_.size() < depth;) {
      if (started < count && !idle_.empty()) {
        start(writing, next_block());
        ++started;
      } else {
        checked(nbd_poll(link_, -1));
      }
    }
    if (has_failed_) posix::fail("a request failed, or a block came back wrong");
  }

  void start(bool writing, u64 block) {
    Request& request = *idle_.back();
    idle_.pop_back();
    request.client = this;
    request.writing = writing;
    request.block = block;
    is_busy_[block] = true;
    if (writing) request.words.fill(stamps_[block] = ++last_stamp_);
    const nbd_completion_callback then{.callback = finish, .user_data = &request, .free = nullptr};
    checked(writing ? nbd_aio_pwrite(link_, request.words.data(), page_bytes, block * page_bytes, then, 0)
                    : nbd_aio_pread(link_, request.words.data(), page_bytes, block * page_bytes, then, 0));
  }

  // NOLINTNEXTLINE(readability-non-const-parameter): libnbd's signature
  static int finish(void* opaque, int* error) {
    Request& request = *static_cast<Request*>(opaque);
    Client& client = *request.client;
    client.has_failed_ |=
        *error != 0 || (!request.writing &&
                        std::ranges::count(request.words, client.stamps_[request.block]) != words_per_block);
    client.is_busy_[request.block] = false;
    client.idle_.push_back(&request);
    return 1;  // libnbd forgets the request
  }

  nbd_handle* link_ = nbd_create();
  std::vector<u64> stamps_;  // what fills each block
  std::vector<bool> is_busy_;
  u64 last_stamp_ = 0;
  bool has_failed_ = false;
  std::minstd_rand random_;
  std::array<Request, deepest> requests_{};
  std::vector<Request*> idle_;
};

void run(std::span<char*> words) {
  if (words.size() < 2) posix::fail("this program is for `farseal bench disk` to start");
  std::deque<Client> clients;
  std::vector<Case> cases;
  for (const std::string word : words.subspan(1)) {
    const size_t equals = word.find('=');
    Client& client = clients.emplace_back(&word[equals + 1], std::stoull(words[0]));
    for (const bool writing : {false, true}) {
      for (const size_t depth : {size_t{1}, deepest}) {
        cases.push_back(
            {Text(writing ? "write" : "read", ".depth", depth, ".", word.substr(0, equals)).c_str(), "rps",
             [=, &client] { return client.requests_per_second(writing, depth); }});
      }
    }
  }
  std::ranges::sort(cases, {}, &Case::name);
  print_json(measure(cases, 9));
}

}  // namespace
}  // namespace farseal::bench

int main(int argc, char** argv) {
  return farseal::bench::report_failure([&] { farseal::bench::run(std::span(argv, argc).subspan(1)); });
}
