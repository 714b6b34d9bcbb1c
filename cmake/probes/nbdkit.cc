#define NBDKIT_API_VERSION 2
#include <nbdkit-plugin.h>

int main() { return nbdkit_plugin{}.block_size != nullptr; }
