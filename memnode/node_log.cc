#include "memnode/node_log.h"

#include <poll.h>
#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "base/posix/log.h"
#include "base/posix/threads.h"

namespace farseal::memnode {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t most_waiting_lines = 1024;
constexpr std::chrono::seconds period{10};
constexpr size_t most_refusals_in_a_period = 20;  // different ones, for each kind of peer
constexpr std::chrono::seconds longest_flush{1};

// Whoever shares the descriptor may have made it non-blocking.
void write_whole(std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
    if (written < 0 && errno != EAGAIN) return;
    pollfd watched{STDERR_FILENO, POLLOUT, 0};
    if (written < 0) poll(&watched, 1, -1);
    text.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

class Log {
 public:
  Log() {
    posix::start_quiet_thread("farseal-log", [this] { run(); }).detach();
  }

  void add(std::string_view line) {
    const std::lock_guard lock(mutex_);
    queue(line);
  }

  void add_refusal(Peer peer, std::string_view line) {
    const std::lock_guard lock(mutex_);
    if (!is_counting()) period_end_ = Clock::now() + period;
    Refusals& refusals = refusals_[static_cast<size_t>(peer)];
    if (const auto found = refusals.repeats.find(line); found != refusals.repeats.end()) {
      ++found->second;
    } else if (refusals.repeats.size() == most_refusals_in_a_period) {
      ++refusals.unlogged;
    } else {
      refusals.repeats.emplace(line, 0);
      queue(line);
    }
  }

  void flush() {
    std::unique_lock lock(mutex_);
    end_period();
    changed_.wait_for(lock, longest_flush, [this] { return lines_.empty(); });
  }

 private:
  struct Refusals {
    std::map<std::string, u64, std::less<>> repeats;  // by line, in this period
    u64 unlogged = 0;
  };

  bool is_counting() const { return !refusals_[0].repeats.empty() || !refusals_[1].repeats.empty(); }

  void queue(std::string_view line) {
    if (lines_.size() >= most_waiting_lines) {
      ++dropped_;
      return;
    }
    std::string& text = lines_.emplace_back("farseal: ");
    for (const char letter : line) text += static_cast<u8>(letter) < ' ' || letter == '\x7f' ? '?' : letter;
    text += '\n';
    changed_.notify_all();
  }

  // A line that was repeated stays, so that a peer that keeps trying costs one line a period.
  void end_period() {
    for (Refusals& refusals : refusals_) {
      std::erase_if(refusals.repeats, [](const auto& entry) { return entry.second == 0; });
      for (auto& [line, count] : refusals.repeats)
        queue(Text(line, " (", std::exchange(count, 0), " more in the last ", period.count(), " s)").view());
      if (const u64 unlogged = std::exchange(refusals.unlogged, 0))
        queue(Text(unlogged, " other refusals in the last ", period.count(), " s were not logged").view());
    }
    period_end_ = Clock::now() + period;
  }

  [[noreturn]] void run() {
    for (std::unique_lock lock(mutex_);;) {
      if (is_counting() && Clock::now() >= period_end_) end_period();
      if (!lines_.empty()) {
        const std::string line = lines_.front();
        lock.unlock();
        write_whole(line);
        lock.lock();
        lines_.pop_front();
        if (const u64 dropped = lines_.empty() ? std::exchange(dropped_, 0) : 0)
          queue(Text(dropped, " lines were dropped while the log was blocked").view());
        changed_.notify_all();
      } else if (is_counting()) {
        changed_.wait_until(lock, period_end_);
      } else {
        changed_.wait(lock);
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> lines_;  // the first is being written
  u64 dropped_ = 0;
  std::array<Refusals, 2> refusals_;
  Clock::time_point period_end_;
};

// Never destroyed, since its thread may be blocked in a write when the process exits.
std::atomic<Log*> started{nullptr};

}  // namespace

void start_log() {
  static Log* const only = new Log;
  started = only;
}

void flush_log() {
  if (Log* running = started) running->flush();
}

void log_line(std::string_view line) {
  Log* running = started;
  running != nullptr ? running->add(line) : posix::log(line);
}

void log_refusal(Peer peer, const Text& line) {
  if (Log* running = started) running->add_refusal(peer, line.view());
}

}  // namespace farseal::memnode
