#include "extensions/gateway/hooks.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include <bit>
#include <map>
#include <string>

#include "base/posix/error.h"

namespace farseal::gateway {
namespace {

using posix::checked;
using posix::Descriptor;

struct Filter {
  Filter(uint32_t interface, bpf_tc_attach_point point) {
    hook.sz = sizeof hook;
    hook.ifindex = static_cast<int>(interface);
    hook.attach_point = point;
    options.sz = sizeof options;
    options.handle = 0x534d34;  // "SM4"
    options.priority = 1;       // before any filter that might let a packet out
  }

  // Zero if there is no such filter.
  uint32_t program_id() const {
    bpf_tc_opts found = options;
    if (bpf_tc_query(&hook, &found) == 0) return found.prog_id;
    // EINVAL is the kernel's answer when there is no qdisc or no chain.
    if (errno != ENOENT && errno != EINVAL) checked(-1, "read the link's tc filters");
    return 0;
  }

  bpf_tc_hook hook{};
  bpf_tc_opts options{};
};

void replace(uint32_t interface, bpf_tc_attach_point point, int program) {
  Filter filter(interface, point);
  filter.options.prog_fd = program;
  filter.options.flags = BPF_TC_F_REPLACE;
  checked(bpf_tc_attach(&filter.hook, &filter.options), "add the gateway's tc filter at priority 1");
}

template <class Info>
void describe(const Descriptor& object, Info& info) {
  __u32 size = sizeof info;
  checked(bpf_obj_get_info_by_fd(object.get(), &info, &size), "inspect the attached gateway");
}

struct Map {
  Descriptor descriptor;
  size_t value_bytes = 0;
};

std::map<std::string, Map> readable_maps(uint32_t program_id) {
  const Descriptor program(checked(bpf_prog_get_fd_by_id(program_id), "open the attached gateway"));
  std::array<uint32_t, 64> ids{};  // the kernel's limit
  bpf_prog_info info{};
  info.nr_map_ids = ids.size();
  info.map_ids = reinterpret_cast<uintptr_t>(ids.data());
  describe(program, info);
  std::map<std::string, Map> maps;
  for (const uint32_t id : std::span(ids).first(info.nr_map_ids)) {
    Descriptor map(checked(bpf_map_get_fd_by_id(id), "open the attached gateway's tables"));
    bpf_map_info map_info{};
    describe(map, map_info);
    maps[map_info.name] = {std::move(map), map_info.value_size};
  }
  return maps;
}

}  // namespace

// `encrypt` is attached before `divert`, so that no packet is diverted into a loop that cannot encrypt it.
void attach(const DataPlane& plane, const Settings& settings) {
  replace(settings.loop_exit, BPF_TC_INGRESS, plane.program("encrypt"));
  replace(settings.link, BPF_TC_EGRESS, plane.program("divert"));
  replace(settings.link, BPF_TC_INGRESS, plane.program("decrypt"));
  plane.remove_unused_sessions();
}

bool has_gateway(uint32_t link) { return Filter(link, BPF_TC_INGRESS).program_id() != 0; }

bool detach(uint32_t link) {
  bool found = false;
  for (const bpf_tc_attach_point point : {BPF_TC_INGRESS, BPF_TC_EGRESS}) {
    const Filter filter(link, point);
    if (filter.program_id() == 0) continue;
    checked(bpf_tc_detach(&filter.hook, &filter.options), "remove the gateway's tc filter");
    found = true;
  }
  return found;
}

std::unique_ptr<Attached> Attached::find(uint32_t link) {
  const uint32_t program_id = Filter(link, BPF_TC_INGRESS).program_id();
  if (program_id == 0) return nullptr;
  auto maps = readable_maps(program_id);
  auto attached = std::make_unique<Attached>();
  const Map& settings = maps[std::string(".rodata.settings", BPF_OBJ_NAME_LEN - 1)];
  const uint32_t first = 0;
  if (settings.value_bytes != sizeof(Settings) ||
      bpf_map_lookup_elem(settings.descriptor.get(), &first, &attached->settings_) < 0 ||
      attached->settings_.version != maps_version)
    return nullptr;
  attached->counters_ = std::move(maps["counters"].descriptor);
  attached->sessions_ = std::move(maps["sessions"].descriptor);
  attached->key_uses_ = std::move(maps["key_uses"].descriptor);
  return attached;
}

Counters Attached::counters() const {
  using Values = std::array<uint64_t, sizeof(Counters) / sizeof(uint64_t)>;
  std::vector<Values> cores(checked(libbpf_num_possible_cpus(), "count the cores"));
  const uint32_t first = 0;
  checked(bpf_map_lookup_elem(counters_.get(), &first, cores.data()), "read the gateway's counters");
  Values total{};
  for (const Values& core : cores) {
    for (size_t i = 0; i < total.size(); ++i) total[i] += core[i];
  }
  return std::bit_cast<Counters>(total);
}

std::vector<std::pair<KeyId, KeyUse>> Attached::key_uses() const {
  std::vector<std::pair<KeyId, KeyUse>> uses;
  KeyId id{};
  while (bpf_map_get_next_key(key_uses_.get(), uses.empty() ? nullptr : &uses.back().first, &id) == 0) {
    KeyUse use{};
    checked(bpf_map_lookup_elem(key_uses_.get(), &id, &use), "read a key's counters");
    uses.emplace_back(id, use);
  }
  return uses;
}

}  // namespace farseal::gateway
