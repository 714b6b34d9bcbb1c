#include "unikernel/process/streams.h"

#include <cerrno>

#include "unikernel/machine/launcher_device.h"
#include "unikernel/memory/program_memory.h"
#include "unikernel/process/futex.h"
#include "unikernel/process/threads.h"

namespace farseal::kernel {
namespace {

std::array<bool, launch::stream_count> in_use;

class Served final : public adios::Condition {
 public:
  explicit Served(const launch::Stream& stream) : stream_(stream) {}
  bool holds() override { return stream_.served.load(std::memory_order_acquire) == stream_.posted; }

 private:
  const launch::Stream& stream_;
};

i64 call_launcher(size_t index, u64 buffer, u64 bytes) {
  launch::Stream& stream = shared_block().streams[index];
  const bool input = index == 0;
  stream.length = std::min<u64>(bytes, stream.data.size());
  if (!input && !copy_from_program(stream.data.data(), buffer, stream.length)) return -EFAULT;

  stream.posted.store(stream.posted + 1, std::memory_order_release);
  ring_launcher(launch::first_stream_vector + index);
  Served served(stream);
  scheduler().wait_until(served);

  if (input && stream.result > 0 && !copy_to_program(buffer, stream.data.data(), stream.result))
    return -EFAULT;
  return stream.result;
}

}  // namespace

i64 transfer_stream(size_t stream, u64 buffer, u64 bytes) {
  const auto turn = reinterpret_cast<u64>(&in_use[stream]);
  while (std::exchange(in_use[stream], true)) futex_wait(turn, any_futex_bits, never);
  const i64 result = call_launcher(stream, buffer, bytes);
  in_use[stream] = false;
  futex_wake(turn, 1, any_futex_bits);
  return result;
}

bool stream_is_terminal(size_t stream) { return shared_block().streams[stream].is_terminal; }

}  // namespace farseal::kernel
