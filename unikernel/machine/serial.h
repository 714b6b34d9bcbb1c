// The first serial port, polled.
#pragma once

#include <optional>
#include <string_view>

namespace farseal::kernel {

// For a terminal at the other end: 115,200 baud, and a carriage return before each line feed. A launcher
// wants the bytes as they are.
void set_up_serial_terminal();

void write_serial(std::string_view text);
// Waits for the last byte to leave.
void drain_serial();
std::optional<char> read_serial();

}  // namespace farseal::kernel
