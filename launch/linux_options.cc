#include "launch/linux_options.h"

#include <cstring>
#include <filesystem>

#include "base/posix/error.h"

namespace farseal::launch {
namespace {

constexpr size_t smallest_struct_bytes = offsetof(farseal_options, faults);
constexpr size_t largest_struct_bytes = page_bytes;  // a larger size can only be garbage

void set(Options& options, std::string_view name, std::string_view value) {
  if (const Text fault = options.set(name, value); !fault.empty()) posix::fail(fault);
}

// The fields that the program's header lacks are zero. Those that only its header has must be zero too.
farseal_options with_our_fields(const farseal_options& given) {
  if (given.struct_size < smallest_struct_bytes || given.struct_size > largest_struct_bytes)
    posix::fail("the options did not start as FARSEAL_OPTIONS_INIT");
  const std::span bytes(reinterpret_cast<const u8*>(&given), given.struct_size);
  const size_t known = std::min<size_t>(round_down(bytes.size(), sizeof(u64)), sizeof(farseal_options));
  if (std::ranges::any_of(bytes.subspan(known), [](u8 byte) { return byte != 0; }))
    posix::fail("the options set a field of a later release");
  farseal_options ours = FARSEAL_OPTIONS_INIT;
  std::memcpy(&ours, bytes.data(), known);
  return ours;
}

// Only a pager with its launcher's options can serve requests, so the fields for serving have no effect. A
// program may still fill them in, and hears of a mistake there.
void check_serving_fields(const farseal_options& fields) {
  Options unused(boot);
  if (fields.fetch != nullptr) set(unused, "fetch", fields.fetch);
  if (fields.workers != 0) set(unused, "workers", Text(fields.workers).view());
}

}  // namespace

Options options_from(const char* const* words, Options options) {
  for (; words != nullptr && *words != nullptr; ++words) {
    const char* equals = std::strchr(*words, '=');
    if (equals == nullptr) posix::fail("an option is given as NAME=VALUE, and '", *words, "' is not");
    set(options, {*words, equals}, equals + 1);
  }
  return options;
}

// These lists are complete for good, since any later option is given through `named`.
Options options_from(const farseal_options& given) {
  const farseal_options fields = with_our_fields(given);
  if (fields.timeout_ns != 0 && fields.timeout_ns < millisecond_ns) {
    posix::fail("timeout_ns is in nanoseconds, and ", fields.timeout_ns, " is under a millisecond; 5 s is ",
                default_timeout_ns);
  }
  Options options(library);
  for (const auto& [name, number] : {std::pair{"local", fields.local_bytes},
                                     {"memnode-size", fields.memnode_bytes},
                                     {"link-delay", fields.link_delay_ns},
                                     {"timeout", fields.timeout_ns},
                                     {"replicas", fields.replicas},
                                     {"tree-depth", fields.tree_depth},
                                     {"tree-cache", fields.tree_cache_bytes}}) {
    if (number != 0)
      set(options, name, Text(number, find_option(name)->type == Type::time ? "ns" : "").view());
  }
  for (const auto& [name, text] : {std::pair{"crypto", fields.crypto},
                                   {"backing", fields.backing},
                                   {"stats", fields.stats},
                                   {"cipher", fields.cipher},
                                   {"prefetch", fields.prefetch},
                                   {"memnode", fields.memnodes},
                                   {"pool", fields.pool},
                                   {"credential", fields.credential},
                                   {"nic-keys", fields.nic_keys},
                                   {"allocation", fields.allocation},
                                   {"freshness", fields.freshness},
                                   {"faults", fields.faults}}) {
    if (text != nullptr && *text != 0) set(options, name, text);
  }
  check_serving_fields(fields);
  return options_from(fields.named, options);
}

KeptOptions::KeptOptions(const Options& given) : options_(given) {
  options_.replace_texts([this](const Option& option, std::string_view text) -> std::string_view {
    if (option.type == Type::output_file) return {};
    return option.type == Type::input_file ? texts_.emplace_back(std::filesystem::absolute(text))
                                           : texts_.emplace_back(text);
  });
}

}  // namespace farseal::launch
