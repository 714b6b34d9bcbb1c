#include "unikernel/shares/host_call.h"

#include <bit>

#include "unikernel/machine/launcher_device.h"
#include "unikernel/machine/spinning.h"
#include "unikernel/process/waiting.h"
#include "unikernel/support/late.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

using launch::ShareCall;

constexpr size_t call_count = launch::ShareChannel::call_count;
constexpr size_t spinners_place = 0;
constexpr size_t closings_per_call = std::tuple_size_v<decltype(launch::ShareRequest::closing)>;
// Most calls end sooner. A sleeper would have to wait for its core's next tick, if another thread had the
// core.
constexpr u64 spin_ns = 150 * ns_per_microsecond;

bool may_sleep;
u32 free_places = (1 << call_count) - 1 - (1 << spinners_place);
u32 lingerers_left = call_count * 3 / 4;
constinit WaitQueue awaiting_a_place;
constinit WaitQueue awaiting_a_turn_to_linger;
constinit std::atomic<u32> slept_for;  // a bit for each place
constinit std::array<WaitQueue, call_count> sleepers;

// Of u32. Zeros are an empty one.
constinit Late<Buffer> dropped;
constinit Late<Buffer> dropped_urgently;
bool lock_was_dropped;

void drop(u32 number, bool is_urgent) {
  Buffer& list = is_urgent ? *dropped_urgently : *dropped;
  list.resize(list.size() + sizeof(number), true);
  list.as<u32>().back() = number;
}

void take_closings(Buffer& list, launch::ShareRequest& request) {
  for (; list.size() > 0 && request.closing_count < closings_per_call; list.resize(list.size() - sizeof(u32)))
    request.closing[request.closing_count++] = list.as<u32>().back();
}

bool is_served(const ShareCall& call) {
  return call.state.load(std::memory_order_acquire) == ShareCall::State::served;
}
size_t place_of(const ShareCall& call) { return &call - share_channel().calls.data(); }

ShareCall& take_place(HostCall::Pace pace) {
  if (!may_sleep) return share_channel().calls[spinners_place];
  if (pace == HostCall::Pace::lingering) {
    while (lingerers_left == 0) awaiting_a_turn_to_linger.wait(Sleep::through_signals);
    --lingerers_left;
  }
  while (free_places == 0) awaiting_a_place.wait(Sleep::through_signals);
  const int place = std::countr_zero(free_places);
  free_places &= free_places - 1;
  return share_channel().calls[place];
}

void await(const ShareCall& call) {
  if (!may_sleep) {
    for (u64 turns = 0; !is_served(call); ++turns) spin(turns);
    return;
  }
  kernel_lock.unlock();
  const u64 deadline = monotonic_ns() + spin_ns;
  for (u64 turns = 0; !is_served(call) && monotonic_ns() < deadline; ++turns) spin(turns);
  kernel_lock.lock();
  while (!is_served(call)) {
    slept_for |= 1 << place_of(call);
    sleepers[place_of(call)].wait(Sleep::through_signals);
  }
}

}  // namespace

launch::ShareChannel& share_channel() { return shared_block().shares; }

Ref<HostHandle> HostHandle::adopt(u32 number, bool is_urgent) {
  auto* handle = new HostHandle(number, is_urgent);
  if (handle == nullptr) drop(number, true);
  return handle;
}

HostHandle::~HostHandle() {
  drop(number, is_urgent);
  lock_was_dropped |= was_locked;
}

HostCall::HostCall(Pace pace) : pace_(pace), call_(take_place(pace)) {
  call_.request.flags = 0;
  call_.request.closing_count = 0;
}

HostCall::~HostCall() {
  if (place_of(call_) == spinners_place) return;
  free_places |= 1 << place_of(call_);
  awaiting_a_place.wake_first();
  if (pace_ == Pace::prompt) return;
  ++lingerers_left;
  awaiting_a_turn_to_linger.wake_first();
}

i64 HostCall::make(ShareOperation operation, u32 handle) {
  call_.request.operation = operation;
  call_.request.handle = handle;
  take_closings(*dropped, call_.request);
  call_.state.store(ShareCall::State::posted, std::memory_order_release);
  ring_launcher(launch::share_vector);
  await(call_);
  call_.request.closing_count = 0;
  return call_.reply.result;
}

void set_name(launch::ShareName& field, std::string_view name) {
  *std::ranges::copy(prefix_of(name, field.size() - 1), field.begin()).out = '\0';
}

void let_host_calls_sleep() { may_sleep = true; }

void make_host_calls_spin() {
  may_sleep = false;
  for (const ShareCall& call : share_channel().calls) await(call);
}

bool DroppedHandles::are_due() {
  return dropped_urgently->size() > 0 || dropped->size() > closings_per_call * sizeof(u32);
}

void DroppedHandles::take_over() {
  const size_t before = numbers_.size();
  numbers_.resize(before + dropped_urgently->size(), true);
  std::ranges::copy(dropped_urgently->bytes(), numbers_.data() + before);
  dropped_urgently->resize(0);
  may_unlock_ |= std::exchange(lock_was_dropped, false);
}

void DroppedHandles::close(void (*before_unlocking)()) {
  take_over();
  if (may_unlock_) before_unlocking();
  while (numbers_.size() > 0 || dropped->size() > closings_per_call * sizeof(u32)) {
    HostCall call(HostCall::Pace::lingering);
    take_closings(numbers_, *call);
    call.make(ShareOperation::close_only);
  }
}

bool host_calls_have_news() {
  for (u32 rest = slept_for.load(std::memory_order_relaxed); rest != 0; rest &= rest - 1) {
    if (is_served(share_channel().calls[std::countr_zero(rest)])) return true;
  }
  return false;
}

void wake_host_callers() {
  for (size_t place = 0; place < call_count; ++place) {
    if ((slept_for >> place & 1) == 0 || !is_served(share_channel().calls[place])) continue;
    slept_for &= ~(1 << place);
    sleepers[place].wake_all();
  }
}

}  // namespace farseal::kernel
