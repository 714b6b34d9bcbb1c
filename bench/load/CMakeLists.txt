add_executable(bench-load-bare bare.cc)
