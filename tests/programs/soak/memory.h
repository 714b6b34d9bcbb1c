// Where the soak's regions come from: the library, or plain mmap under `farseal run`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

// `options` are NAME=VALUE. Without any, the launcher's are used.
void open_memory(std::span<char*> options);
void close_memory();
void* map_region(size_t bytes);
void unmap_region(void* region, size_t bytes);
uint64_t read_counter(const char* name);
