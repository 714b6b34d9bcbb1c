// The console's serial port, polled.
#pragma once

#include <optional>
#include <string_view>

#include "unikernel/machine/serial_ports.h"

namespace farseal::kernel {

// Until this call it is COM1.
void use_serial_port(SerialPort port);
// For a terminal at the other end: 115,200 baud, and a carriage return before each line feed. A launcher
// wants the bytes as they are.
void set_up_serial_terminal();

// Returns once the port has taken the text, and runs the fibers meanwhile.
void write_serial(std::string_view text);
// Starts with a line feed if a line has been left unfinished. It calls `meanwhile`, with no lock of its own,
// for as long as the port is busy.
void write_serial_line(std::string_view line, void (*meanwhile)());
// Waits for the last byte to leave.
void drain_serial();
std::optional<char> read_serial();

}  // namespace farseal::kernel
