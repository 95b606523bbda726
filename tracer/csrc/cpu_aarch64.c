#include "cpu.h"
#ifdef __aarch64__

enum { FRAME_POINTER_REGISTER = 29 };

// With pointer authentication, the stored address has a signature in its top bits.
READS_THE_STACK static int holds_address(const uintptr_t *slot, uintptr_t address) {
  register uintptr_t stored __asm__("x30") = *slot;
  __asm__("hint #7" : "+r"(stored));  // xpaclri, which does nothing on older processors
  return stored == address;
}

// A callee saves its return address anywhere in its frame: in its frame record if it has one.
READS_THE_STACK const uintptr_t *find_return_slot(struct _Unwind_Context *context, Callee *callee) {
  const uintptr_t *start = callee->stack_pointer, *record = callee->frame_record;
  const uintptr_t *end = (const uintptr_t *)_Unwind_GetCFA(context);
  int was_interrupted;
  uintptr_t address = _Unwind_GetIPInfo(context, &was_interrupted);
  *callee = (Callee){end, (const uintptr_t *)_Unwind_GetGR(context, FRAME_POINTER_REGISTER)};
  if (!start || !address || was_interrupted) return 0;
  if (start <= record && record + 1 < end && holds_address(record + 1, address)) return record + 1;
  for (const uintptr_t *slot = start; slot < end; slot++)
    if (holds_address(slot, address)) return slot;
  return 0;
}

__asm__(
    ".text\n"
    ".irp name, dlsym, dlopen\n"
    ".p2align 2\n"
    ".globl \\name\n"
    ".type \\name, %function\n"
    "\\name\\():\n"
    "  .cfi_startproc\n"
    "  hint #34\n"  // bti c
    "  stp x29, x30, [sp, #-32]!\n"
    "  .cfi_def_cfa_offset 32; .cfi_offset 29, -32; .cfi_offset 30, -24\n"
    "  mov x29, sp\n"
    "  stp x0, x1, [sp, #16]\n"
    "  bl choose_\\name\n"
    "  mov x16, x0\n"
    "  ldp x0, x1, [sp, #16]\n"
    "  ldp x29, x30, [sp], #32\n"
    "  .cfi_def_cfa_offset 0; .cfi_restore 29; .cfi_restore 30\n"
    "  br x16\n"
    "  .cfi_endproc\n"
    ".size \\name, . - \\name\n"
    ".endr\n");
#endif
