// rdma:// for a compute node: its devices, their keys, and the choice of who does the cryptography.
#include <atomic>
#include <map>
#include <mutex>

#include "base/posix/log.h"
#include "fabric/verbs/self_test.h"

namespace farseal::verbs {
namespace {

// The staging and queues of about 50 connections.
constexpr size_t bytes_for_connections = 16 * mib;

// A device's offload, which no channel uses before it has passed the self-test.
class Offload {
 public:
  Offload(const Device& device, const CryptoAbilities& abilities, const NicKeys* nic_keys,
          const ibv_mr& pages)
      : name_(device.name()),
        has_crc64_(abilities.crc64),
        nic_(device, pages.pd, abilities, nic_keys),
        pages_(pages) {}

  void set_key(u32 number, const secure::PageKey* key) {
    keys_[number].reset();
    if (key != nullptr) keys_[number] = nic_.load_key(key->raw());
  }

  // Null if the NIC has just failed to make trailers, which `failure` then describes. The endpoint may be in
  // error, so call again with a new one and the same `failure`.
  //
  // This takes no lock, or a silent node would hold up the connections to others. Only a pass is remembered,
  // since the node that holds the scratch page may have caused a failure.
  std::unique_ptr<MkeyPool> create_pool(const std::shared_ptr<Endpoint>& endpoint, const fabric::Dial& dial,
                                        std::string& failure) {
    if (!failure.empty()) {
      fall_back(endpoint, dial, failure);
    } else if (proven_ == Proven::nothing && !has_crc64_) {
      fall_back(endpoint, dial, "it has no CRC64");
    } else if (proven_ == Proven::nothing) {
      failure = test_nic_trailer(endpoint, dial);
      if (!failure.empty()) return nullptr;
    }
    return std::make_unique<MkeyPool>(pages_, keys_, proven_ == Proven::nic_trailer ? CrcBy::nic : CrcBy::cpu,
                                      fabric::Channel::depth);
  }

 private:
  enum class Proven : u8 { nothing, nic_trailer, cpu_trailer };

  // Returns what went wrong, or nothing. No manual says how a NIC fails over the pad, so every failure
  // counts, and a NIC that hangs must leave time for the fall-back.
  std::string test_nic_trailer(const std::shared_ptr<Endpoint>& endpoint, const fabric::Dial& dial) {
    const fabric::Remote scratch = dial.scratch();
    try {
      std::make_unique<SelfTest>(nic_, CrcBy::nic, endpoint, scratch, dial.deadline.first_half())
          ->require_all();
    } catch (const WrongAnswer& wrong) {
      return wrong.what();
    } catch (const std::runtime_error& error) {
      return std::string("its known-answer test did not finish: ") + error.what();
    }
    Proven unchanged = Proven::nothing;  // a fall-back that another connection has made meanwhile stands
    proven_.compare_exchange_strong(unchanged, Proven::nic_trailer);
    return "";
  }

  void fall_back(const std::shared_ptr<Endpoint>& endpoint, const fabric::Dial& dial,
                 const std::string& reason) {
    try {
      std::make_unique<SelfTest>(nic_, CrcBy::cpu, endpoint, dial.scratch(), dial.deadline)->require_all();
    } catch (const WrongAnswer& wrong) {
      posix::fail(name_, " failed its known-answer test: ", wrong.what(),
                  " (see `farseal check-nic`, or choose a CPU engine with --crypto)");
    }
    if (proven_.exchange(Proven::cpu_trailer) != Proven::cpu_trailer)
      posix::log(name_, ": the CPU will make and check each page's trailer, since ", reason);
  }

  std::string name_;
  bool has_crc64_;
  CryptoNic nic_;
  const ibv_mr& pages_;
  std::array<Dek, fabric::max_keys> keys_;
  std::atomic<Proven> proven_ = Proven::nothing;
};

struct Nic {
  Nic(const std::string& name, Device::Interface interface) : device(name, interface) {}

  Device device;
  ProtectionDomain domain = device.create_domain();
  Region local_memory;  // null if it could not be pinned; no peer can reach it
  std::optional<Offload> offload;
};

class VerbsTransport final : public fabric::Transport {
 public:
  explicit VerbsTransport(const Settings& settings) : settings_(settings) {
    if (settings.offload && !settings.nic_keys.empty())
      nic_keys_ = std::make_unique<NicKeys>(settings.nic_keys);
    // On older kernels, fork() would otherwise take the queues' pages from under the NIC. This fails if the
    // program has registered memory already, and then the choice was the program's.
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) ibv_fork_init();
  }

  Capabilities capabilities() const override {
    return {.allocates_by_chains = false, .binds_per_connection = true};
  }

