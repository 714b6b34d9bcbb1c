/* From a multiboot loader's 32-bit entry to kernel_main() in long mode. */

#define KERNEL_BASE 0xffffffff80000000
#define PHYSICAL(symbol) (symbol - KERNEL_BASE)

#define MULTIBOOT_MAGIC 0x1badb002
#define MULTIBOOT_FLAGS 0x00010002 /* a flat file with load addresses; wants the memory map */

#define TABLE 0x003      /* present, writable */
#define LARGE_PAGE 0x083 /* the same, 2 MiB */

        .section .multiboot, "ax"
        .balign 4
header:
        .long   MULTIBOOT_MAGIC, MULTIBOOT_FLAGS, -(MULTIBOOT_MAGIC + MULTIBOOT_FLAGS)
        .long   PHYSICAL(header), PHYSICAL(kernel_start)
        .long   0, 0 /* load the whole file, payload and all; nothing to clear */
        .long   PHYSICAL(boot_entry)
        .asciz  "FARSEAL"
        .long   payload_offset

        .code32
        .globl  boot_entry
boot_entry:
        cli
        cld
        mov     %ebx, %edi /* the loader's information, for kernel_main() */

        /* Map the first 4 GiB at zero and at the direct map, and the first 1 GiB at the kernel's base. */
        xor     %ecx, %ecx
1:      mov     %ecx, %eax
        shl     $21, %eax
        or      $LARGE_PAGE, %eax
        mov     %eax, PHYSICAL(low_directories)(, %ecx, 8)
        inc     %ecx
        cmp     $2048, %ecx
        jne     1b
        .irp    gib, 0, 1, 2, 3
        movl    $PHYSICAL(low_directories) + \gib * 4096 + TABLE, PHYSICAL(direct_pointers) + \gib * 8
        .endr
        movl    $PHYSICAL(low_directories) + TABLE, PHYSICAL(kernel_pointers) + 510 * 8
        movl    $PHYSICAL(direct_pointers) + TABLE, PHYSICAL(root_page_table)
        movl    $PHYSICAL(direct_pointers) + TABLE, PHYSICAL(root_page_table) + 256 * 8
        movl    $PHYSICAL(kernel_pointers) + TABLE, PHYSICAL(root_page_table) + 511 * 8

        mov     $PHYSICAL(root_page_table), %eax
        mov     %eax, %cr3
        mov     $0x620, %eax /* CR4: PAE, OSFXSR, OSXMMEXCPT */
        mov     %eax, %cr4
        mov     $0xc0000080, %ecx
        rdmsr
        or      $0x901, %eax /* EFER: syscall, long mode, no-execute */
        wrmsr
        mov     $0x80010033, %eax /* CR0: paging, write-protect in ring 0, native x87 errors */
        mov     %eax, %cr0
        lgdt    PHYSICAL(boot_gdt_pointer)
        ljmp    $8, $PHYSICAL(long_mode)

        .code64
long_mode:
        mov     $16, %eax
        mov     %eax, %ds
        mov     %eax, %es
        mov     %eax, %ss
        mov     %edi, %edi
        mov     $boot_stack_top, %rsp
        mov     $kernel_main, %rax
        call    *%rax
        ud2

        .data
        .balign 8
boot_gdt:
        .quad   0, 0x00af9b000000ffff, 0x00cf93000000ffff
boot_gdt_pointer:
        .word   23
        .long   PHYSICAL(boot_gdt)

        .bss
        .balign 4096
        .globl  root_page_table
root_page_table:
        .skip   4096
direct_pointers:
        .skip   4096
kernel_pointers:
        .skip   4096
low_directories:
        .skip   4 * 4096
        .skip   64 * 1024 /* later the scheduler's own stack */
boot_stack_top:

        .section .note.GNU-stack, "", @progbits
