// A compute node in virtual time: the real pager, schedulers and secure path, on modelled cores and a
// modelled NIC. Each page holds its own number, and every read checks that.
#pragma once

#include "adios/dispatcher.h"
#include "model/nic.h"
#include "model/page_table.h"
#include "model/platform.h"

namespace farseal::model {

struct NodeSettings {
  Costs costs;
  rnic::NicModel nic;
  u64 link_delay_ns = 0;
  u64 workers = 1;
  u64 unithreads = adios::unithreads_per_worker;  // for each worker
  u64 pages = 0;
  u64 local_pages = 0;
  secure::Crypto crypto = secure::Crypto::rnic;  // every CPU engine is the same, but for its costs
  adios::FetchPolicy fetch = adios::FetchPolicy::yield;
  dilos::PrefetchPolicy prefetch = dilos::PrefetchPolicy::none;
  secure::Techniques techniques;
  bool has_accessed_bits = true;
};

// Where a node's requests come from. A request is only its tag.
class Clients {
 public:
  // Called on each pass of any worker. Returns when there will next be something to do, or `never`.
  virtual u64 send(fabric::PacketRing& requests) = 0;
  // Returns false after the last one.
  virtual bool receive(u64 tag) = 0;

 protected:
  ~Clients() = default;
};

class Node final : adios::Processor {
 public:
  // Writes every page, and then reads until local memory is full of clean ones.
  explicit Node(const NodeSettings& settings);

  // Runs `body` on that many unithreads of each worker, until they have all returned.
  void run(size_t unithreads, const std::function<void()>& body);
  void serve(Clients& clients, const std::function<void(u64 tag)>& answer);

  // For a unithread.
  void read(dilos::PageNumber page);
  void prefetch(dilos::PageNumber first, u64 count) { pager_.hint(timeline_.core(), first, count); }

  const NodeSettings& settings() const { return settings_; }
  Timeline& timeline() { return timeline_; }
  Platform& platform() { return platform_; }
  Nic& nic() { return nic_; }
  dilos::Pager& pager() { return pager_; }
  secure::Route route();

 private:
  struct Worker {
    std::optional<adios::Scheduler> scheduler;
    std::optional<adios::Mailbox> mailbox;
    size_t faults = 0;
  };
  struct Thread : adios::Unithread {
    const std::function<void()>* body = nullptr;
  };

  void run_workers(size_t workers, size_t unithreads, adios::Dispatcher* dispatcher,
                   const std::function<void()>& body);
  u64& word(dilos::PageNumber page, bool writing);

  void enter(adios::Unithread& /*thread*/) override { timeline_.work(settings_.costs.resume); }
  void leave(adios::Unithread& /*thread*/) override {}
  void poll() override;
  void idle(u64 /*turns*/, bool /*may_sleep*/) override { timeline_.end_turn(); }

  NodeSettings settings_;
  Timeline timeline_;
  VirtualPlatform platform_{timeline_};
  TokenCipher cipher_{timeline_, settings_.costs};
  Nic nic_;
  PageTable table_;
  dilos::Counters counters_;
  dilos::Pager pager_;
  std::vector<Worker> workers_;
  posix::Mapping stacks_;
  fabric::PacketRing& requests_ = platform_.construct<fabric::PacketRing>();
  fabric::PacketRing& replies_ = platform_.construct<fabric::PacketRing>();
  Clients* clients_ = nullptr;
};

}  // namespace farseal::model
