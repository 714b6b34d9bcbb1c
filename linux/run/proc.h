// A thread's files in /proc.
#pragma once

#include <sys/types.h>

#include <fstream>
#include <string>

namespace farseal::run {

inline std::string proc_path(pid_t tid, const char* file) {
  return "/proc/" + std::to_string(tid) + "/" + file;
}

// Empty if the thread has gone.
inline std::string proc_text(pid_t tid, const char* file) {
  std::string text;
  std::getline(std::ifstream(proc_path(tid, file)), text, '\0');
  return text;
}

}  // namespace farseal::run
