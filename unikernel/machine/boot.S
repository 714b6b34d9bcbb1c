/* From a multiboot loader's 32-bit entry to kernel_main() in long mode, and the same for the other cores. */

#define KERNEL_BASE 0xffffffff80000000
#define PHYSICAL(symbol) (symbol - KERNEL_BASE)

#define MULTIBOOT_MAGIC 0x1badb002
#define MULTIBOOT_FLAGS 0x00010002 /* a flat file with load addresses; wants the memory map */
#define MULTIBOOT2_MAGIC 0xe85250d6

#define TABLE 0x003      /* present, writable */
#define LARGE_PAGE 0x083 /* the same, 2 MiB */

        .section .multiboot, "ax"
        .balign 4
header: /* for QEMU */
        .long   MULTIBOOT_MAGIC, MULTIBOOT_FLAGS, -(MULTIBOOT_MAGIC + MULTIBOOT_FLAGS)
        .long   PHYSICAL(header), PHYSICAL(kernel_start)
        .long   0, 0 /* load the whole file, payload and all; nothing to clear */
        .long   PHYSICAL(boot_entry)
        .asciz  "FARSEAL"
        .long   payload_offset

        .balign 8
header2: /* for GRUB: only this version passes on UEFI's ACPI tables */
        .long   MULTIBOOT2_MAGIC, 0, header2_end - header2, 0x100000000 - MULTIBOOT2_MAGIC - (header2_end - header2)
        .long   2, 24, PHYSICAL(header2), PHYSICAL(kernel_start), 0, 0 /* load addresses */
        .long   3, 12, PHYSICAL(boot_entry), 0
        .long   6, 8 /* modules start on a page */
        .long   0, 8
header2_end:

        .code32
        .globl  boot_entry
boot_entry:
        cli
        cld
        mov     %eax, %edi /* the loader's magic number and information, for kernel_main() */
        mov     %ebx, %esi

        /* Map the first 4 GiB at zero and at the direct map, and the kernel at its base. No more goes
         * there, because a pointer that a program has cut to 32 bits and sign-extended must fault. */
        xor     %ecx, %ecx
1:      mov     %ecx, %eax
        shl     $21, %eax
        or      $LARGE_PAGE, %eax
        mov     %eax, PHYSICAL(low_directories)(, %ecx, 8)
        cmp     $PHYSICAL(image_payload), %eax
        jae     2f
        mov     %eax, PHYSICAL(kernel_directory)(, %ecx, 8)
2:      inc     %ecx
        cmp     $2048, %ecx
        jne     1b
        .irp    gib, 0, 1, 2, 3
        movl    $PHYSICAL(low_directories) + \gib * 4096 + TABLE, PHYSICAL(direct_pointers) + \gib * 8
        .endr
        movl    $PHYSICAL(kernel_directory) + TABLE, PHYSICAL(kernel_pointers) + 510 * 8
        movl    $PHYSICAL(direct_pointers) + TABLE, PHYSICAL(root_page_table)
        movl    $PHYSICAL(direct_pointers) + TABLE, PHYSICAL(root_page_table) + 256 * 8
        movl    $PHYSICAL(kernel_pointers) + TABLE, PHYSICAL(root_page_table) + 511 * 8

enable_paging:
        mov     $PHYSICAL(root_page_table), %eax
        mov     %eax, %cr3
        mov     $0x620, %eax /* CR4: PAE, OSFXSR, OSXMMEXCPT */
        mov     %eax, %cr4
        mov     $0xc0000080, %ecx
        rdmsr
        or      $0x901, %eax /* EFER: syscall, long mode, no-execute */
        wrmsr
        mov     $0x80010033, %eax /* CR0: paging, caches, write-protect in ring 0, native x87 errors */
        mov     %eax, %cr0
        lgdt    PHYSICAL(boot_gdt_pointer)
        ljmp    $8, $PHYSICAL(long_mode)

other_core_entry:
        mov     $16, %eax
        mov     %eax, %ds
        jmp     enable_paging

        .code64
long_mode:
        mov     $16, %eax
        mov     %eax, %ds
        mov     %eax, %es
        mov     %eax, %ss
        mov     %edi, %edi
        mov     %esi, %esi
        mov     next_core_stack, %rsp
        call    *next_core_main
        ud2

/* Copied to the start of a page below 1 MiB, where another core wakes in real mode. */
        .code16
        .globl  trampoline, trampoline_end
trampoline:
        cli
        lgdtl   %cs:boot_gdt_pointer - trampoline
        mov     %cr0, %eax
        or      $1, %al
        mov     %eax, %cr0
        ljmpl   $24, $PHYSICAL(other_core_entry)
boot_gdt_pointer:
        .word   31
        .long   PHYSICAL(boot_gdt)
trampoline_end:

        .data
        .balign 8
boot_gdt:
        .quad   0, 0x00af9b000000ffff, 0x00cf93000000ffff, 0x00cf9b000000ffff
        .globl  next_core_stack, next_core_main
next_core_stack:
        .quad   boot_stack_top
next_core_main:
        .quad   kernel_main

        .bss
        .balign 4096
        .globl  root_page_table
root_page_table:
        .skip   4096
direct_pointers:
        .skip   4096
kernel_pointers:
        .skip   4096
kernel_directory:
        .skip   4096
low_directories:
        .skip   4 * 4096
        .skip   160 * 1024 /* smoltcp builds its interface here; later it is the first scheduler's stack */
boot_stack_top:

        .section .note.GNU-stack, "", @progbits