  std::unique_ptr<fabric::Channel> connect(const fabric::Dial& dial) override {
    std::string trailer_failure;
    std::unique_ptr<fabric::Channel> channel = try_connect(dial, trailer_failure);
    return channel ? std::move(channel) : try_connect(dial.redial(), trailer_failure);
  }

  void load_key(u32 number, const secure::PageKey& key) override {
    set_key(number, key.cipher() == secure::Cipher::xts_crc64 ? &key : nullptr);
  }
  void drop_key(u32 number) override { set_key(number, nullptr); }

 private:
  // Null if this call sets `trailer_failure`, which only a first call can.
  std::unique_ptr<fabric::Channel> try_connect(const fabric::Dial& dial, std::string& trailer_failure) {
    auto connection = std::make_unique<Connection>(dial.address, dial.deadline);
    Nic& nic = nic_named(connection->device_name());
    QueuePair queue_pair(nic.domain.get(),
                         nic.offload ? QueuePair::Role::offloading_requester : QueuePair::Role::requester);
    connection->establish(nic.device, queue_pair, dial);
    const auto endpoint = std::make_shared<Endpoint>(Endpoint{std::move(connection), std::move(queue_pair)});
    if (!nic.offload) return std::make_unique<VerbsChannel>(endpoint, nullptr, nic.local_memory.get());
    std::unique_ptr<MkeyPool> mkeys = nic.offload->create_pool(endpoint, dial, trailer_failure);
    return mkeys ? std::make_unique<VerbsChannel>(endpoint, std::move(mkeys), nic.local_memory.get())
                 : nullptr;
  }

  void set_key(u32 number, const secure::PageKey* key) {
    if (number >= keys_.size()) posix::fail("key number ", number, " is beyond the last, ", keys_.size() - 1);
    const std::lock_guard locked(mutex_);
    keys_[number] = nullptr;  // and stays so if a device refuses the key
    for (const auto& [name, nic] : nics_) {
      if (nic->offload) nic->offload->set_key(number, key);
    }
    keys_[number] = key;
  }

  Nic& nic_named(const std::string& name) {
    const std::lock_guard locked(mutex_);
    if (const auto found = nics_.find(name); found != nics_.end()) return *found->second;
    auto nic = std::make_unique<Nic>(
        name, settings_.offload ? Device::Interface::devx_if_possible : Device::Interface::verbs);
    if (settings_.offload) offload_if_able(*nic);
    if (!nic->offload) pin_if_able(*nic);
    return *nics_.emplace(name, std::move(nic)).first->second;
  }

  void offload_if_able(Nic& nic) {
    const CryptoAbilities abilities = CryptoAbilities::of(nic.device, nic_keys_ != nullptr);
    if (abilities.obstacle_can_be_fixed)
      posix::log(nic.device.name(), ": pages will be sealed in software, since ", abilities.obstacle);
    if (abilities.obstacle != nullptr) return;
    nic.local_memory = register_local(nic.domain.get(), settings_.local_memory);
    nic.offload.emplace(nic.device, abilities, nic_keys_.get(), *nic.local_memory);
    for (u32 number = 0; number < keys_.size(); ++number) nic.offload->set_key(number, keys_[number]);
  }

  // Lets the NIC move CPU-sealed pages in place, as it does offloaded ones. That only saves time, so it must
  // not take the locked memory that connections cannot do without.
  void pin_if_able(Nic& nic) const {
    const std::span<u8> memory =
        settings_.local_memory.first(settings_.local_memory.size() - settings_.keyed_only_bytes);
    if (memory.empty()) return;
    try {
      const LocalBuffer kept_free(nic.domain.get(), bytes_for_connections);
      nic.local_memory = register_local(nic.domain.get(), memory);
    } catch (const std::runtime_error&) {
      posix::log(nic.device.name(), ": each page will take an extra copy, since ",
                 round_up(memory.size() + bytes_for_connections, mib) / mib,
                 " MiB cannot be locked in memory (raise `ulimit -l`, or LimitMEMLOCK= under systemd)");
    }
  }

  const Settings settings_;
  std::unique_ptr<NicKeys> nic_keys_;

  std::mutex mutex_;
  std::array<const secure::PageKey*, fabric::max_keys> keys_{};  // for devices that are opened later
  std::map<std::string, std::unique_ptr<Nic>> nics_;
};

}  // namespace
}  // namespace farseal::verbs

std::unique_ptr<farseal::fabric::Transport> farseal::fabric::make_verbs_transport(
    const Transport::Settings& settings) {
  return std::make_unique<verbs::VerbsTransport>(settings);
}
