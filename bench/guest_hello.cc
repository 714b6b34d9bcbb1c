// The program whose start `bench guest` times.
#include <cstdio>

int main() { std::puts("hello"); }
