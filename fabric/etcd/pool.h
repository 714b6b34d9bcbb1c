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

// A background job that runs on its own thread and survives any failure of etcd. Destroying the Task stops
// the job promptly.
class Task {
 public:
  virtual ~Task() = default;
  // Makes the task contact etcd now, without waiting for its period to end. Any thread may call this.
  virtual void hurry() = 0;
};

// Throws unless `url` has the form etcd://HOST[:PORT][,HOST[:PORT]...][/NAME].
void check_url(const std::string& url);

// Calls `on_listing` with all the pool's nodes: once before follow() returns, and then from the task's thread
// whenever they change. Throws if etcd does not give the first listing within the timeout.
std::unique_ptr<Task> follow(const std::string& url, u64 timeout_ns,
                             std::function<void(const std::vector<Listing>&)> on_listing);

// Keeps the node listed under a lease for as long as `free_bytes` gives a value and the task lives. Throws if
// the first registration fails.
std::unique_ptr<Task> announce(const std::string& url, const std::string& node_url,
                               std::function<std::optional<u64>()> free_bytes);

}  // namespace farseal::pool
