// A program's own userfaultfd. A mapping can be registered with only one, so what the program registers stops
// being far, until it is unmapped.
#include "base/posix/log.h"
#include "linux/run/proc.h"
#include "linux/run/supervisor.h"

namespace farseal::run {
namespace {

// Each makes the call that causes it wait until the program has read it.
constexpr u64 change_events = UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP;

bool is_all_far(const Space& space, const Range& range) {
  u64 pages = 0;
  for (const Range& part : space.far.within(range)) pages += part.pages();
  return pages == range.pages();
}

bool has_programs_registration(pid_t tid, const Space& space, const Range& range) {
  if (is_all_far(space, range)) return false;
  return std::ranges::any_of(mappings_of(tid), [&](const KernelMapping& mapping) {
    const Range common = space.range_of(mapping.start, mapping.end - mapping.start).within(range);
    return common.first < common.end && (mapping.has(" um") || mapping.has(" uw") || mapping.has(" ui")) &&
           !is_all_far(space, common);
  });
}

// A page that was filled ahead and holds zeros may have been read, written with zeros, or never touched.
bool knows_missing_pages(FaultServer& server, Space& space, const Range& range) {
  bool knows = !space.has_lost_untouched || is_all_far(space, range);
  space.maybe_untouched.for_each(range, [&](dilos::PageNumber page) {
    std::array<u8, page_bytes> bytes;  // NOLINT: filled below
    knows = knows && server.read(space, dilos::address_of(page), bytes.data(), bytes.size()) &&
            !dilos::is_zeros(bytes.data());
  });
  return knows;
}

}  // namespace

void Supervisor::on_userfault_call(Call& call) {
  Space& space = call.space;
  const u32 request = call[1];
  std::array<u64, 3> fields{};  // as many as each request has, but the one that unregisters
  const size_t bytes = std::min<size_t>(sizeof(fields), _IOC_SIZE(request));
  if (TheirDescriptor(call.tracee.tid, call[0]).target() != "anon_inode:[userfaultfd]" ||
      !server_.read(space, call[2], fields.data(), bytes))
    return call.tracee.resume();

  server_.stop_filling_ahead(space);
  if (request == UFFDIO_API) {
    const u64 features = fields[1];
    if ((features & UFFD_FEATURE_EVENT_FORK) != 0)  // as without CAP_SYS_PTRACE
      return refuse(call, EPERM, "UFFD_FEATURE_EVENT_FORK, since its handler could not run during a fork");
    space.program_hears_changes |= (features & change_events) != 0;
    return call.tracee.resume();
  }
  const size_t start = request == move_ioctl ? 1 : 0;  // a move takes pages out of its source
  if ((fields[start] | fields[start + 1]) % page_bytes != 0) return call.tracee.resume();
  const Range range = space.range_of(fields[start], fields[start + 1]);
  if (would_harm_agent(call, range)) return;
  if (request == UFFDIO_REGISTER && (fields[2] & UFFDIO_REGISTER_MODE_MISSING) != 0) {
    server_.quiesce();
    if (!knows_missing_pages(server_, space, range)) {
      return refuse(call, EBUSY,
                    "UFFDIO_REGISTER, since Farseal mapped zeros there before the program had a userfaultfd, "
                    "and cannot tell which of them it has touched. Map that memory after UFFDIO_API, or "
                    "empty it with MADV_DONTNEED, or use `farseal swap`");
    }
    space.maybe_untouched.erase(range);
  }
  if (space.far.within(range).empty()) return call.tracee.resume();
  if (request == UFFDIO_REGISTER) return register_far_memory(call, range);
  give_up_far_memory(space, range) ? call.tracee.resume() : refuse(call, ENOMEM, nullptr);
}

void Supervisor::register_far_memory(Call& call, const Range& range) {
  Space& space = call.space;
  const std::vector<Range> parts = space.far.paged_within(range);
  const bool is_local =
      std::ranges::all_of(parts, [&](const Range& part) { return server_.make_local(space, part); });
  const i64 result = is_local ? complete(call, {}) : -ENOMEM;
  if (result == 0) {
    give_up_far_memory(space, range);
  } else {
    for (const Range& part : parts) server_.make_far_again(space, part);
  }
  if (result == -EBUSY) warn_once("userfaultfd, if that is for another process's far memory");
  is_local ? call.tracee.resume() : refuse(call, ENOMEM, nullptr);
}

bool Supervisor::give_up_far_memory(Space& space, const Range& range) {
  if (space.far.within(range).empty()) return true;
  for (const Range& part : space.far.paged_within(range)) {
    if (!server_.make_local(space, part)) return false;
  }
  space.far.erase(range);
  if (!std::exchange(has_given_up_memory_, true))
    posix::log("memory that the program gives to a userfaultfd of its own stays local, outside --local");
  return true;
}

// The program's handler may need the supervisor before it reads the event, so the supervisor must not wait
// for such a call. It has no need to once the call changes no far memory.
bool Supervisor::leave_to_programs_handler(Call& call, const std::vector<Range>& ranges) {
  const auto is_heard = [&](const Range& range) {
    return has_programs_registration(call.tracee.tid, call.space, range);
  };
  if (!call.space.program_hears_changes || std::ranges::none_of(ranges, is_heard)) return false;
  const bool is_local =
      std::ranges::all_of(ranges, [&](const Range& range) { return give_up_far_memory(call.space, range); });
  is_local ? call.tracee.resume() : refuse(call, ENOMEM, nullptr);
  return true;
}

}  // namespace farseal::run
