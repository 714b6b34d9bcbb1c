// Whatever a frame holds, the kernel reads only the frame, and sees no call from the loopback's addresses in
// one that it lets in.
#include "tests/fuzz/input.h"
#include "unikernel/net/frames.h"

namespace farseal::kernel {
namespace {

using fuzz::require;

void examine(std::span<const u8> frame) {
  require(!is_addressed_to(frame, {2, 0, 0, 0, 0, 1}) || frame[0] == 2);
  const bool is_let_in = !mentions_loopback(frame);
  const std::optional<TcpCall> call = tcp_call_in(frame);
  if (call && is_let_in) require(!is_loopback(call->from.address) && !is_loopback(call->to.address));
}

}  // namespace
}  // namespace farseal::kernel

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT: libFuzzer's name
  farseal::kernel::examine({data, size});
  return 0;
}
