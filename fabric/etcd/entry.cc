#include "fabric/etcd/entry.h"

#include "fabric/etcd/json.h"

namespace farseal::pool {
namespace {

constexpr unsigned format = 1;
constexpr size_t largest_entry_bytes = kib;

}  // namespace

std::string to_entry(const Listing& listing) {
  return Json{{"format", format}, {"url", listing.url}, {"free_bytes", listing.free_bytes}}.dump();
}

std::optional<Listing> from_entry(const std::string& entry) {
  if (entry.size() > largest_entry_bytes) return std::nullopt;
  const Json fields = parse_json(entry);
  const Json& free_bytes = member(fields, "free_bytes");
  std::string url = string_member(fields, "url");
  if (member(fields, "format") != format || !free_bytes.is_number_unsigned() || url.empty() ||
      !is_printable(url)) {
    return std::nullopt;
  }
  return Listing{std::move(url), free_bytes.get<u64>()};
}

}  // namespace farseal::pool
