/* Appends steps to a plan. */
#include "plan/plan.h"

#include <string.h>

void plan_begin(plan *plan, comm *comm, device *device, const registry *registry, arena *arena) {
  plan_forget_recordings(plan);
  pool_rewind(&plan->pool);
  pool kept = plan->pool;
  *plan = (struct plan){.pool = kept,
                        .comm = comm,
                        .device = device,
                        .registry = registry,
                        .arena = arena,
                        .threads = device->threads,
                        .fuse = true};
}

void plan_release(plan *plan) {
  plan_forget_recordings(plan);
  plan->first = plan->last = NULL;
  pool_release(&plan->pool);
}

bool plan_check(plan *plan, shale_status status) {
  fault_keep(&plan->fault, status);
  fault_keep(&plan->fault, plan->pool.status);
  return !plan_failed(plan);
}

block plan_buffer(plan *plan, shale_dtype dtype, int64_t rows, int64_t columns) {
  block result = block_of(NULL, dtype, rows, columns, rows);
  if (plan->buffer_count + 1 >= plan->buffer_capacity) {
    int capacity = 2 * plan->buffer_capacity + 32;
    buffer_record *grown = POOL_NEW(&plan->pool, buffer_record, capacity);
    if (!grown) return result;
    if (plan->buffers) memcpy(grown, plan->buffers, (size_t)plan->buffer_capacity * sizeof *grown);
    plan->buffers = grown;
    plan->buffer_capacity = capacity;
  }
  if ((double)rows * (double)columns > 0x1p48)
    plan_check(plan, FAIL(SHALE_ERROR_MEMORY, "out of memory: a buffer of %lld x %lld entries is needed",
                          (long long)rows, (long long)columns));
  if (plan_failed(plan)) return result;
  result.buffer = ++plan->buffer_count;
  plan->buffers[result.buffer].bytes = (size_t)(rows * columns) * dtype_size(dtype);
  return result;
}

static step *append(plan *plan, step_kind kind, kernel operands) {
  if (!plan_check(plan, SHALE_OK)) return NULL;
  step *s = POOL_NEW(&plan->pool, step, 1);
  operands.in = pool_copy(&plan->pool, operands.in, operands.inputs, sizeof(block));
  operands.out = pool_copy(&plan->pool, operands.out, operands.outputs, sizeof(block));
  if (!plan_check(plan, SHALE_OK) || !s) return NULL;
  *s = (step){.kind = kind, .phase = plan->phase, .kernel = operands};
  *(plan->last ? &plan->last->next : &plan->first) = s;
  return plan->last = s;
}

static shale_status check_gpu_kernels(const program *p) {
  for (const instruction *step = p->instructions; step < p->instructions + p->instruction_count; step++)
    if (step->number == OPERATOR_REGISTERED && !step->descriptor->cuda)
      return REFUSE("operator '%s' cannot run on a GPU: compile its definition with nvcc", step->descriptor->name);
  return SHALE_OK;
}

void plan_kernel(plan *plan, kernel kernel) {
  if (kernel.kind == KERNEL_MAP && plan->device->gpu && !plan_failed(plan))
    plan_check(plan, check_gpu_kernels(kernel.map.program));
  if (block_entries(kernel.out[0]) == 0) return;
  step *s = append(plan, STEP_KERNEL, kernel);
  /* An input that the program does not read must not keep its buffer alive. */
  for (int i = 0; s && kernel.kind == KERNEL_MAP && i < kernel.inputs; i++)
    if (!(kernel.map.program->used >> i & 1)) s->kernel.in[i] = (block){0};
}

/* An exchange's scratch is a buffer like any other, and a further output of its steps. A sum has one output. */
static kernel operands_of(const exchange *e) {
  return (kernel){.inputs = e->inputs, .outputs = e->outputs + (e->scratch != NULL), .in = e->in, .out = e->out};
}

static exchange *append_exchange(plan *plan, step_kind kind, exchange e) {
  const int64_t scratch_bytes = plan->device->host ? exchange_scratch_bytes(plan->comm, &e) : 0;
  block with_scratch[2];
  if (scratch_bytes > 0) {
    with_scratch[0] = e.out[0];
    with_scratch[1] = plan_buffer(plan, SHALE_I32, scratch_bytes / (int64_t)sizeof(int32_t), 1);
    e.out = with_scratch;
    e.scratch = &with_scratch[1];
  }
  step *s = append(plan, kind, operands_of(&e));
  if (!s) return NULL;
  if (e.scratch) e.scratch = &s->kernel.out[1];
  e.in = s->kernel.in;
  e.out = s->kernel.out;
  if (e.to) e.to = pool_copy(&plan->pool, e.to, e.inputs, sizeof(int));
  if (e.from) e.from = pool_copy(&plan->pool, e.from, e.outputs, sizeof(int));
  s->phase = PHASE_EXCHANGE;
  return s->exchange = pool_copy(&plan->pool, &e, 1, sizeof e);
}

