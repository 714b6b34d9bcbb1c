#include "apps/program.h"

#include <charconv>
#include <cstdio>
#include <limits>
#include <stdexcept>
#include <string>
#include <string_view>

namespace farseal::apps {
namespace {

constexpr u64 max_data_bytes = 1024 * gib;

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

u64 parse_number(const std::string& flag, const char* argument, u64 least, u64 most) {
  if (argument == nullptr) throw UsageError(flag + " needs a value");
  const std::string_view text = argument;
  u64 number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || end != text.end() || number < least || number > most) {
    throw UsageError(flag + " takes a whole number from " + std::to_string(least) + " to " +
                     std::to_string(most) + ", not '" + argument + "'");
  }
  return number;
}

DataSet parse_flags(int argc, char** argv) {
  DataSet data;
  for (int at = 1; at < argc; at += 2) {
    const std::string flag = argv[at];
    const char* argument = at + 1 < argc ? argv[at + 1] : nullptr;
    if (flag == "--size") {
      data.bytes = parse_number(flag, argument, 1, max_data_bytes);
    } else if (flag == "--seed") {
      data.seed = parse_number(flag, argument, 0, std::numeric_limits<u64>::max());
    } else {
      throw UsageError("unknown flag '" + flag + "'");
    }
  }
  return data;
}

size_t handle_packet(void* service, const void* request, size_t request_bytes, void* reply) {
  return static_cast<const Service*>(service)->handle(request, request_bytes, reply);
}

void load_and_serve(const DataSet& data, Loader load) {
  const std::unique_ptr<farseal_pager, decltype(&farseal_close)> pager(farseal_open(nullptr), farseal_close);
  if (!pager) throw std::runtime_error(farseal_error());
  const std::unique_ptr<Service> service = load(pager.get(), data);
  if (farseal_serve(pager.get(), handle_packet, service.get()) != 0) {
    throw std::runtime_error(farseal_error());
  }
}

}  // namespace

int run_program(const char* name, int argc, char** argv, Loader load) {
  try {
    load_and_serve(parse_flags(argc, argv), load);
    return 0;
  } catch (const UsageError& error) {
    std::fprintf(stderr, "farseal: %s (usage: %s [--size BYTES] [--seed N])\n", error.what(), name);
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "farseal: %s: %s\n", name, error.what());
    return 1;
  }
}

}  // namespace farseal::apps
