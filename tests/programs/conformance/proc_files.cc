// What /proc and /sys say agrees with what the system calls say.
#include <dirent.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include <climits>

#include "tests/programs/conformance/conformance.h"

namespace conformance {
namespace {

struct Printed {
  template <typename... Values>
  explicit Printed(const char* format, Values... values) {
    snprintf(text, sizeof(text), format, values...);
  }
  operator const char*() const { return text; }

  char text[PATH_MAX + 64];
};

// The start of a file.
struct Contents {
  explicit Contents(const char* path) {
    const int file = open(path, O_RDONLY);
    CHECK(file >= 0);
    for (ssize_t count = 0; (count = read(file, text + size, sizeof(text) - 1 - size)) > 0;) size += count;
    CHECK(close(file) == 0);
  }

  bool has(const char* part) const { return strstr(text, part) != nullptr; }
  const char* after(const char* label) const {
    CHECK(has(label));
    return strstr(text, label) + strlen(label);
  }
  // Of a stat file, counted as in proc(5).
  const char* field(int number) const {
    const char* place = strrchr(text, ')');
    for (int passed = 2; passed < number && place != nullptr; ++passed) place = strchr(place + 1, ' ');
    CHECK(place != nullptr);
    return place + 1;
  }

  char text[16 * page] = {};
  size_t size = 0;
};

bool leads_to(const char* link, const char* expected) {
  char target[PATH_MAX] = {};
  return readlink(link, target, sizeof(target) - 1) > 0 && strcmp(target, expected) == 0;
}

bool lists(const char* path, const char* name) {
  DIR* folder = opendir(path);
  CHECK(folder != nullptr);
  bool is_there = false;
  while (const dirent* entry = readdir(folder)) is_there |= strcmp(entry->d_name, name) == 0;
  return closedir(folder) == 0 && is_there;
}

void use_cpu_for(int64_t time) {
  for (const int64_t end = now(CLOCK_THREAD_CPUTIME_ID) + time; now(CLOCK_THREAD_CPUTIME_ID) < end;) continue;
}

BEHAVIOUR(proc, threads) {
  const Pipe ids;
  const Pipe release;
  pid_t id = 0;
  {
    const Thread sleeper([&] {
      const pid_t own = gettid();
      CHECK(leads_to("/proc/thread-self", Printed("%d/task/%d", getpid(), own)));
      CHECK(setpriority(PRIO_PROCESS, own, 19) == 0);
      use_cpu_for(30 * millisecond);
      CHECK(write(ids.writer, &own, sizeof(own)) == sizeof(own) && reads(release.reader, "go"));
    });
    CHECK(read(ids.reader, &id, sizeof(id)) == sizeof(id) && lists("/proc/self/task", Printed("%d", id)));
    const Printed path("/proc/self/task/%d/stat", id);
    wait_until([&] { return *Contents(path).field(3) == 'S'; });
    CHECK(pthread_setname_np(sleeper.handle(), "a) b") == 0);
    CHECK(file_holds(Printed("/proc/self/task/%d/comm", id), "a) b\n"));
    const Contents stat(path);
    CHECK(atoi(stat.text) == id && stat.has(" (a) b) S ") && atoi(stat.field(19)) == 19);
    CHECK(atoi(stat.field(14)) + atoi(stat.field(15)) >= 1 && atoi(stat.field(20)) >= 2);
    CHECK(strchr(stat.field(52), ' ') == nullptr && *Contents("/proc/thread-self/stat").field(3) == 'R');
    CHECK(atoi(Contents(Printed("/proc/self/task/%d/status", id)).after("\nPid:")) == id);
    CHECK(lists(Printed("/proc/self/task/%d", id), "status") &&
          lists(Printed("/proc/self/task/%d/..", id), Printed("%d", getpid())));
    put(release.writer, "go");
  }
  wait_until([&] { return !lists("/proc/self/task", Printed("%d", id)); });
  CHECK_FAILS(open(Printed("/proc/self/task/%d/stat", id), O_RDONLY), ENOENT);
}

BEHAVIOUR(proc, status) {
  block({SIGUSR1});
  signal(SIGUSR2, SIG_IGN);
  count_deliveries(SIGHUP);
  umask(027);
  CHECK(raise(SIGUSR1) == 0);
  const Contents before("/proc/self/status");
  CHECK(before.has("\nUmask:\t0027\n") && before.has(Printed("\nUid:\t%u\t%u\t", getuid(), geteuid())));
  CHECK(before.has("\nSigBlk:\t0000000000000200\n") && before.has("\nSigPnd:\t0000000000000200\n"));
  CHECK((strtoull(before.after("SigIgn:"), nullptr, 16) & 0xfff) == 0x800);
  CHECK((strtoull(before.after("SigCgt:"), nullptr, 16) & 0xfff) == 1);
  char* more = map(64 * mebibyte);
  const Contents after("/proc/self/status");
  for (const char* size : {"VmSize:", "VmData:"})
    CHECK((atol(after.after(size)) - atol(before.after(size))) / 1024 == 64);
  CHECK(atol(Contents("/proc/self/statm").text) * 4 == atol(Contents("/proc/self/status").after("VmSize:")));
  CHECK(atol(after.after("VmRSS:")) > 0 && atol(after.after("VmPeak:")) >= atol(after.after("VmSize:")));
  unmap(more, 64 * mebibyte);
}

BEHAVIOUR(proc, links) {
  char here[PATH_MAX];
  const int file = create_file("a");
  const Printed link("/proc/self/fd/%d", file);
  CHECK(getcwd(here, sizeof(here)) != nullptr && leads_to("/proc/self/cwd", here));
  CHECK(leads_to(link, Printed("%s/a", here)) && rename("a", "b") == 0 &&
        leads_to(link, Printed("%s/b", here)));
  CHECK(unlink("b") == 0 && leads_to(link, Printed("%s/b (deleted)", here)));
  CHECK(leads_to(Printed("/proc/self/fd/%d", open(link, O_RDONLY)), Printed("%s/b (deleted)", here)));
  CHECK(leads_to(Printed("/proc/self/fd/%d", open(".", O_RDONLY)), here));
  CHECK(leads_to(Printed("/proc/self/fd/%d", open("/dev/null", O_RDONLY)), "/dev/null"));
  CHECK(leads_to(Printed("/proc/self/fd/%d", memfd_create("name", 0)), "/memfd:name (deleted)"));
  const Pipe pipe;
  struct stat status {};
  CHECK(fstat(pipe.reader, &status) == 0);
  CHECK(leads_to(Printed("/proc/self/fd/%d", pipe.writer), Printed("pipe:[%lu]", status.st_ino)));
}

BEHAVIOUR(proc, what_the_program_was_given) {
  const Contents variables("/proc/self/environ");
  CHECK(strncmp(variables.text, environ[0] != nullptr ? environ[0] : "", page) == 0);
  const Contents auxiliary("/proc/self/auxv");
  const uint64_t entry[] = {AT_ENTRY, getauxval(AT_ENTRY)};
  CHECK(memmem(auxiliary.text, auxiliary.size, entry, sizeof(entry)) != nullptr);
  const auto* argument_count =
      reinterpret_cast<char**>(strtoul(Contents("/proc/self/stat").field(28), nullptr, 10));
  CHECK(strcmp(argument_count[1], Contents("/proc/self/cmdline").text) == 0);
}

BEHAVIOUR(proc, limits) {
  rlimit files{};
  CHECK(getrlimit(RLIMIT_NOFILE, &files) == 0);
  CHECK(Contents("/proc/self/limits")
            .has(Printed("\n%-25s %-20lu %-20lu files     \n", "Max open files", files.rlim_cur,
                         files.rlim_max)));
  CHECK(strtoul(Contents("/proc/sys/fs/nr_open").text, nullptr, 10) >= files.rlim_cur);
  CHECK(atol(Contents("/proc/sys/kernel/pid_max").text) > getpid());
  CHECK(atol(Contents("/proc/sys/kernel/ngroups_max").text) == NGROUPS_MAX);
  CHECK(fcntl(Pipe().writer, F_SETPIPE_SZ, atoi(Contents("/proc/sys/fs/pipe-max-size").text)) > 0);
  CHECK(atol(Contents("/proc/sys/vm/max_map_count").text) > 60'000);
}

BEHAVIOUR(proc, processors) {
  const auto busy_ticks = [] {
    long user = 0;
    long nice = 0;
    long system = 0;
    CHECK(sscanf(Contents("/proc/stat").text, "cpu  %ld %ld %ld", &user, &nice, &system) == 3);
    return user + nice + system;
  };
  for (const long before = busy_ticks(); busy_ticks() == before;) use_cpu_for(millisecond);
  const int core = sched_getcpu();
  CHECK(Contents("/proc/stat").has(Printed("\ncpu%d ", core)) &&
        lists("/sys/devices/system/cpu", Printed("cpu%d", core)));
  const Contents processors("/proc/cpuinfo");
  CHECK(processors.has("processor\t: 0\n") && *processors.after("model name\t: ") != '\n');
  CHECK(atoi(processors.after("cpu MHz\t\t: ")) > 100 && processors.has(" sse2 "));
  CHECK(processors.has(" sse4_2 ") == (__builtin_cpu_supports("sse4.2") != 0));
}

BEHAVIOUR(proc, the_system) {
  const int64_t earliest = now(CLOCK_BOOTTIME) / millisecond / 1000;
  const long uptime = atol(Contents("/proc/uptime").text);
  CHECK(uptime >= earliest && uptime <= now(CLOCK_BOOTTIME) / millisecond / 1000);
  const int64_t started = (now(CLOCK_REALTIME) - now(CLOCK_BOOTTIME)) / millisecond / 1000;
  CHECK(llabs(atoll(Contents("/proc/stat").after("\nbtime ")) - started) <= 2);
  double load = -1;
  int running = 0;
  int all = 0;
  CHECK(sscanf(Contents("/proc/loadavg").text, "%lf %*f %*f %d/%d", &load, &running, &all) == 3);
  CHECK(load >= 0 && running >= 1 && all >= running);
  struct sysinfo system {};
  CHECK(sysinfo(&system) == 0);
  CHECK(strtoul(Contents("/proc/meminfo").after("MemTotal:"), nullptr, 10) ==
        system.totalram * system.mem_unit / 1024);
  utsname names{};
  CHECK(uname(&names) == 0 && Contents("/proc/version").has(Printed("Linux version %s ", names.release)));
  CHECK(file_holds("/proc/sys/kernel/hostname", Printed("%s\n", names.nodename)));
  CHECK(Contents("/proc/self/mountinfo").has(" / ") && Contents("/proc/mounts").has(" / "));
  const Contents boot("/proc/sys/kernel/random/boot_id");
  const Contents random("/proc/sys/kernel/random/uuid");
  CHECK(boot.size == 37 && file_holds("/proc/sys/kernel/random/boot_id", boot.text));
  CHECK(random.size == 37 && random.text[14] == '4' &&
        !file_holds("/proc/sys/kernel/random/uuid", random.text));
}

BEHAVIOUR(proc, users) {
  struct stat status {};
  const Contents users("/etc/passwd");
  CHECK(users.has("\nnobody:x:") && stat("/etc/passwd", &status) == 0);
  CHECK(static_cast<size_t>(status.st_size) == users.size);
}

}  // namespace
}  // namespace conformance
