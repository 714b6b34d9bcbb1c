/* The header has to be good C too. */
#include "farseal.h"

farseal_pager* open_from_c(uint64_t local_bytes, const char* crypto) {
  farseal_options options = FARSEAL_OPTIONS_INIT;
  options.local_bytes = local_bytes;
  options.crypto = crypto;
  return farseal_open(&options);
}
