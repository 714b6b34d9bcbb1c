// An open RDMA device, and memory registered with it.
#pragma once

#include <infiniband/verbs.h>

#include <string>
#include <vector>

#include "base/posix/mapping.h"
#include "fabric/verbs/handle.h"

namespace farseal::verbs {

using ProtectionDomain = Handle<ibv_pd, ibv_dealloc_pd>;
using Region = Handle<ibv_mr, ibv_dereg_mr>;

// Throws if there is none.
std::vector<std::string> device_names();

class Device {
 public:
  // Keys and mkeys need mlx5's DEVX interface. A device without it is opened the ordinary way.
  enum class Interface { verbs, devx_if_possible };

  Device(std::string name, Interface interface);

  const std::string& name() const { return name_; }
  ibv_context* context() const { return context_.get(); }
  bool is_mlx5() const { return is_mlx5_; }
  bool has_devx() const { return has_devx_; }
  bool has_type_2_windows() const {
    return (limits_.device_cap_flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)) != 0;
  }
  bool is_soft_roce() const { return limits_.vendor_id == 0xffffff; }
  u8 ports() const { return limits_.phys_port_cnt; }

  // How many READs one queue pair can have on the wire, as requester and as responder.
  u8 most_reads_sent() const;
  u8 most_reads_served() const;

  ProtectionDomain create_domain() const;

 private:
  std::string name_;
  Handle<ibv_context, ibv_close_device> context_;
  ibv_device_attr limits_{};
  bool is_mlx5_ = false;
  bool has_devx_ = false;
};

// For our own transfers, which name it by its address. No peer can reach it.
Region register_local(ibv_pd* domain, std::span<u8> memory);
// For the domain's peers to read and write, from `address` on.
Region register_remote(ibv_pd* domain, std::span<u8> memory, u64 address);

// For windows, from `address` on. Its own key reaches nothing.
Region register_for_windows(ibv_pd* domain, std::span<u8> memory, u64 address);

// Memory of its own that is registered as local.
class LocalBuffer {
 public:
  LocalBuffer(ibv_pd* domain, size_t bytes)
      : memory_(posix::Mapping::anonymous(bytes)), region_(register_local(domain, memory_.bytes())) {}

  u8* data() const { return memory_.data(); }
  const ibv_mr& region() const { return *region_; }

 private:
  posix::Mapping memory_;
  Region region_;
};

inline bool covers(const ibv_mr& region, const u8* start, size_t bytes) {
  return fits_within(reinterpret_cast<u64>(start) - reinterpret_cast<u64>(region.addr), bytes, region.length);
}

inline ibv_sge piece_of(const ibv_mr& region, const u8* start, size_t bytes) {
  return {.addr = reinterpret_cast<u64>(start), .length = static_cast<u32>(bytes), .lkey = region.lkey};
}

}  // namespace farseal::verbs
