#include "extensions/smt/ticket_source.h"

#include <arpa/nameser.h>
#include <fcntl.h>
#include <netdb.h>
#include <resolv.h>

#include <charconv>

#include "base/posix/socket.h"
#include "extensions/smt/fields.h"
#include "extensions/smt/ticket.h"

namespace farseal::smt {
namespace {

constexpr size_t longest_text = 64 * kib;

Bytes from_file(const std::string& path) {
  const posix::Descriptor file(posix::checked(open(path.c_str(), O_RDONLY | O_CLOEXEC), "open ", path));
  std::string text(longest_text + 1, '\0');
  size_t filled = 0;
  // The file may be a pipe, which returns the text in pieces.
  while (const ssize_t got =
             posix::checked(read(file.get(), &text[filled], text.size() - filled), "read ", path)) {
    filled += got;
    if (filled > longest_text)
      posix::fail(path, " is no SMT-ticket: it has more than ", longest_text, " bytes");
  }
  text.resize(filled);
  try {
    return Ticket::from_text(text);
  } catch (const std::runtime_error& error) {
    posix::fail(path, ": ", error.what());
  }
}

// Returns 0 unless the text is a port number.
u16 port_in(std::string_view text) {
  u16 port = 0;
  return std::from_chars(text.begin(), text.end(), port).ptr == text.end() ? port : 0;
}

sockaddr_in name_server_at(const std::string& place) {
  const size_t colon = place.find(':');
  if (const u16 port = colon == std::string::npos ? NS_DEFAULTPORT : port_in(place.substr(colon + 1))) {
    for (const posix::SocketAddress& found : posix::resolve(place.substr(0, colon), port)) {
      if (found.storage.ss_family == AF_INET) return *reinterpret_cast<const sockaddr_in*>(found.get());
    }
  }
  posix::fail("the name server ", place, " is not an IPv4 ADDRESS or ADDRESS:PORT");
}

Bytes ask_for_text(const std::string& name, const std::optional<sockaddr_in>& server) {
  struct __res_state resolver {};
  if (res_ninit(&resolver) != 0) posix::fail("cannot start the DNS resolver");
  resolver.options |= RES_USE_EDNS0;
  if (server) {
    resolver.nsaddr_list[0] = *server;
    resolver.nscount = 1;
  }
  Bytes answer(NS_MAXMSG);
  const int size = res_nquery(&resolver, name.c_str(), ns_c_in, ns_t_txt, answer.data(), NS_MAXMSG);
  const int error = resolver.res_h_errno;
  res_nclose(&resolver);
  if (size < 0) posix::fail("cannot look up the TXT record of ", name, ": ", hstrerror(error));
  answer.resize(std::min(size, NS_MAXMSG));
  return answer;
}

}  // namespace

Bytes ticket_in_answer(std::span<const u8> answer, const std::string& name) {
  ns_msg message{};
  ns_rr record{};
  if (ns_initparse(answer.data(), static_cast<int>(answer.size()), &message) != 0)
    posix::fail("the DNS answer for ", name, " is garbled");
  for (int index = 0; ns_parserr(&message, ns_s_an, index, &record) == 0; ++index) {
    if (ns_rr_type(record) != ns_t_txt) continue;
    try {
      std::string text;
      const std::span<const u8> data(record.rdata, record.rdlength);
      for (FieldReader strings(data); strings.so_far().size() < data.size();) {
        const std::span<const u8> part = strings.raw(strings.number<u8>());
        text.append(part.begin(), part.end());
      }
      return Ticket::from_text(text);
    } catch (const std::runtime_error&) {
      continue;  // a name may have other TXT records
    }
  }
  posix::fail(name, " has no TXT record with an SMT-ticket");
}

Bytes fetch_ticket(const std::string& source) {
  constexpr std::string_view scheme = "dns:";
  if (!source.starts_with(scheme)) return from_file(source);
  const std::string place = source.substr(scheme.size());
  const size_t at = place.find('@');
  const std::string name = place.substr(0, at);
  const auto server =
      at == std::string::npos ? std::nullopt : std::optional(name_server_at(place.substr(at + 1)));
  return ticket_in_answer(ask_for_text(name, server), name);
}

}  // namespace farseal::smt
