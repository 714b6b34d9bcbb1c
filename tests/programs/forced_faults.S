/* Each function sets up some state, reads the byte at its first argument, which faults, and reports the state
 * as it then is. */
        .text

/* void fault_with_vectors(const char* far, uint8_t registers[16][32]); needs AVX */
        .globl  fault_with_vectors
fault_with_vectors:
        .irp    n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        vmovdqu \n * 32(%rsi), %ymm\n
        .endr
        movzbl  (%rdi), %eax
        .irp    n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        vmovdqu %ymm\n, \n * 32(%rsi)
        .endr
        vzeroupper
        ret

/* void fault_with_red_zone(const char* far, uint64_t words[16]) */
        .globl  fault_with_red_zone
fault_with_red_zone:
        .irp    n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        mov     \n * 8(%rsi), %rax
        mov     %rax, \n * 8 - 128(%rsp)
        .endr
        movzbl  (%rdi), %eax
        .irp    n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        mov     \n * 8 - 128(%rsp), %rax
        mov     %rax, \n * 8(%rsi)
        .endr
        ret

/* void fault_with_integers(const char* far, uint64_t words[14]): every register but rsp and rdi, which is far */
        .globl  fault_with_integers
fault_with_integers:
        .irp    name, rbx, rbp, r12, r13, r14, r15, rsi
        push    %\name
        .endr
        .set    offset, 0
        .irp    name, rax, rbx, rcx, rdx, rbp, r8, r9, r10, r11, r12, r13, r14, r15, rsi
        mov     offset(%rsi), %\name
        .set    offset, offset + 8
        .endr
        cmpb    $0, (%rdi)
        pop     %rdi
        .set    offset, 0
        .irp    name, rax, rbx, rcx, rdx, rbp, r8, r9, r10, r11, r12, r13, r14, r15, rsi
        mov     %\name, offset(%rdi)
        .set    offset, offset + 8
        .endr
        .irp    name, r15, r14, r13, r12, rbp, rbx
        pop     %\name
        .endr
        ret

/* uint64_t fault_with_flags(const char* far): the flags, after setting carry and direction */
        .globl  fault_with_flags
fault_with_flags:
        stc
        std
        movzbl  (%rdi), %eax
        pushf
        pop     %rax
        cld
        ret

        .section .note.GNU-stack, "", @progbits
