#include "cpu.h"
#ifdef __x86_64__

// A frame that a signal interrupted has no return address on the stack.
READS_THE_STACK const uintptr_t *find_return_slot(struct _Unwind_Context *context, Callee *callee) {
  (void)callee;
  const uintptr_t *slot = (const uintptr_t *)_Unwind_GetCFA(context) - 1;
  uintptr_t address = _Unwind_GetIP(context);
  return address && *slot == address ? slot : 0;
}

__asm__(
    ".text\n"
    ".irp name, dlsym, dlopen\n"
    ".globl \\name\n"
    ".type \\name, @function\n"
    "\\name\\():\n"
    "  .cfi_startproc\n"
    "  endbr64\n"
    "  push %rdi; .cfi_adjust_cfa_offset 8\n"
    "  push %rsi; .cfi_adjust_cfa_offset 8\n"
    "  push %rsi; .cfi_adjust_cfa_offset 8\n"
    "  call choose_\\name\n"
    "  pop %rsi; .cfi_adjust_cfa_offset -8\n"
    "  pop %rsi; .cfi_adjust_cfa_offset -8\n"
    "  pop %rdi; .cfi_adjust_cfa_offset -8\n"
    "  jmp *%rax\n"
    "  .cfi_endproc\n"
    ".size \\name, . - \\name\n"
    ".endr\n");
#endif
