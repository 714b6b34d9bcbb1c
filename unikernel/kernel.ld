/* The kernel is loaded at 1 MiB and runs 2 GiB below the top of the address space. */
OUTPUT_FORMAT("elf64-x86-64")
ENTRY(boot_entry)

PHDRS { code PT_LOAD; data PT_LOAD; thread_locals PT_TLS; }

SECTIONS {
  . = 0xffffffff80100000;
  kernel_start = .;
  .text : { KEEP(*(.multiboot)) *(.text .text.*) } :code
  .rodata : { *(.rodata .rodata.* .gcc_except_table*) }
  .eh_frame : { unwind_tables = .; KEEP(*(.eh_frame)) LONG(0) }
  . = ALIGN(4096);
  .data : { *(.data .data.* .got .got.plt) } :data
  /* libstdc++ can do without its reserve for exceptions, and its streams are never used. */
  .init_array : { KEEP(*(EXCLUDE_FILE(*libstdc++.a:*) .init_array*)) }
  .tdata : { *(.tdata .tdata.*) } :data :thread_locals
  .tbss : { *(.tbss .tbss.*) } :data :thread_locals
  /* An image holds these zeros, so that its payload can follow at a fixed place. */
  .bss : { *(.bss .bss.* COMMON) } :data
  . = ALIGN(4096);
  image_payload = .;
  payload_offset = ABSOLUTE(image_payload - kernel_start);
  /DISCARD/ : { *(.init_array* .note.* .comment .llvmbc .llvmcmd) }
}

ASSERT(SIZEOF(.init_array) == 0, "nothing runs the kernel's global constructors")
ASSERT(SIZEOF(.tdata) == 0 && SIZEOF(.tbss) <= 2048, "a fiber's thread-local storage is 2 KiB of zeros")
