#include "model/experiments.h"

#include "model/poisson.h"

namespace farseal::model {
namespace {

// Until every unithread is held up, the requests that need no fetch overtake the others.
u64 settling_requests(const NodeSettings& settings) { return 8 * settings.workers * settings.unithreads; }

class OpenLoop final : public Clients {
 public:
  OpenLoop(Node& node, const Workload& workload, u64 seed, u64 gap_ps, u64 requests)
      : node_(node),
        workload_(workload),
        seed_(seed),
        margin_(std::max(requests / 10, gap_ps == 0 ? settling_requests(node.settings()) : 0)),
        arrivals_ns_(requests + 2 * margin_) {
    PoissonGaps gaps(~seed);
    u64 elapsed_ps = 0;
    for (u64& arrival_ns : arrivals_ns_)
      arrival_ns = node.timeline().now_ns() + (elapsed_ps += gaps.next(gap_ps)) / 1000;
    result.requests = requests;
  }

  // The dispatcher's own code takes no virtual time, so its one-at-a-time work is spent here: each request
  // enters the ring only when the one before has had its share.
  u64 send(fabric::PacketRing& requests) override {
    if (sent_ == arrivals_ns_.size()) return never;
    const u64 now_ns = node_.timeline().now_ns();
    if (!requests.empty()) return never;
    if (const u64 due_ns = std::max(arrivals_ns_[sent_], dispatcher_free_ns_); due_ns > now_ns) return due_ns;
    (void)requests.push({}, sent_++);  // it is empty
    dispatcher_free_ns_ = now_ns + node_.settings().costs.dispatch;
    return dispatcher_free_ns_;
  }

  bool receive(u64 tag) override {
    // The request's way in and the reply's way out add up to one round trip over PCIe.
    if (tag - margin_ < result.requests && workload_.is_timed(seed_, tag))
      result.latencies_ns.push_back(node_.timeline().now_ns() - arrivals_ns_[tag] +
                                    node_.settings().nic.pcie_ns);
    if (received_ == margin_) at_start_ = Usage::so_far(node_);
    if (received_ == margin_ + result.requests) result.usage = Usage::so_far(node_) - at_start_;
    return ++received_ < arrivals_ns_.size();
  }

  LoadResult result;

 private:
  Node& node_;
  const Workload& workload_;
  u64 seed_;
  u64 margin_;
  std::vector<u64> arrivals_ns_;
  u64 sent_ = 0;
  u64 received_ = 0;
  u64 dispatcher_free_ns_ = 0;
  Usage at_start_;
};

}  // namespace

Usage Usage::so_far(Node& node) {
  return {node.timeline().now_ns(), node.pager().counters().fetches.get(), node.timeline().worked_ns(),
          node.nic().reading_ns(), node.pager().counters().evictions.get()};
}

Usage Usage::operator-(const Usage& earlier) const {
  return {elapsed_ns - earlier.elapsed_ns, fetches - earlier.fetches, worked_ns - earlier.worked_ns,
          reading_ns - earlier.reading_ns, evictions - earlier.evictions};
}

LoadResult offer_load(Node& node, const Workload& workload, u64 seed, u64 gap_ps, u64 requests) {
  OpenLoop clients(node, workload, seed, gap_ps, requests);
  node.serve(clients, [&](u64 number) { workload.answer(node, seed, number); });
  std::ranges::sort(clients.result.latencies_ns);
  return std::move(clients.result);
}

Usage read_pages(Node& node, u64 seed, size_t unithreads, u64 reads) {
  const Usage before = Usage::so_far(node);
  node.run(unithreads, [&] {
    while (reads > 0) node.read(apps::seeded_word(seed, --reads) % node.settings().pages);
  });
  return Usage::so_far(node) - before;
}

u64 transfer_ns(Node& node, bool writing) {
  Platform& platform = node.platform();
  secure::KeyRing& keys = node.pager().keys();
  secure::PageQueue queue(platform, node.nic(), keys, node.route(), 1, never);
  const secure::PageTransfer transfer{.frame = platform.allocate_dma(page_bytes),
                                      .remote = node.nic().node_bytes() - secure::sealed_bytes,
                                      .tweak = {},
                                      .epoch = keys.acquire_for_sealing()};
  u64 start_ns = 0;
  for (const bool is_write : {true, writing}) {
    start_ns = platform.now_ns();
    is_write ? queue.write(transfer) : queue.read(transfer);
    std::optional<secure::PageQueue::Finished> finished;
    while (!(finished = queue.finish_one())) platform.relax(0);
    if (!finished->intact) platform.stop(Text("a page came back wrong"));
  }
  return platform.now_ns() - start_ns;
}

}  // namespace farseal::model
