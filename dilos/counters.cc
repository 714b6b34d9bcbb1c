#include "dilos/counters.h"

#include <utility>

namespace farseal::dilos {
namespace {

struct Field {
  std::string_view name;
  u64 (*read)(const Counters& counters);
  size_t bytes;
};

template <auto member>
constexpr Field field(std::string_view name) {
  return {name, [](const Counters& counters) { return (counters.*member).get(); },
          sizeof(std::declval<Counters>().*member)};
}

constexpr std::array fields{
    field<&Counters::faults>("faults"),
    field<&Counters::write_faults>("write_faults"),
    field<&Counters::stalled_ns>("stalled_ns"),
    field<&Counters::fetches>("fetches"),
    field<&Counters::prefetches>("prefetches"),
    field<&Counters::prefetches_used>("prefetches_used"),
    field<&Counters::prefetches_wasted>("prefetches_wasted"),
    field<&Counters::zero_fills>("zero_fills"),
    field<&Counters::writebacks>("writebacks"),
    field<&Counters::writebacks_spared>("writebacks_spared"),
    field<&Counters::evictions>("evictions"),
    field<&Counters::reclaim_batches>("reclaim_batches"),
    field<&Counters::reclaim_stalls>("reclaim_stalls"),
    field<&Counters::integrity_failures>("integrity_failures"),
    field<&Counters::io_errors>("io_errors"),
    field<&Counters::offloaded_pages>("offloaded_pages"),
    field<&Counters::cap_bytes>("cap_bytes"),
    field<&Counters::local_bytes>("local_bytes"),
    Field{"peak_local_bytes", [](const Counters& counters) { return counters.peak_local_bytes(); },
          sizeof(Counter)},
    field<&Counters::remote_bytes>("remote_bytes"),
    field<&Counters::remote_room_bytes>("remote_room_bytes"),
    field<&Counters::touched_bytes>("touched_bytes"),
    field<&Counters::metadata_bytes>("metadata_bytes"),
    field<&Counters::buffer_bytes>("buffer_bytes"),
    field<&Counters::requests>("requests"),
    field<&Counters::shed>("shed"),
    field<&Counters::yields>("yields"),
    field<&Counters::yields_skipped>("yields_skipped"),
    field<&Counters::yield_fallbacks>("yield_fallbacks"),
    field<&Counters::preemptions>("preemptions"),
    field<&Counters::memory_nodes>("memory_nodes"),
    field<&Counters::absent_nodes>("absent_nodes"),
    field<&Counters::nodes_lost>("nodes_lost"),
    field<&Counters::slow_nodes>("slow_nodes"),
    field<&Counters::reconnects>("reconnects"),
    field<&Counters::rebuilt_bytes>("rebuilt_bytes"),
    field<&Counters::unprotected_bytes>("unprotected_bytes"),
    field<&Counters::scrubbed_bytes>("scrubbed_bytes"),
    field<&Counters::scrub_passes>("scrub_passes"),
    field<&Counters::repaired_pages>("repaired_pages"),
    field<&Counters::ruined_pages>("ruined_pages"),
    field<&Counters::nic_sealed_pages>("nic_sealed_pages"),
    field<&Counters::tree_fetches>("tree_fetches"),
    field<&Counters::tree_writebacks>("tree_writebacks"),
    field<&Counters::tree_overflows>("tree_overflows"),
    field<&Counters::tree_root_bytes>("tree_root_bytes"),
    field<&Counters::tree_cache_bytes>("tree_cache_bytes"),
    field<&Counters::outside_bytes>("outside_bytes"),
    field<&Counters::peak_outside_bytes>("peak_outside_bytes"),
    field<&Counters::outside_shared_bytes>("outside_shared_bytes"),
    field<&Counters::outside_locked_bytes>("outside_locked_bytes"),
    field<&Counters::outside_stack_bytes>("outside_stack_bytes"),
    field<&Counters::outside_table_bytes>("outside_table_bytes"),
    field<&Counters::outside_hugetlb_bytes>("outside_hugetlb_bytes"),
    field<&Counters::outside_other_bytes>("outside_other_bytes"),
};

constexpr size_t named_bytes() {
  size_t sum = 0;
  for (const Field& each : fields) sum += each.bytes;
  return sum;
}
static_assert(named_bytes() == sizeof(FaultCounters) + sizeof(OtherCounters), "a counter has no name");

}  // namespace

std::optional<u64> Counters::find(std::string_view name) const {
  for (const Field& each : fields) {
    if (each.name == name) return each.read(*this);
  }
  return std::nullopt;
}

Counters::Json Counters::to_json(const char* crypto) const {
  Json json(R"({"format": 1, "crypto": ")", crypto, "\"");
  for (const Field& each : fields) json.add(", \"", each.name, "\": ", each.read(*this));
  json.add("}\n");
  return json;
}

}  // namespace farseal::dilos
