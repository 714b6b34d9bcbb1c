/* Entry and exit for traps and system calls.
 *
 * The program runs in ring 3, on the same page tables as the kernel. Every gate names the first interrupt stack,
 * which always points at the top of the running thread's kernel stack; a system call moves there by hand. The
 * kernel runs with interrupts off and checks the program's pages before it touches them, so traps never nest.
 * The program can load GS, so the kernel's is swapped in and out.
 */
#include "unikernel/machine/trap_frame.h"

/* From where the trap's vector is on top of the stack. */
        .macro  swap_gs_if_programs_frame
        testb   $3, 24(%rsp) /* the ring, in the frame's CS */
        jz      9f
        swapgs
9:
        .endm

        .text

/* One entry each 16 bytes. */
        .balign 16
        .globl  trap_entries
trap_entries:
        .set    vector, 0
        .rept   TRAP_VECTORS
        .balign 16
        .if     ((0x60227d00 >> vector) & 1) == 0 /* the vectors for which the CPU pushes an error code */
        push    $0
        .endif
        push    $vector
        jmp     gate_entry
        .set    vector, vector + 1
        .endr

        .globl  syscall_entry
syscall_entry:
        swapgs
        mov     %rsp, %gs:CPU_SAVED_RSP
        mov     %gs:CPU_TRAP_STACK, %rsp
        push    $PROGRAM_DATA_SELECTOR
        push    %gs:CPU_SAVED_RSP
        push    %r11
        push    $PROGRAM_CODE_SELECTOR
        push    %rcx
        push    $0
        push    $TRAP_SYSCALL
        jmp     save_registers

gate_entry:
        swap_gs_if_programs_frame
save_registers:
        .irp    register, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
        push    %\register
        .endr
        sub     $TRAP_VECTOR_STATE_BYTES + 16, %rsp
        /* XSAVE leaves most of its header alone. It is zero, because this area is never anything else. */
        mov     $-1, %eax
        mov     $-1, %edx
        cmpb    $0, uses_xsave
        je      1f
        xsave64 (%rsp)
        jmp     2f
1:      fxsave64 (%rsp)
2:      fnclex /* or the program's pending x87 exception would strike in the kernel's next switch */
        cld
        mov     %rsp, %rdi
        call    handle_trap
        mov     %rsp, %rdi

        .globl  return_from_trap
return_from_trap:
        mov     %rdi, %rsp
        mov     $-1, %eax
        mov     $-1, %edx
        cmpb    $0, uses_xsave
        je      1f
        xrstor64 (%rsp)
        jmp     2f
1:      fxrstor64 (%rsp)
2:      add     $TRAP_VECTOR_STATE_BYTES + 16, %rsp
        .irp    register, r15, r14, r13, r12, r11, r10, r9, r8, rbp, rdi, rsi, rdx, rcx, rbx, rax
        pop     %\register
        .endr
        swap_gs_if_programs_frame
        add     $16, %rsp
        iretq

        .section .note.GNU-stack, "", @progbits
