#include "model/node.h"

namespace farseal::model {
namespace {

// An odd number of cache lines more, so that the stacks' tops do not share cache sets.
constexpr size_t stack_bytes = 64 * kib + 5 * cache_line_bytes;

dilos::PagerSettings pager_settings(const NodeSettings& node, secure::Route route) {
  return {.local_bytes = node.local_pages * page_bytes,
          .route = route,
          .prefetch = node.prefetch,
          .has_dirty_bits = true,
          .lanes = node.workers,
          .techniques = node.techniques};
}

}  // namespace

Node::Node(const NodeSettings& settings)
    : settings_(settings),
      timeline_(settings.workers, settings.costs.poll),
      nic_({timeline_, settings_.costs, platform_.memory(), 2 * settings.pages, settings.nic,
            settings.link_delay_ns}),
      table_(platform_, timeline_, settings_.costs, settings.pages, settings.local_pages),
      pager_(platform_, table_, nic_, pager_settings(settings, route()), counters_),
      workers_(settings.workers),
      stacks_(posix::Mapping::anonymous(settings.workers * adios::unithreads_per_worker * stack_bytes)) {
  run_workers(1, 1, nullptr, [this] {
    for (dilos::PageNumber page = 0; page < table_.size(); ++page) word(page, true) = page;
    if (settings_.local_pages >= table_.size()) return;
    pager_.evict_all();
    for (u64 count = 0; !pager_.is_reclaim_due(); ++count) read(apps::seeded_word(0, count) % table_.size());
  });
}

secure::Route Node::route() {
  const bool uses_cpu = settings_.crypto != secure::Crypto::rnic && settings_.crypto != secure::Crypto::none;
  return {settings_.crypto, uses_cpu ? &cipher_ : nullptr};
}

void Node::run(size_t unithreads, const std::function<void()>& body) {
  run_workers(workers_.size(), unithreads, nullptr, body);
}

void Node::serve(Clients& clients, const std::function<void(u64 tag)>& answer) {
  std::atomic<u32> is_finished{0};
  adios::Dispatcher dispatcher(platform_, {requests_, replies_, is_finished}, 0, counters_);
  clients_ = &clients;
  run_workers(workers_.size(), settings_.unithreads, &dispatcher, [&] {
    adios::Mailbox& mailbox = *workers_[timeline_.core()].mailbox;
    for (adios::Packet packet; mailbox.take(packet);) {
      timeline_.work(settings_.costs.dispatch);
      answer(packet.header.tag);
      mailbox.reply(packet);
      while (const auto reply = replies_.pop(packet.data)) is_finished = clients.receive(reply->tag) ? 0 : 1;
    }
  });
  clients_ = nullptr;
}

void Node::run_workers(size_t workers, size_t unithreads, adios::Dispatcher* dispatcher,
                       const std::function<void()>& body) {
  std::vector<Thread> threads(workers * unithreads);
  for (size_t number = 0; number < workers; ++number) {
    Worker& worker = workers_[number];
    worker.scheduler.emplace(static_cast<adios::Processor&>(*this), pager_, settings_.fetch, number, workers);
    if (dispatcher != nullptr) worker.mailbox.emplace(*worker.scheduler, *dispatcher);
    for (size_t index = number * unithreads; index < (number + 1) * unithreads; ++index) {
      threads[index].body = &body;
      worker.scheduler->spawn(threads[index], stacks_.data() + (index + 1) * stack_bytes,
                              [](adios::Unithread& thread) { (*static_cast<Thread&>(thread).body)(); });
    }
  }
  timeline_.run(workers, [&] {
    Worker& worker = workers_[timeline_.core()];
    worker.scheduler->run(dispatcher != nullptr ? &*worker.mailbox : nullptr);
  });
}

void Node::poll() {
  if (clients_ == nullptr) return;
  const u64 next_ns = clients_->send(requests_);
  // A fault may be waiting for a frame or a queue, and nothing says when one will be free.
  if (workers_[timeline_.core()].faults == 0 || timeline_.expects_something()) timeline_.expect(next_ns);
}

u64& Node::word(dilos::PageNumber page, bool writing) {
  Worker& worker = workers_[timeline_.core()];
  PageTable::Entry& entry = table_[page];
  while (entry.frame.data == nullptr || std::exchange(entry.is_untouched, false)) {
    if (entry.frame.data != nullptr) {
      timeline_.work(settings_.costs.first_touch);
      continue;
    }
    timeline_.work(settings_.costs.trap);
    entry.waiters |= u64{1} << timeline_.core();
    dilos::Fault fault{.page = page, .writing = writing, .may_prefetch = true};
    ++worker.faults;
    worker.scheduler->handle_fault(fault, true);
    --worker.faults;
  }
  entry.is_accessed = settings_.has_accessed_bits;
  entry.is_dirty |= writing;
  return word_at(entry.frame.data);
}

void Node::read(dilos::PageNumber page) {
  if (word(page, false) != page) platform_.stop(Text("the model read another page's word from page ", page));
}

}  // namespace farseal::model
