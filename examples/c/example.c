/* Fills more far memory than is local, and reads it back. Its argument is the size in MiB. */
#include <farseal.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char** argv) {
  const size_t mib = argc > 1 ? strtoul(argv[1], NULL, 10) : 512;
  const size_t count = (mib << 20) / sizeof(uint64_t);

  farseal_pager* pager = farseal_open(NULL); /* 256 MiB local, or what `farseal boot` was told */
  uint64_t* numbers = pager ? farseal_map(pager, mib << 20) : NULL;
  if (!numbers) {
    fprintf(stderr, "%s\n", farseal_error());
    return 1;
  }

  uint64_t sum = 0;
  for (size_t index = 0; index < count; ++index) numbers[index] = index;
  for (size_t index = 0; index < count; ++index) sum += numbers[index];

  uint64_t fetches = 0;
  farseal_counter(pager, "fetches", &fetches);
  printf("the sum is %" PRIu64 ", after %" PRIu64 " fetches\n", sum, fetches);
  farseal_close(pager);
  return 0;
}