void plan_exchange(plan *plan, exchange exchange) {
  if (exchange.kind != EXCHANGE_MESSAGES || exchange.inputs + exchange.outputs > 0)
    append_exchange(plan, STEP_EXCHANGE, exchange);
}

exchange *plan_start_exchange(plan *plan, exchange exchange) { return append_exchange(plan, STEP_START, exchange); }

void plan_finish_exchange(plan *plan, exchange *e) {
  if (!e) return;
  step *s = append(plan, STEP_FINISH, operands_of(e));
  if (!s) return;
  s->phase = PHASE_EXCHANGE;
  s->exchange = e;
}

void plan_call(plan *plan, plan_function *function, void *argument, kernel operands) {
  step *s = append(plan, STEP_CALL, operands);
  if (!s) return;
  s->function = function;
  s->argument = argument;
}

void plan_hold(plan *plan, block buffer) { append(plan, STEP_HOLD, (kernel){READS(buffer)}); }

int plan_pause(plan *plan) {
  append(plan, STEP_PAUSE, (kernel){0});
  return ++plan->pauses;
}

void plan_map(plan *plan, const char *expression, kernel operands) {
  if (!plan_check(plan, SHALE_OK)) return;
  operands.kind = KERNEL_MAP;
  if (plan_check(plan,
                 program_compile(&plan->pool, plan->registry, expression, operands.inputs, &operands.map.program)))
    plan_kernel(plan, operands);
}

/* On a GPU a few numbers go one by one, as maps, which share a launch with their neighbours. */
void plan_copy(plan *plan, block from, block to, bool accumulate) {
  enum { FEW = 8 };
  if (plan->device->host || from.dtype != SHALE_F64 || to.dtype != SHALE_F64 || to.columns != 1 || to.rows > FEW) {
    plan_kernel(plan, COPY_KERNEL(from, to, accumulate));
    return;
  }
  for (int64_t i = 0; i < to.rows; i++)
    PLAN_MAP(plan, "a", READS(block_part(from, i, 1, 0, 1)), WRITES(block_part(to, i, 1, 0, 1)),
             .accumulate = accumulate);
}

void plan_transpose(plan *plan, block from, block to, bool accumulate) {
  kernel copy = COPY_KERNEL(from, to, accumulate);
  copy.copy.transposed = true;
  plan_kernel(plan, copy);
}

block plan_in_dtype(plan *plan, block x, shale_dtype dtype) {
  if (x.dtype == dtype) return x;
  const block copy = plan_buffer(plan, dtype, x.rows, x.columns);
  plan_copy(plan, x, copy, false);
  return copy;
}

void plan_fill(plan *plan, block to, double value) { PLAN_MAP(plan, "$0", WRITES(to), .map.scalars = {value}); }

void plan_reduce(plan *plan, reduction operation, bool each_row, block from, block to, bool accumulate) {
  plan_kernel(plan, (kernel){KERNEL_REDUCE, READS(from), WRITES(to), .accumulate = accumulate,
                             .reduce = {operation, each_row}});
}

/* NCCL's maximum may drop a NaN, and the host's would make it wait for the GPU. So each rank gets all the terms. */
static void gather_and_reduce(plan *plan, grid_axes over, reduction operation, block data) {
  const block own = block_reshape(data, block_entries(data), 1);
  const block all = plan_buffer(plan, data.dtype, own.rows, comm_parts(plan->comm, over));
  plan_copy(plan, own, block_columns(all, comm_part(plan->comm, over), 1), false);
  plan_exchange(plan, (exchange){.kind = EXCHANGE_ALLGATHER, WRITES(all), .over = over});
  plan_reduce(plan, operation, true, all, own, false);
}

void plan_allreduce(plan *plan, grid_axes over, reduction operation, block data) {
  if (over == OVER_NONE || comm_parts(plan->comm, over) == 1 || block_entries(data) == 0) return;
  if (operation != REDUCE_SUM && plan->device->gpu && exchange_uses_nccl(plan->comm))
    gather_and_reduce(plan, over, operation, data);
  else
    plan_exchange(plan, (exchange){.kind = EXCHANGE_ALLREDUCE, WRITES(data), .over = over, .operation = operation});
}
