/* The kernel is loaded at 1 MiB and runs 2 GiB below the top of the address space. */
OUTPUT_FORMAT("elf64-x86-64")
ENTRY(boot_entry)

PHDRS { code PT_LOAD; data PT_LOAD; }

SECTIONS {
  . = 0xffffffff80100000;
  kernel_start = .;
  .text : { KEEP(*(.multiboot)) *(.text .text.*) } :code
  .rodata : { *(.rodata .rodata.*) }
  . = ALIGN(4096);
  .data : { *(.data .data.* .got .got.plt) } :data
  .init_array : { KEEP(*(.init_array*)) }
  /* An image holds these zeros, so that its payload can follow at a fixed place. */
  .bss : { *(.bss .bss.* COMMON) }
  . = ALIGN(4096);
  image_payload = .;
  payload_offset = ABSOLUTE(image_payload - kernel_start);
  /DISCARD/ : { *(.eh_frame .gcc_except_table* .note.* .comment .llvmbc .llvmcmd) }
}

ASSERT(SIZEOF(.init_array) == 0, "nothing runs the kernel's global constructors")
