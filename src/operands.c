#include "operands.h"

_Static_assert(sizeof(nearattn_operands) == NA_GRAD * sizeof(nearattn_tensor), "a plain list");

const nearattn_tensor *na_operand(const nearattn_call *call, int index) {
  const char *list = (const char *)(index < NA_GRAD ? &call->tensors : &call->grads);
  return (const nearattn_tensor *)(list + index % NA_GRAD * sizeof(nearattn_tensor));
}

const char *na_operand_name(int index) {
  static const char *const names[NA_GRAD] = {"grads.query",
                                             "grads.key",
                                             "grads.value",
                                             "grads.rpb",
                                             "grads.additional_keys",
                                             "grads.additional_values",
                                             "grads.attn",
                                             "grads.output",
                                             "grads.lse"};
  return names[index % NA_GRAD] + (index < NA_GRAD ? sizeof "grads." - 1 : 0);
}

na_role na_operand_role(const nearattn_call *call, int index) {
  // One letter per operand, in order, for tensors and grads: Input or Result, small if optional.
  static const char roles[][2][NA_GRAD + 1] = {
      [NEARATTN_QK] = {"II.ii.R..", "........."},
      [NEARATTN_QK_BACKWARD] = {"II..i....", "rr.rr.I.."},
      [NEARATTN_AV] = {"..I..iIR.", "........."},
      [NEARATTN_AV_BACKWARD] = {"..I..iI..", "..r..rrI."},
      [NEARATTN_FUSED] = {"IIIiii.Rr", "........."},
      [NEARATTN_FUSED_BACKWARD] = {"IIIiii..I", "rrrrrr.Ii"},
  };
  switch (roles[call->op][index / NA_GRAD][index % NA_GRAD]) {
    case 'I':
      return NA_INPUT;
    case 'i':
      return NA_OPTIONAL_INPUT;
    case 'R':
      return NA_RESULT;
    case 'r':
      return NA_OPTIONAL_RESULT;
    default:
      return NA_UNUSED;
  }
}
