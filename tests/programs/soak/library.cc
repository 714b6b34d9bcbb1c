#include <cstring>
#include <map>
#include <string>

#include "farseal.h"
#include "tests/programs/check.h"
#include "tests/programs/soak/memory.h"

namespace {

farseal_pager* pager;

}  // namespace

void open_memory(std::span<char*> options) {
  std::map<std::string, const char*> given;
  for (const char* option : options) given[{option, std::strchr(option, '=')}] = std::strchr(option, '=') + 1;
  const auto number = [&](const char* name) { return given.contains(name) ? std::stoull(given[name]) : 0; };
  farseal_options own = FARSEAL_OPTIONS_INIT;
  own.local_bytes = number("local");
  own.memnode_bytes = number("memnode-size");
  own.timeout_ns = number("timeout") * 1'000'000;
  own.replicas = number("replicas");
  own.memnodes = given["memnode"];
  own.credential = given["credential"];
  own.backing = given["backing"];
  own.crypto = given["crypto"];
  own.cipher = given["cipher"];
  own.fetch = given["fetch"];
  own.allocation = given["allocation"];
  own.freshness = given["freshness"];
  pager = farseal_open(options.empty() ? nullptr : &own);
  if (pager == nullptr) std::fprintf(stderr, "farseal: %s\n", farseal_error());
  CHECK(pager != nullptr);
}

void close_memory() { farseal_close(pager); }

void* map_region(size_t bytes) { return farseal_map(pager, bytes); }

void unmap_region(void* region, size_t /*bytes*/) { CHECK(farseal_unmap(pager, region) == 0); }

uint64_t read_counter(const char* name) {
  uint64_t value = 0;
  CHECK(farseal_counter(pager, name, &value) == 0);
  return value;
}
