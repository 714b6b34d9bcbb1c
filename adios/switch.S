/* The switch between a unithread and its scheduler.
 *
 * It saves only what a function call must preserve. A unithread that faults is already inside a trap or a
 * signal frame, which holds its vector registers and flags and lies clear of its red zone.
 */
        .text

/* void farseal_switch_stack(void** save, void* resume) */
        .globl  farseal_switch_stack
        .hidden farseal_switch_stack
        .type   farseal_switch_stack, @function
farseal_switch_stack:
        push    %rbp
        push    %rbx
        push    %r12
        push    %r13
        push    %r14
        push    %r15
        sub     $8, %rsp
        stmxcsr (%rsp)
        fnstcw  4(%rsp)
        mov     %rsp, (%rdi)
        mov     %rsi, %rsp
        ldmxcsr (%rsp)
        fldcw   4(%rsp)
        add     $8, %rsp
        pop     %r15
        pop     %r14
        pop     %r13
        pop     %r12
        pop     %rbx
        pop     %rbp
        ret
        .size   farseal_switch_stack, . - farseal_switch_stack

/* Where a new unithread's first switch returns to: calls r12 with r13 and r14. */
        .globl  farseal_unithread_start
        .hidden farseal_unithread_start
        .type   farseal_unithread_start, @function
farseal_unithread_start:
        .cfi_startproc
        .cfi_undefined rip
        mov     %r13, %rdi
        mov     %r14, %rsi
        call    *%r12
        ud2
        .cfi_endproc
        .size   farseal_unithread_start, . - farseal_unithread_start

        .section .note.GNU-stack, "", @progbits
