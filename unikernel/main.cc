#include "unikernel/files/root.h"
#include "unikernel/files/streams.h"
#include "unikernel/hosted/node_link.h"
#include "unikernel/machine/acpi.h"
#include "unikernel/machine/apic.h"
#include "unikernel/machine/cores.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/machine/serial.h"
#include "unikernel/memory/address_space.h"
#include "unikernel/memory/file_pages.h"
#include "unikernel/memory/paging.h"
#include "unikernel/memory/physical.h"
#include "unikernel/net/internet_socket.h"
#include "unikernel/net/outbound.h"
#include "unikernel/net/stack.h"
#include "unikernel/options.h"
#include "unikernel/process/exec.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/serving.h"
#include "unikernel/process/threads.h"
#include "unikernel/shutdown.h"

extern "C" const char image_payload[];

namespace farseal::kernel {
namespace {

constinit BootFacts facts{};
constinit Options options;
const Payload* payload;

void stop_on(const Text& fault) {
  if (!fault.empty()) stop(fault);
}

std::span<u8> read_physical(u64 address, u64 bytes) {
  static_assert(direct_map_base + physical_limit <= kernel_stacks_base);
  if (!fits_within(address, bytes, physical_limit)) return {};
  extend_direct_map(address, address + bytes);
  return {direct(address), bytes};
}

void load_program() {
  const KernelLocked locked;
  execute_first_program(*payload, current_thread().frame());
}

// Loading writes the program's stack, which is far, so it needs a thread that can wait for pages.
void start_program(adios::Unithread& thread) {
  load_program();
  return_from_trap(static_cast<Thread&>(thread).frame());
}

void read_options() {
  const Text fault = parse_options(std::span(facts.command_line).first(facts.command_line_bytes), options);
  wipe(facts.command_line.data(), facts.command_line.size());
  stop_on(fault);
}

// The wall clock is then behind the host's by no more than the answer took to be seen.
ClockRates ask_for_clocks() {
  ClockRates rates{shared_block().guest.tsc_hz, ns_per_second, 0};
  start_clock(rates);
  ring_launcher(launch::clock_vector);
  const std::atomic_ref answer(shared_block().guest.wall_clock_ns);
  while (answer == 0) __builtin_ia32_pause();
  rates.wall_clock_at_zero_ns = answer - monotonic_ns();
  return rates;
}

// With no launcher, the kernel finds out or decides whatever one would have told it.
fabric::Link& start_alone() {
  if (options.nodes.empty()) stop(Text("the kernel needs memnode=tcp://IPV4:PORT, or `farseal boot`"));
  if (!has_nic()) stop(Text("there is no virtio-net, e1000e or igb card to reach the memory nodes with"));
  launch::Options& paging = options.paging;
  if (!paging.is_given("local")) paging.put("local", round_down(unreserved_bytes() / 2, mib));
  shared_block().take_options(paging);
  fabric::Link& link = connect_to_nodes(options);
  report(Text(core_count(), core_count() == 1 ? " core at " : " cores at ", describe(own_address().address),
              ", with ", paging.number("local") / kib, " KiB local and the rest on ", link.node_name()));
  return link;
}

// The kernel keeps a hundredth of this from the program's threads and files.
u64 bytes_needing_tables() {
  const u64 far_bytes = far_memory().total;
  // A cluster has a digest for each far page, and buffers for each connection.
  const u64 for_cluster = has_launcher() ? 0 : far_bytes / 3 + 100 * bytes_for_node_connections();
  return shared_block().options.number("local") + far_bytes + for_cluster;
}

}  // namespace

extern "C" [[noreturn]] void kernel_main(u32 multiboot_magic, u64 multiboot_information) {
  // The command line comes first, since it says where any message is to go.
  const Text loaders_fault = read_multiboot(multiboot_magic, multiboot_information, read_physical, facts);
  use_serial_port(facts.console);
  if (multiboot_magic != multiboot_1_magic) set_up_serial_terminal();  // QEMU uses version 1
  start_cpu(0);
  stop_on(loaders_fault);
  const u64 kernel_end = reinterpret_cast<u64>(image_payload) - kernel_base;
  const bool is_module = facts.module.end != 0;
  payload = reinterpret_cast<const Payload*>(direct(is_module ? facts.module.start : kernel_end));
  stop_on(fault_in_header(*payload));
  start_physical_memory(facts, kernel_end + (is_module ? 0 : payload->bytes));

  read_acpi(facts, read_physical);  // first, so that a launcher of another release sees the machine go off
  find_launcher();
  read_options();
  // A launcher has checked the sum already.
  stop_on(fault_in_contents(*payload, is_module ? facts.module.end - facts.module.start : payload->bytes,
                            !has_launcher()));
  start_apic();
  start_clock(has_launcher() ? ask_for_clocks() : measure_clocks());
  start_other_cores(facts, options.cpus);
  forget_boot_mapping();

  start_network(options.addressing, options.mac);
  if (!options.outbound) forbid_outbound();
  if (options.announce) announce_listeners();
  start_paging(facts, has_launcher() ? nullptr : &start_alone());
  if (shared_block().options.number("workers") > core_count())
    stop(Text("there are more workers than cores"));
  start_address_space();
  start_file_pages();
  start_scheduling();
  start_serving(options.listen_port);
  reserve_tables(bytes_needing_tables);
  {
    const KernelLocked locked;
    fill_file_system(*payload);
    open_standard_streams();
    Thread* first = create_thread();
    if (first == nullptr) stop(Text("the kernel has too little RAM to start"));
    start_thread(*first, start_program);
  }
  release_other_cores(run_core);
  run_core();
}

}  // namespace farseal::kernel
