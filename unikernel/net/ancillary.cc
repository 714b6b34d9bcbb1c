#include "unikernel/net/ancillary.h"

#include <netinet/in.h>

#include "unikernel/files/descriptors.h"
#include "unikernel/memory/program_memory.h"
#include "unikernel/net/stack.h"
#include "unikernel/process/credentials.h"
#include "unikernel/process/thread.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

// As on Linux.
constexpr size_t most_control_bytes = 128 * kib;
constexpr size_t most_files = 253;

i64 read_files(std::span<const u8> data, PassedFiles& files) {
  if (files.all().size() + data.size() / sizeof(int) > most_files) return -EINVAL;
  for (; data.size() >= sizeof(int); data = data.subspan(sizeof(int))) {
    const Ref<File> file = find_file(load<int>(data.data()));
    if (!file) return -EBADF;
    if (!files.add(*file)) return -ENOMEM;
  }
  return 0;
}

i64 read_credentials(std::span<const u8> data, Ancillary& ancillary) {
  if (data.size() != sizeof(ucred)) return -EINVAL;
  const auto claimed = load<ucred>(data.data());
  if (claimed.uid == ~0U || claimed.gid == ~0U) return -EINVAL;
  if ((claimed.pid != process_id && !has_capability(CAP_SYS_ADMIN)) ||
      (!credentials().user.includes(claimed.uid) && !has_capability(CAP_SETUID)) ||
      (!credentials().group.includes(claimed.gid) && !has_capability(CAP_SETGID)))
    return -EPERM;
  ancillary.credentials = claimed;
  return claimed.pid == process_id ? 0 : -ESRCH;
}

i64 read_number(std::span<const u8> data, int lowest, std::optional<int>& number) {
  if (data.size() != sizeof(int)) return -EINVAL;
  number = load<int>(data.data());
  return number >= lowest && number <= 255 ? 0 : -EINVAL;
}

i64 choose_source(u32 interface, const IpAddress& address, Ancillary::Ip& choices) {
  const NetworkLocked locked;
  if (interface > (has_nic() ? nic_interface : loopback_interface)) return -ENODEV;
  if (address.is_any()) return 0;
  choices.source = address;
  return is_own(address) ? 0 : address.is_v4() ? -ENETUNREACH : -EINVAL;
}

i64 read_v4(int type, std::span<const u8> data, Ancillary::Ip& choices) {
  if (type == IP_TTL) return read_number(data, 1, choices.hop_limit);
  if (type == IP_TOS && data.size() == 1) {
    choices.traffic_class = data[0];
    return 0;
  }
  if (type == IP_TOS) return read_number(data, 0, choices.traffic_class);
  if (type != IP_PKTINFO || data.size() != sizeof(in_pktinfo)) return -EINVAL;
  auto information = load<in_pktinfo>(data.data());
  return choose_source(information.ipi_ifindex, IpAddress::read(bytes_of(information.ipi_spec_dst)), choices);
}

i64 read_v6(int type, std::span<const u8> data, Ancillary& ancillary) {
  if (type == IPV6_HOPLIMIT) return read_number(data, -1, ancillary.v6.hop_limit);
  if (type == IPV6_TCLASS) return read_number(data, -1, ancillary.v6.traffic_class);
  if (type != IPV6_PKTINFO || data.size() < sizeof(in6_pktinfo)) return -EINVAL;
  auto information = load<in6_pktinfo>(data.data());
  const IpAddress address = IpAddress::read(bytes_of(information.ipi6_addr));
  return choose_source(information.ipi6_ifindex, address, address.is_v4() ? ancillary.v4 : ancillary.v6);
}

// As on Linux, a message for a level that the socket does not have is passed over.
i64 read_record(const Socket& socket, int level, int type, std::span<const u8> data, Ancillary& ancillary) {
  if (level == SOL_SOCKET) {
    if (type != SCM_RIGHTS && type != SCM_CREDENTIALS) return -EINVAL;
    if (socket.domain != AF_UNIX) return 0;
    return type == SCM_RIGHTS ? read_files(data, ancillary.files) : read_credentials(data, ancillary);
  }
  if (socket.protocol != IPPROTO_UDP && socket.protocol != IPPROTO_UDPLITE) return 0;
  if (level == IPPROTO_IP) return read_v4(type, data, ancillary.v4);
  if (level == IPPROTO_IPV6 && socket.domain == AF_INET6) return read_v6(type, data, ancillary);
  return level == IPPROTO_UDP ? -EINVAL : 0;  // no datagram is cut into segments
}

class ControlWriter {
 public:
  explicit ControlWriter(msghdr& message)
      : message_(message), room_(message.msg_control != nullptr ? message.msg_controllen : 0) {
    message.msg_controllen = 0;
  }

