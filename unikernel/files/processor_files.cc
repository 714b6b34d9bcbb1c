// What /proc and /sys say of the cores.
#include <cpuid.h>

#include "unikernel/files/generated.h"
#include "unikernel/files/process_files.h"
#include "unikernel/machine/cores.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/process/load.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/threads.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

enum Register : u8 { eax, ebx, ecx, edx };
using Leaf = std::array<u32, 4>;

// Zeros for a leaf that the CPU lacks.
Leaf read_leaf(u32 number) {
  Leaf leaf{};
  __get_cpuid_count(number, 0, &leaf[eax], &leaf[ebx], &leaf[ecx], &leaf[edx]);
  return leaf;
}

// Linux's names for the bits of one register, from the lowest, where they tell a program what it can run.
struct Features {
  u32 leaf;
  Register place;
  std::string_view names;
};

constexpr std::array<Features, 6> features{{
    {1, edx, "fpu - - - tsc - - - cx8 - - - - - - cmov - - - clflush - - - mmx fxsr sse sse2"},
    {0x8000'0001, edx, "- - - - - - - - - - - syscall - - - - - - - - nx - - - - - - rdtscp - lm"},
    {1, ecx,
     "pni pclmulqdq - - - - - - - ssse3 - - fma cx16 - - - - - sse4_1 sse4_2 - movbe popcnt - aes xsave - "
     "avx f16c rdrand hypervisor"},
    {0x8000'0001, ecx, "lahf_lm - - - - abm sse4a - 3dnowprefetch"},
    {7, ebx,
     "- - - bmi1 - avx2 - - bmi2 erms - - - - - - avx512f avx512dq rdseed adx - avx512ifma - clflushopt clwb "
     "- - - avx512cd sha_ni avx512bw avx512vl"},
    {7, ecx,
     "- avx512vbmi - - - - avx512_vbmi2 - gfni vaes vpclmulqdq avx512_vnni avx512_bitalg - avx512_vpopcntdq"},
}};

// XCR0: the registers that the kernel saves beyond SSE's. Reading it is an error unless XSAVE is on.
u32 saved_components() {
  u32 components = 0;
  if ((read_leaf(1)[ecx] & bit_OSXSAVE) != 0) asm volatile("xgetbv" : "=a"(components) : "c"(0) : "edx");
  return components;
}

u32 components_for(std::string_view feature) {
  constexpr u32 avx = 0x04;
  constexpr u32 avx512 = 0xe0;
  constexpr std::array<std::string_view, 7> with_avx{"xsave", "avx",  "avx2",      "fma",
                                                     "f16c",  "vaes", "vpclmulqdq"};
  return feature.starts_with("avx512") ? avx512 : std::ranges::count(with_avx, feature) != 0 ? avx : 0;
}

void write_features(Buffer& out) {
  const u32 saved = saved_components();
  for (auto [leaf, place, names] : features) {
    for (u32 bits = read_leaf(leaf)[place]; !names.empty(); bits >>= 1) {
      const std::string_view name = take_until(names, ' ');
      if ((bits & 1) != 0 && name != "-" && (components_for(name) & ~saved) == 0) out.print(" ", name);
    }
  }
}

template <size_t Size>
std::string_view text_in(const std::array<u32, Size>& words) {
  std::string_view text(reinterpret_cast<const char*>(words.data()), sizeof(words));
  text = take_until(text, '\0');
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

void write_processors(Buffer& out) {
  const Leaf maker = read_leaf(0);
  const std::array vendor{maker[ebx], maker[edx], maker[ecx]};
  std::array<u32, 12> brand{};
  for (u32 part = 0; part < 3; ++part)
    std::ranges::copy(read_leaf(0x8000'0002 + part), &brand[size_t{4} * part]);
  const u32 version = read_leaf(1)[eax];
  const u32 family = version >> 8 & 15;
  const u64 khz = time_stamp_hz() / 1000;

  Buffer same;
  same.print("vendor_id\t: ", text_in(vendor),
             "\ncpu family\t: ", family + (family == 15 ? version >> 20 & 255 : 0),
             "\nmodel\t\t: ", (version >> 4 & 15) | (family >= 6 ? version >> 12 & 0xf0 : 0),
             "\nmodel name\t: ", text_in(brand), "\nstepping\t: ", version & 15,
             "\ncpu MHz\t\t: ", khz / 1000, ".", right_aligned(Text(khz % 1000), 3, "0"), "\nflags\t\t:");
  write_features(same);
  for (size_t core = 0; core < core_count(); ++core) {
    out.print("processor\t: ", core, "\n");
    out.append(same.text());
    out.append("\n\n");
  }
}

void write_times(Buffer& out, u64 busy_ns, u64 all_ns) {
  out.print(" ", busy_ns / ns_per_clock_tick, " 0 0 ", elapsed(busy_ns, all_ns) / ns_per_clock_tick,
            " 0 0 0 0 0 0\n");
}

u64 busy_ns_of_all_cores() {
  u64 total = 0;
  for (size_t core = 0; core < core_count(); ++core) total += activity_of(core).busy_ns;
  return total;
}

void write_activity(Buffer& out) {
  const u64 now = monotonic_ns();
  u64 switches = 0;
  out.append("cpu ");
  write_times(out, busy_ns_of_all_cores(), now * core_count());
  for (size_t core = 0; core < core_count(); ++core) {
    out.print("cpu", core);
    write_times(out, activity_of(core).busy_ns, now);
    switches += activity_of(core).switches;
  }
  out.print("ctxt ", switches, "\nbtime ", wall_clock_offset_ns() / ns_per_second, "\nprocesses ",
            last_thread_id(), "\nprocs_running ", awake_threads(), "\nprocs_blocked 0\n");
}

Text with_two_places(u64 hundredths) {
  return Text(hundredths / 100, ".", hundredths / 10 % 10, hundredths % 10);
}

void write_uptime(Buffer& out) {
  const u64 now = monotonic_ns();
  out.print(with_two_places(now / ns_per_clock_tick), " ",
            with_two_places(elapsed(busy_ns_of_all_cores(), now * core_count()) / ns_per_clock_tick), "\n");
}

void write_load(Buffer& out) {
  for (const u64 average : load_averages())
    out.print(with_two_places(average * 100 >> load_fraction_bits), " ");
  out.print(awake_threads(), "/", all_threads().size(), " ", last_thread_id(), "\n");
}

void write_core_range(Buffer& out) {
  core_count() == 1 ? out.append("0\n") : out.print("0-", core_count() - 1, "\n");
}

}  // namespace

void provide_processor_files() {
  provide_text("/proc/cpuinfo", write_processors);
  provide_text("/proc/stat", write_activity);
  provide_text("/proc/uptime", write_uptime);
  provide_text("/proc/loadavg", write_load);
  if (!has_launcher()) provide_text("/proc/spinning_ns", [](Buffer& out) { out.print(spinning_ns(), "\n"); });
  for (const char* name : {"online", "possible", "present"})
    provide_text(Text("/sys/devices/system/cpu/", name).view(), write_core_range);
  for (size_t core = 0; core < core_count(); ++core)
    provide_text(Text("/sys/devices/system/cpu/cpu", core, "/online").view(), "1\n");
}

}  // namespace farseal::kernel
