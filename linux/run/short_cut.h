// Python takes eight times as long to start as the supervisor does. So a `farseal run` whose command line
// needs none of Python's checks goes straight to the supervisor.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace farseal::run {

// Turns the words after `run` into the supervisor's arguments. Nothing if anything is wrong with them, since
// the messages are Python's, if they name a network or a file that might be overwritten, or if there is a
// config file.
std::optional<std::vector<std::string>> supervisors_arguments(char* const* words);

}  // namespace farseal::run
