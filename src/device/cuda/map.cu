/* Maps: a program becomes one operator's own kernel, or part of a script, or, failing both, a series of launches. */
#include "device/cuda/fusion.h"

static bool is_registered(const instruction &step) { return step.number == OPERATOR_REGISTERED; }

static bool accumulates(const kernel *k, int output) { return k->accumulate >> output & 1; }

static int fuse_constant(fusion &pending, const kernel *k, int index) {
  const program_constant &c = k->map.program->constants[index];
  double value = c.scalar < 0 ? c.value : k->map.scalars[c.scalar];
  return pending.constant(value, c.scalar < 0 && c.whole ? c.integer : cast_real_to_int64(value));
}

/* The blocks all have the result's shape. */
static void launch_alone(cuda_device *gpu, const instruction &step, const block *operands, block result) {
  const auto *own = (const shale_cuda::launchers *)step.descriptor->cuda;
  if (is_registered(step) && !own) {
    note_fault(gpu, step.descriptor->name, "the operator was not compiled by nvcc");
    return;
  }
  shale_tile tile = {result.rows, result.columns, {block_data(result), result.stride}, {}};
  bool contiguous = block_is_contiguous(result);
  for (int k = 0; k < SHALE_OPERANDS; k++) {
    tile.operands[k] = {block_data(operands[k]), operands[k].stride};
    contiguous = contiguous && block_is_contiguous(operands[k]);
  }
  if (contiguous) {
    tile.rows *= tile.columns;
    tile.columns = 1;
  }
  shale_cuda::launcher *start =
      is_registered(step) ? own->parts[step.part][result.dtype] : cuda_direct_launcher(step.number, result.dtype);
  succeeds(gpu, step.descriptor->name, start(&tile, gpu->stream));
}

static bool try_alone(fusion &pending, const kernel *k) {
  const program *p = k->map.program;
  if (p->instruction_count != 1 || p->outputs != 1 || k->accumulate || !dtype_is_real(k->out[0].dtype)) return false;
  const instruction &step = p->instructions[0];
  if (!is_registered(step) && (step.part != 0 || k->epilogue || !pending.is_empty())) return false;
  block operands[SHALE_OPERANDS];
  for (int o = 0; o < SHALE_OPERANDS; o++) {
    if (step.operands[o] >= p->inputs) return false;
    operands[o] = k->in[step.operands[o]];
    if (operands[o].rows != k->out[0].rows || operands[o].columns != k->out[0].columns) return false;
  }
  pending.flush();
  launch_alone(pending.gpu, step, operands, k->out[0]);
  return true;
}

static bool try_fused(fusion &pending, const kernel *k) {
  const program *p = k->map.program;
  for (int s = 0; s < p->instruction_count; s++)
    if (is_registered(p->instructions[s])) return false;
  int sums = __builtin_popcount(k->accumulate), first_constant = p->inputs + p->outputs;
  int needed = p->places - p->inputs + __builtin_popcount(p->used) + 2 * sums;
  if (!pending.make_room(needed, p->instruction_count + sums, p->outputs)) return false;
  int slots[PROGRAM_PLACE_LIMIT];
  for (int place = 0; place < p->places; place++) {
    if (place < p->inputs)
      slots[place] = p->used >> place & 1 ? pending.load(k->in[place]) : 0;
    else if (place >= first_constant && place < first_constant + p->constant_count)
      slots[place] = fuse_constant(pending, k, place - first_constant);
    else
      slots[place] = pending.new_slot();
  }
  for (const instruction *step = p->instructions; step < p->instructions + p->instruction_count; step++) {
    int operands[SHALE_OPERANDS];
    for (int o = 0; o < SHALE_OPERANDS; o++) operands[o] = slots[step->operands[o]];
    pending.call(formula_number(step->number, step->part), slots[step->result], operands);
  }
  for (int o = 0; o < p->outputs; o++) pending.store(slots[p->inputs + o], k->out[o], accumulates(k, o));
  return true;
}

/* A rectangle of the outputs, small enough for the workspace to hold a block of its shape for each place. */
struct panel {
  int64_t row, column;
  block first_place;
  int64_t spacing;

  block place(int number) const {
    block result = first_place;
    result.address += (uintptr_t)(number * spacing) * dtype_size(result.dtype);
    return result;
  }

  block part_of(block b) const {
    bool one_row = b.rows == 1, one_column = b.columns == 1;
    return block_part(b, one_row ? 0 : row, one_row ? 1 : first_place.rows, one_column ? 0 : column,
                      one_column ? 1 : first_place.columns);
  }
};

static void run_instruction(fusion &pending, const instruction &step, const panel &at) {
  block operands[SHALE_OPERANDS];
  for (int o = 0; o < SHALE_OPERANDS; o++) operands[o] = at.place(step.operands[o]);
  if (is_registered(step)) {
    pending.flush();
    launch_alone(pending.gpu, step, operands, at.place(step.result));
    return;
  }
  pending.make_room(SHALE_OPERANDS + 1, 1, 1);
  int slots[SHALE_OPERANDS], result = pending.new_slot();
  for (int o = 0; o < SHALE_OPERANDS; o++) slots[o] = pending.load(operands[o]);
  pending.call(formula_number(step.number, step.part), result, slots);
  pending.store(result, at.place(step.result), false);
}

static void run_panel(cuda_device *gpu, const kernel *k, const panel &at) {
  const program *p = k->map.program;
  fusion pending(gpu, at.first_place);
  for (int i = 0; i < p->inputs; i++) {
    if (!(p->used >> i & 1)) continue;
    pending.make_room(1, 0, 1);
    pending.store(pending.load(at.part_of(k->in[i])), at.place(i), false);
  }
  for (int c = 0; c < p->constant_count; c++) {
    pending.make_room(1, 0, 1);
    pending.store(fuse_constant(pending, k, c), at.place(p->inputs + p->outputs + c), false);
  }
  for (int s = 0; s < p->instruction_count; s++) run_instruction(pending, p->instructions[s], at);
  for (int o = 0; o < p->outputs; o++) {
    pending.make_room(3, 1, 1);
    pending.store(pending.load(at.place(p->inputs + o)), at.part_of(k->out[o]), accumulates(k, o));
  }
  pending.flush();
}

/* For a program with a caller's operator, or too long for one script. */
static void run_in_panels(cuda_device *gpu, const kernel *k) {
  block out = k->out[0];
  int64_t spacing = (int64_t)(WORKSPACE_BYTES / 256 / k->map.program->places * 256 / dtype_size(out.dtype));
  int64_t height = MIN(out.rows, spacing), width = spacing / height;
  for (int64_t j = 0; j < out.columns; j += width) {
    for (int64_t i = 0; i < out.rows; i += height) {
      int64_t rows = MIN(height, out.rows - i), columns = MIN(width, out.columns - j);
      run_panel(gpu, k, {i, j, block_of(gpu->workspace, out.dtype, rows, columns, rows), spacing});
    }
  }
}

void cuda_map(fusion &pending, const kernel *k) {
  if (try_alone(pending, k) || try_fused(pending, k)) return;
  pending.flush();
  run_in_panels(pending.gpu, k);
}
