// A program that knows nothing of Farseal, so Linux itself can show what the right results are.
#pragma once

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/mempolicy.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>

#include "tests/programs/check.h"

inline constexpr size_t page = 4096;
inline constexpr size_t page_words = page / sizeof(uint64_t);
inline constexpr int read_write = PROT_READ | PROT_WRITE;
inline constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;

// Several times what fits in local memory.
inline size_t many_pages = 0;

inline std::map<std::string, void (*)()> scenarios;

#define SCENARIO(name)                                                 \
  void name();                                                         \
  const bool name##_is_listed = scenarios.emplace(#name, name).second; \
  void name()

// Pages whose every word tells its place and its generation. Generation 0 is zeros.
struct Pages {
  uint64_t* words;
  size_t count;
  size_t first_place = 0;

  static Pages map(size_t count, int protection = read_write, int flags = anonymous, void* at = nullptr) {
    void* start = mmap(at, count * page, protection, flags, -1, 0);
    CHECK(start != MAP_FAILED);
    return {static_cast<uint64_t*>(start), count};
  }

  size_t bytes() const { return count * page; }
  Pages part(size_t first, size_t pages) const {
    return {words + first * page_words, pages, first_place + first};
  }
  uint64_t expected(size_t index, uint64_t generation) const {
    return (first_place * page_words + index + 1) * generation * 0x9e3779b97f4a7c15;
  }
  const Pages& fill(uint64_t generation) const {
    for (size_t index = 0; index < count * page_words; ++index) words[index] = expected(index, generation);
    return *this;
  }
  void check(uint64_t generation) const {
    const volatile uint64_t* each = words;
    for (size_t index = 0; index < count * page_words; ++index)
      CHECK(each[index] == expected(index, generation));
  }
};

// Linux cannot read a page for /proc/self/mem that would have to be fetched.
inline size_t resident_count(const Pages& pages) {
  const int memory = open("/proc/self/mem", O_RDONLY);
  CHECK(memory >= 0);
  size_t count = 0;
  for (size_t index = 0; index < pages.count; ++index) {
    char byte = 0;
    count += pread(memory, &byte, 1, reinterpret_cast<off_t>(pages.part(index, 1).words)) == 1 ? 1 : 0;
  }
  close(memory);
  return count;
}

// Makes all other pages absent.
inline void push_out() {
  const Pages other = Pages::map(many_pages).fill(1);
  munmap(other.words, other.bytes());
}

// Gives a few pages a memory policy that their neighbours lack.
inline void check_that_policies_outlast(void* start, const std::function<void()>& eviction) {
  char* pages = static_cast<char*>(start);
  const uint64_t first_node = 1;
  CHECK(syscall(SYS_mbind, pages + 3 * page, 2 * page, MPOL_PREFERRED, &first_node, 2, 0) == 0);
  eviction();
  for (size_t index = 0; index < 8; ++index) {
    int policy = -1;
    CHECK(syscall(SYS_get_mempolicy, &policy, nullptr, 0, pages + index * page, MPOL_F_ADDR) == 0);
    CHECK(policy == (index == 3 || index == 4 ? MPOL_PREFERRED : MPOL_DEFAULT));
  }
}

// Installs a seccomp filter that gives this verdict on one system call.
inline void forbid(uint32_t call, uint32_t verdict) {
  std::array<sock_filter, 4> rules{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, verdict),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog filter{rules.size(), rules.data()};
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

inline pid_t in_child(const std::function<void()>& body) {
  const pid_t child = fork();
  CHECK(child >= 0);
  if (child != 0) return child;
  body();
  _exit(0);
}

inline int status_of(pid_t child) {
  int status = 0;
  CHECK(waitpid(child, &status, 0) == child);
  return status;
}
