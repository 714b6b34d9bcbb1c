add_core_library(farseal_unwind backtrace.cc elf_file.cc expression.cc frame_table.cc rules.cc)
