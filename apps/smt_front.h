// An application's own SMT server, which is how the unikernel has one. A pool of threads answers, so their
// faults overlap.
#pragma once

#include <condition_variable>

#include "apps/reassembler.h"
#include "base/posix/flag.h"
#include "extensions/smt/station.h"

namespace farseal::apps {

class SmtFront {
 public:
  struct Options {
    std::string listen;
    std::string identity;
    u64 pad_to = 1;
  };

  // Throws.
  explicit SmtFront(const Options& options);
  // Until the program is killed.
  [[noreturn]] void serve(Reassembler& service);

 private:
  void answer_requests(Reassembler& service, const std::stop_token& stopping);
  void exchange();

  smt::Station station_;
  posix::Flag answered_;
  std::mutex mutex_;
  std::condition_variable_any asked_;
  std::deque<smt::Event> requests_;
  std::vector<std::pair<smt::RpcId, smt::Bytes>> replies_;
};

}  // namespace farseal::apps
