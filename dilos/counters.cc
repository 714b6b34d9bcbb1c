#include "dilos/counters.h"

namespace farseal::dilos {
namespace {

struct Field {
  std::string_view name;
  Counter Counters::*counter;
};

constexpr std::array fields{
    Field{"faults", &Counters::faults},
    Field{"fetches", &Counters::fetches},
    Field{"prefetches", &Counters::prefetches},
    Field{"zero_fills", &Counters::zero_fills},
    Field{"writebacks", &Counters::writebacks},
    Field{"evictions", &Counters::evictions},
    Field{"reclaim_batches", &Counters::reclaim_batches},
    Field{"reclaim_stalls", &Counters::reclaim_stalls},
    Field{"integrity_failures", &Counters::integrity_failures},
    Field{"offloaded_pages", &Counters::offloaded_pages},
    Field{"local_bytes", &Counters::local_bytes},
    Field{"peak_local_bytes", &Counters::peak_local_bytes},
    Field{"remote_bytes", &Counters::remote_bytes},
    Field{"touched_bytes", &Counters::touched_bytes},
    Field{"metadata_bytes", &Counters::metadata_bytes},
    Field{"buffer_bytes", &Counters::buffer_bytes},
    Field{"requests", &Counters::requests},
    Field{"shed", &Counters::shed},
    Field{"yields", &Counters::yields},
    Field{"yields_skipped", &Counters::yields_skipped},
    Field{"yield_fallbacks", &Counters::yield_fallbacks},
    Field{"preemptions", &Counters::preemptions},
    Field{"memory_nodes", &Counters::memory_nodes},
    Field{"nodes_lost", &Counters::nodes_lost},
    Field{"slow_nodes", &Counters::slow_nodes},
    Field{"reconnects", &Counters::reconnects},
    Field{"rebuilt_bytes", &Counters::rebuilt_bytes},
    Field{"unprotected_bytes", &Counters::unprotected_bytes},
    Field{"scrubbed_bytes", &Counters::scrubbed_bytes},
    Field{"scrub_passes", &Counters::scrub_passes},
    Field{"repaired_pages", &Counters::repaired_pages},
    Field{"ruined_pages", &Counters::ruined_pages},
    Field{"nic_sealed_pages", &Counters::nic_sealed_pages},
    Field{"tree_fetches", &Counters::tree_fetches},
    Field{"tree_writebacks", &Counters::tree_writebacks},
    Field{"tree_overflows", &Counters::tree_overflows},
    Field{"tree_root_bytes", &Counters::tree_root_bytes},
    Field{"tree_cache_bytes", &Counters::tree_cache_bytes},
};
static_assert(fields.size() == sizeof(Counters) / sizeof(Counter), "a counter has no name");

}  // namespace

std::optional<u64> Counters::find(std::string_view name) const {
  for (const Field& field : fields) {
    if (field.name == name) return (this->*field.counter).get();
  }
  return std::nullopt;
}

Counters::Json Counters::to_json(const char* crypto) const {
  Json json(R"({"format": 1, "crypto": ")", crypto, "\"");
  for (const Field& field : fields) json.add(", \"", field.name, "\": ", (this->*field.counter).get());
  json.add("}\n");
  return json;
}

}  // namespace farseal::dilos
