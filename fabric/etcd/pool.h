// A pool: memory nodes that announce themselves in etcd. etcd only supplies addresses, and is not trusted.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace farseal::pool {

struct Listing {
  std::string url;  // as the node wrote it, and unchecked
  u64 free_bytes = 0;

  bool operator==(const Listing&) const = default;
};

// How a task's first exchange with etcd has gone.
struct Contact {
  bool is_awaited;        // it has neither succeeded, nor been refused, nor timed out
  std::string trouble{};  // a sentence; empty once etcd has answered
};

// A background job that runs on its own thread and survives any failure of etcd. Destroying the Task stops
// the job promptly.
class Task {
 public:
  virtual ~Task() = default;
  // Makes the task contact etcd now, without waiting for its period to end. Any thread may call this.
  virtual void hurry() = 0;
};

class Following : public Task {
 public:
  virtual Contact first_contact() const = 0;
  // Says that the program has started. The task logs its troubles from now on, and any that it has now.
  virtual void carry_on() = 0;
};

// Throws unless `url` is a pool's, as docs/pools.md describes it. Returns it as messages should show it.
std::string check_url(const std::string& url);

// Calls `on_listing` from the task's thread with all the pool's nodes, at first and whenever they change.
// `timeout_ns` is for the first contact, after which the task goes on trying. Throws for a bad URL or file.
std::unique_ptr<Following> follow(const std::string& url, u64 timeout_ns,
                                  std::function<void(const std::vector<Listing>&)> on_listing);

using Log = void (*)(std::string_view line);

// Keeps the node listed under a lease for as long as `free_bytes` gives a value and the task lives. Throws if
// the first registration fails.
std::unique_ptr<Task> announce(const std::string& url, const std::string& node_url,
                               std::function<std::optional<u64>()> free_bytes, Log log);

}  // namespace farseal::pool
