#include <libnbd.h>

int main() { return nbd_create() == nullptr; }