  template <typename T>
  void put(int level, int type, T value) {
    if (room_ < CMSG_LEN(sizeof(value))) cut();
    if (room_ < sizeof(cmsghdr)) return;
    const size_t bytes = std::min(sizeof(value), room_ - sizeof(cmsghdr));
    if (copy_to_program(place() + sizeof(cmsghdr), &value, bytes)) finish(level, type, bytes);
  }

  void put_files(std::span<File*> files, bool close_on_exec) {
    size_t count = 0;
    for (; count < files.size() && CMSG_LEN((count + 1) * sizeof(int)) <= room_; ++count) {
      const auto descriptor = static_cast<int>(add_descriptor(files[count], close_on_exec));
      if (descriptor >= 0 && write_program(place() + CMSG_LEN(count * sizeof(int)), descriptor)) continue;
      close_descriptor(descriptor);
      break;
    }
    if (count < files.size()) cut();
    if (count > 0) finish(SOL_SOCKET, SCM_RIGHTS, count * sizeof(int));
  }

  void cut() { message_.msg_flags |= MSG_CTRUNC; }

 private:
  u64 place() const { return reinterpret_cast<u64>(message_.msg_control) + message_.msg_controllen; }

  void finish(int level, int type, size_t bytes) {
    if (!write_program(place(), cmsghdr{CMSG_LEN(bytes), level, type})) return cut();
    const size_t used = std::min(CMSG_SPACE(bytes), room_);
    message_.msg_controllen += used;
    room_ -= used;
  }

  msghdr& message_;
  size_t room_;
};

void write_header(const Socket& socket, const IpHeader& header, ControlWriter& writer) {
  const u32 interface = header.destination.is_loopback() ? loopback_interface : nic_interface;
  if (socket.options.v6.tell_destination != 0) {
    in6_pktinfo information{{}, interface};
    header.destination.write(bytes_of(information.ipi6_addr));
    writer.put(IPPROTO_IPV6, IPV6_PKTINFO, information);
  }
  if (!header.destination.is_v4()) {
    if (socket.options.v6.tell_hop_limit != 0) writer.put<int>(IPPROTO_IPV6, IPV6_HOPLIMIT, header.hop_limit);
    if (socket.options.v6.tell_traffic_class != 0)
      writer.put<int>(IPPROTO_IPV6, IPV6_TCLASS, header.traffic_class);
    return;
  }
  if (socket.options.v4.tell_destination != 0) {
    in_pktinfo information{static_cast<int>(interface), {}, {}};
    IpAddress::v4(header.destination.is_loopback() ? header.destination.as_v4() : own_address().address)
        .write(bytes_of(information.ipi_spec_dst));
    header.destination.write(bytes_of(information.ipi_addr));
    writer.put(IPPROTO_IP, IP_PKTINFO, information);
  }
  if (socket.options.v4.tell_hop_limit != 0) writer.put<int>(IPPROTO_IP, IP_TTL, header.hop_limit);
  if (socket.options.v4.tell_traffic_class != 0) writer.put(IPPROTO_IP, IP_TOS, header.traffic_class);
}

}  // namespace

bool PassedFiles::add(File& file) {
  if (!pointers_.resize(pointers_.size() + sizeof(void*))) return false;
  all().back() = &file;
  file.retain();
  return true;
}

ucred own_credentials(bool effective) {
  const Credentials& own = credentials();
  return {process_id, effective ? own.user.effective : own.user.real,
          effective ? own.group.effective : own.group.real};
}

i64 read_control(const Socket& socket, const msghdr& message, Ancillary& ancillary) {
  if (message.msg_controllen >= most_control_bytes) return -ENOBUFS;
  const Buffer control(message.msg_controllen);
  if (control.failed()) return -ENOBUFS;
  if (!copy_from_program(control.data(), reinterpret_cast<u64>(message.msg_control), control.size()))
    return -EFAULT;
  for (std::span rest = control.bytes(); rest.size() >= sizeof(cmsghdr);) {
    const auto header = load<cmsghdr>(rest.data());
    if (header.cmsg_len < sizeof(header) || header.cmsg_len > rest.size()) return -EINVAL;
    const std::span data = rest.first(header.cmsg_len).subspan(sizeof(header));
    if (const i64 error = read_record(socket, header.cmsg_level, header.cmsg_type, data, ancillary))
      return error;
    rest = rest.subspan(std::min(CMSG_ALIGN(header.cmsg_len), rest.size()));
  }
  return 0;
}

void write_control(const Socket& socket, const Ancillary& ancillary, bool close_on_exec, msghdr& message) {
  ControlWriter writer(message);
  if (ancillary.received_header) write_header(socket, *ancillary.received_header, writer);
  if (ancillary.credentials && socket.options.pass_credentials != 0)
    writer.put(SOL_SOCKET, SCM_CREDENTIALS, *ancillary.credentials);
  writer.put_files(ancillary.files.all(), close_on_exec);
  if (ancillary.has_lost_files) writer.cut();
}

}  // namespace farseal::kernel
