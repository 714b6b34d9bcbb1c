#include "bench/explicit/node.h"

#include <deque>
#include <thread>

#include "adios/dispatcher.h"
#include "base/posix/error.h"
#include "linux/stop.h"

namespace farseal::bench {
namespace {

// An odd number of cache lines more, so that the stacks' tops do not share cache sets.
constexpr size_t stack_bytes = 64 * kib + 5 * cache_line_bytes;
constexpr size_t stack_bytes_per_worker = adios::unithreads_per_worker * stack_bytes;

dilos::PagerSettings settings_for(Environment& environment, size_t workers, secure::Techniques techniques) {
  dilos::PagerSettings settings = environment.pager_settings();
  settings.lanes = workers;
  settings.prefetch = dilos::PrefetchPolicy::none;
  settings.techniques = techniques;
  return settings;
}

}  // namespace

class ExplicitNode::Worker final : adios::Processor {
 public:
  Worker(ExplicitNode& node, adios::FetchPolicy policy, size_t number, size_t workers)
      : node_(node), scheduler_(*this, node.pager_, policy, number, workers) {}

  void join(adios::Dispatcher& dispatcher) {
    idle_wait_ = node_.environment_->idle_wait(mailbox_.emplace(scheduler_, dispatcher));
  }
  adios::Mailbox& mailbox() { return *mailbox_; }

  void run(size_t unithreads, const std::function<void()>& body) {
    std::array<Thread, adios::unithreads_per_worker> threads;
    u8* stacks = node_.stacks_.data() + scheduler_.lane() * stack_bytes_per_worker;
    for (size_t index = 0; index < std::min(unithreads, threads.size()); ++index) {
      threads[index].body = &body;
      scheduler_.spawn(threads[index], stacks + (index + 1) * stack_bytes,
                       [](adios::Unithread& thread) { (*static_cast<Thread&>(thread).body)(); });
    }
    own_scheduler = &scheduler_;
    scheduler_.run(mailbox_ ? &*mailbox_ : nullptr);
    own_scheduler = nullptr;
  }

 private:
  struct Thread : adios::Unithread {
    const std::function<void()>* body = nullptr;
  };

  void enter(adios::Unithread& /*thread*/) override {}
  void leave(adios::Unithread& /*thread*/) override {}
  void poll() override {}
  void idle(u64 turns, bool may_sleep) override {
    idle_wait_ ? idle_wait_(turns, may_sleep) : node_.pager_.platform().relax(turns);
  }

  ExplicitNode& node_;
  adios::Scheduler scheduler_;
  Environment::IdleWait idle_wait_;
  std::optional<adios::Mailbox> mailbox_;
};

ExplicitNode::ExplicitNode(std::unique_ptr<Environment> environment, size_t pages,
                           secure::Techniques techniques)
    : environment_(std::move(environment)),
      workers_(environment_->block().options.number("workers")),
      frames_(environment_->platform(), pages,
              std::min<size_t>(pages, environment_->block().options.number("local") / page_bytes), workers_),
      pager_(environment_->platform(), frames_, environment_->link(),
             settings_for(*environment_, workers_, techniques), environment_->block().status.counters),
      stacks_(posix::Mapping::anonymous(workers_ * stack_bytes_per_worker)) {
  if (const u64 absent = counters().absent_nodes.get())
    posix::fail("a measurement needs all its memory nodes, and ", absent, " cannot be used");
}

void ExplicitNode::run(adios::FetchPolicy policy, size_t unithreads, const std::function<void()>& body) {
  Worker(*this, policy, 0, 1).run(unithreads, body);
}

void ExplicitNode::serve(const std::function<size_t(const adios::Packet&, u8*)>& answer) {
  if (!environment_->is_launched()) posix::fail("it serves only `farseal figures`");
  launch::SharedBlock& block = environment_->block();
  adios::Dispatcher dispatcher(pager_.platform(), block.packet_queues(), block.options.number("shed-after"),
                               block.status.counters);
  std::deque<Worker> workers;
  for (size_t number = 0; number < workers_; ++number)
    workers.emplace_back(*this, block.options.choice<adios::FetchPolicy>("fetch"), number, workers_)
        .join(dispatcher);

  const auto work = [&](Worker& worker) {
    worker.run(adios::unithreads_per_worker, [&, &mailbox = worker.mailbox()] {
      adios::Packet request;
      adios::Packet reply;
      while (mailbox.take(request)) {
        reply.header = {answer(request, reply.data.data()), request.header.tag};
        if (reply.header.size > 0) mailbox.reply(reply);
      }
    });
  };
  std::vector<std::jthread> others;
  try {
    for (size_t number = 1; number < workers_; ++number) others.emplace_back(work, std::ref(workers[number]));
  } catch (const std::exception& error) {
    linux_host::stop_program(Text("cannot start a worker: ", error.what()));  // the others would never end
  }
  block.status.serving = 1;
  work(workers.front());
}

}  // namespace farseal::bench
