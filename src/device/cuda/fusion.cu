/* Builds the interpreter's scripts. */
#include "device/cuda/fusion.h"

fusion::fusion(cuda_device *owner, block shape) : gpu(owner), like(shape), work() {}

bool fusion::make_room(int slots, int calls, int stores) {
  if (work.slots + slots > SLOT_LIMIT || work.call_count + calls > CALL_LIMIT ||
      work.store_count + stores > STORE_LIMIT)
    flush();
  return slots <= SLOT_LIMIT && calls <= CALL_LIMIT && stores <= STORE_LIMIT;
}

script::access fusion::access_of(block b, int slot) const {
  return {b.address, b.columns == 1 ? 0 : b.stride, slot, b.rows != like.rows};
}

static script::access *find_access(script::access *list, int count, const script::access &wanted) {
  for (script::access *a = list; a < list + count; a++)
    if (a->address == wanted.address && a->stride == wanted.stride && a->repeats_row == wanted.repeats_row) return a;
  return nullptr;
}

int fusion::load(block from) {
  script::access wanted = access_of(from, work.slots);
  const script::access *known = find_access(work.stores, work.store_count, wanted);
  if (!known) known = find_access(work.loads, work.load_count, wanted);
  if (known) return known->slot;
  work.loads[work.load_count++] = wanted;
  return new_slot();
}

int fusion::constant(double real, int64_t integer) {
  script::constant &c = work.constants[work.constant_count++];
  if (dtype_is_real(like.dtype))
    c.real = real;
  else
    c.integer = integer;
  c.slot = new_slot();
  return (int)c.slot;
}

void fusion::call(int formula, int result, const int *operands) {
  script::call &c = work.calls[work.call_count++];
  c.formula = (uint16_t)formula;
  c.result = (uint16_t)result;
  for (int k = 0; k < SHALE_OPERANDS; k++) c.operands[k] = (uint8_t)operands[k];
}

int fusion::combine(int operator_number, int a, int b) {
  const int result = new_slot(), operands[SHALE_OPERANDS] = {a, b, a, a};
  call(formula_number(operator_number, 0), result, operands);
  return result;
}

/* Accumulating takes two more slots and a call. */
void fusion::store(int slot, block to, bool accumulate) {
  script::access wanted = access_of(to, accumulate ? combine(OPERATOR_add, load(to), slot) : slot);
  script::access *earlier = find_access(work.stores, work.store_count, wanted);
  *(earlier ? earlier : &work.stores[work.store_count++]) = wanted;
}

/* Contiguous blocks are one long column, whose packs are all whole. */
void fusion::merge_columns() {
  for (int k = 0; k < work.load_count + work.store_count; k++) {
    const script::access &a = k < work.load_count ? work.loads[k] : work.stores[k - work.load_count];
    if (a.stride != (a.repeats_row ? 0 : work.rows)) return;
  }
  work.rows *= work.columns;
  work.columns = 1;
}

void fusion::flush() {
  if (is_empty()) return;
  work.rows = like.rows;
  work.columns = like.columns;
  merge_columns();
  cuda_interpret(gpu, like.dtype, work);
  work = script();
}
