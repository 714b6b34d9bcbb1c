#include "bench/explicit/node.h"

#include "base/posix/error.h"

namespace farseal::bench {
namespace {

// An odd number of cache lines more, so that the stacks' tops do not share cache sets.
constexpr size_t stack_bytes = 64 * kib + 5 * cache_line_bytes;

dilos::PagerSettings one_lane(dilos::PagerSettings settings, secure::Techniques techniques) {
  settings.lanes = 1;
  settings.prefetch = dilos::PrefetchPolicy::none;
  settings.techniques = techniques;
  return settings;
}

}  // namespace

ExplicitNode::ExplicitNode(const farseal_options* options, size_t pages, secure::Techniques techniques)
    : attachment_(options != nullptr ? std::optional(launch::options_from(*options)) : std::nullopt,
                  options != nullptr ? options->local_bytes : 0),
      platform_(attachment_.dma_memory(), attachment_.block().status.counters),
      pager_(platform_, *this, attachment_.link(),
             one_lane(attachment_.pager_settings(platform_), techniques),
             attachment_.block().status.counters),
      table_(pages),
      stacks_(posix::Mapping::anonymous(adios::unithreads_per_worker * stack_bytes)) {
  const size_t frames = std::min<size_t>(pages, attachment_.block().options.number("local") / page_bytes);
  frames_ = platform_.allocate_dma(frames * page_bytes);
  for (size_t number = frames; number > 0; --number) free_frames_.push_back(number);
}

void ExplicitNode::run(adios::FetchPolicy policy, size_t unithreads, const std::function<void()>& body) {
  adios::Scheduler scheduler(*this, pager_, policy);
  run(scheduler, nullptr, unithreads, body);
}

void ExplicitNode::serve(const std::function<size_t(const adios::Packet&, u8*)>& answer) {
  launch::SharedBlock& block = attachment_.block();
  if (!attachment_.launched() || block.options.number("workers") != 1)
    posix::fail("it serves only `farseal figures`, with one worker");
  adios::Scheduler scheduler(*this, pager_, block.options.choice<adios::FetchPolicy>("fetch"));
  adios::Dispatcher dispatcher(platform_, block.packet_queues(), block.options.number("shed-after"),
                               block.status.counters);
  adios::Mailbox mailbox(scheduler, dispatcher);
  idle_wait_.emplace(block.device, mailbox);
  block.status.serving = 1;
  run(scheduler, &mailbox, adios::unithreads_per_worker, [&] {
    adios::Packet request;
    adios::Packet reply;
    while (mailbox.take(request)) {
      reply.header = {answer(request, reply.data.data()), request.header.tag};
      if (reply.header.size > 0) mailbox.reply(reply);
    }
  });
  idle_wait_.reset();
}

void ExplicitNode::run(adios::Scheduler& scheduler, adios::Mailbox* mailbox, size_t unithreads,
                       const std::function<void()>& body) {
  std::array<Thread, adios::unithreads_per_worker> threads;
  for (size_t index = 0; index < std::min(unithreads, threads.size()); ++index) {
    threads[index].body = &body;
    scheduler.spawn(threads[index], stacks_.data() + (index + 1) * stack_bytes,
                    [](adios::Unithread& thread) { (*static_cast<Thread&>(thread).body)(); });
  }
  scheduler_ = &scheduler;
  scheduler.run(mailbox);
  scheduler_ = nullptr;
}

u8* ExplicitNode::page(dilos::PageNumber number, bool writing) {
  const Mapped& mapped = table_[number];
  while (mapped.frame == 0 || (writing && !mapped.writable)) {
    dilos::Fault fault{.page = number, .writing = writing};
    scheduler_->handle_fault(fault, true);
  }
  return frame(mapped.frame).data;
}

dilos::Frame ExplicitNode::take_frame(size_t /*share*/) {
  const u32 number = free_frames_.back();
  free_frames_.pop_back();
  return frame(number);
}

void ExplicitNode::install_prefetched(std::span<const dilos::Arrival> arrivals) {
  for (const dilos::Arrival& arrival : arrivals) install(arrival.page, arrival.frame, arrival.writable);
}

void ExplicitNode::detach(std::span<dilos::Victim> victims, size_t /*share*/) {
  for (dilos::Victim& victim : victims) {
    victim.contents = frame(std::exchange(table_[victim.page], {}).frame);
    if (!victim.dirty) release_frame(victim.contents);
  }
}

void ExplicitNode::drop(std::span<const dilos::PageNumber> pages) {
  for (const dilos::PageNumber page : pages) release_frame(frame(std::exchange(table_[page], {}).frame));
}

void ExplicitNode::idle(u64 turns, bool may_sleep) {
  if (idle_wait_) return idle_wait_->idle(turns, may_sleep);
  platform_.relax(turns);
}

}  // namespace farseal::bench
