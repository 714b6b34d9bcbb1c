#include "unikernel/files/root.h"
#include "unikernel/files/streams.h"
#include "unikernel/machine/acpi.h"
#include "unikernel/machine/apic.h"
#include "unikernel/machine/cores.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/machine/serial.h"
#include "unikernel/memory/address_space.h"
#include "unikernel/memory/file_pages.h"
#include "unikernel/memory/paging.h"
#include "unikernel/memory/physical.h"
#include "unikernel/net/node_link.h"
#include "unikernel/net/stack.h"
#include "unikernel/options.h"
#include "unikernel/process/exec.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/serving.h"
#include "unikernel/process/threads.h"
#include "unikernel/shutdown.h"
#include "unikernel/support/views.h"

extern "C" const char image_payload[];

namespace farseal::kernel {
namespace {

constinit BootFacts facts{};
constinit Options options;
const Payload* payload;

void load_program() {
  const KernelLocked locked;
  std::string_view strings = payload->strings();
  Invocation invocation{Buffer(take_until(strings, '\0')), {}, {}};
  const std::string_view from_arguments = strings;
  for (u32 count = 0; count < payload->argument_count; ++count) take_until(strings, '\0');
  invocation.arguments.append(prefix_of(from_arguments, from_arguments.size() - strings.size()));
  invocation.variables.append(strings);
  Text fault;
  if (execute(invocation, current_thread().frame(), fault) != 0)
    stop(Text("cannot load the program: ", fault));
}

// Loading writes the program's stack, which is far, so it needs a thread that can wait for pages.
void start_program(adios::Unithread& thread) {
  load_program();
  return_from_trap(static_cast<Thread&>(thread).frame());
}

void read_options() {
  const Text fault = parse_options(std::span(facts.command_line).first(facts.command_line_bytes), options);
  wipe(facts.command_line.data(), facts.command_line.size());
  if (!fault.empty()) stop(fault);
}

// With no launcher, the kernel finds out or decides whatever one would have told it.
fabric::Link& start_alone() {
  if (options.node.address.port == 0)
    stop(Text("the kernel needs memnode=tcp://IPV4:PORT, or `farseal boot`"));
  if (!has_nic())
    stop(Text("there is no virtio-net or e1000e (82574, 82583) card to reach the memory node with"));
  launch::PagingSettings& paging = shared_block().paging = options.paging;
  if (paging.local_bytes == 0) paging.local_bytes = round_down(unreserved_bytes() / 2, mib);
  fabric::Link& link = connect_to_node(options.node);
  report(Text(core_count(), core_count() == 1 ? " core at " : " cores at ", describe(own_address().address),
              ", with ", paging.local_bytes / kib, " KiB local and the rest on ", link.node_name()));
  return link;
}

}  // namespace

extern "C" [[noreturn]] void kernel_main(u32 multiboot_magic, u64 multiboot_information) {
  constexpr u32 from_qemu = 0x2bad'b002;
  if (multiboot_magic != from_qemu) set_up_serial_terminal();
  start_cpu(0);
  read_multiboot(multiboot_magic, multiboot_information, facts);
  const u64 kernel_end = reinterpret_cast<u64>(image_payload) - kernel_base;
  const bool is_module = facts.module.end != 0;
  payload = &payload_at(is_module ? facts.module.start : kernel_end);
  start_physical_memory(facts, kernel_end + (is_module ? 0 : payload->bytes));

  find_launcher();
  read_acpi(facts);
  read_options();
  if (!has_launcher())
    check_sum(*payload, is_module ? facts.module.end - facts.module.start : payload->bytes);
  start_apic();
  // QEMU starts the counter at zero, a moment after the launcher has read its clock.
  const launch::GuestFacts& told = shared_block().guest;
  start_clock(has_launcher() ? ClockRates{told.tsc_hz, ns_per_second, told.wall_clock_ns} : measure_clocks());
  start_other_cores(facts, options.cpus);
  forget_boot_mapping();

  start_network(options.addressing);
  start_paging(has_launcher() ? nullptr : &start_alone());
  if (shared_block().paging.workers > core_count()) stop(Text("there are more workers than cores"));
  start_address_space();
  start_file_pages();
  start_scheduling();
  start_serving(options.listen_port);
  reserve_tables(shared_block().paging.local_bytes + far_memory().total);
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
