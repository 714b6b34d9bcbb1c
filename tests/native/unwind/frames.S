// Frames that a compiler cannot be told to make. Each calls the function that is its first argument.
.macro function name
  .globl \name
  .type \name, @function
\name:
  .cfi_startproc
.endm

.macro end name
  .cfi_endproc
  .size \name, . - \name
.endm

.text

// The call comes after an early return, whose rules must be forgotten.
function after_early_return
  sub $24, %rsp
  .cfi_def_cfa_offset 32
  test %rdi, %rdi
  jnz 1f
  .cfi_remember_state
  add $24, %rsp
  .cfi_def_cfa_offset 8
  ret
1:
  .cfi_restore_state
  call *%rdi
  add $24, %rsp
  .cfi_def_cfa_offset 8
  ret
end after_early_return

// The old stack pointer is only in memory, as in OpenSSL's assembly.
function on_realigned_stack
  mov %rsp, %rax
  sub $128, %rsp
  and $-64, %rsp
  mov %rax, 16(%rsp)
  .cfi_escape 0x0f, 5, 0x77, 16, 0x06, 0x23, 8  // the CFA is *(rsp + 16) + 8
  call *%rdi
  mov 16(%rsp), %rsp
  .cfi_def_cfa %rsp, 8
  ret
end on_realigned_stack

// The return address is the first byte of the next function.
function ending_in_call
  push %rax
  .cfi_def_cfa_offset 16
  call *%rdi
end ending_in_call
function next_function
  pop %rax
  ret
end next_function

// Never run. It has the linker's rule for a PLT entry, which has pushed a word by its eleventh byte.
.balign 16
function like_a_plt
  .cfi_escape 0x0f, 11, 0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22
  .fill 16, 1, 0xcc
end like_a_plt

.section .note.GNU-stack, "", @progbits
