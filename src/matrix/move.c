/* Moving entries at once or by a kept plan: between layouts, devices, and the caller's arrays. */
#include "matrix/matrix.h"

static void launch_copy(device *device, block from, block to, bool accumulate) {
  if (block_entries(to) == 0) return;
  device_launch(device, &COPY_KERNEL(from, to, accumulate));
}

/* Two contexts queue GPU work on two streams, so each waits for the other. */
static void wait_if_shared(const matrix *from, const matrix *to, device *device) {
  if (from->device != to->device) fault_keep(&from->context->comm.fault, device_finish(device));
}

static void record_move(plan *plan, const matrix *from, const matrix *to, unsigned flags) {
  bool itself = block_is_same(from->local, to->local) && (flags & MOVE_TRANSPOSE) == 0 &&
                from->context == to->context && distribution_equal(plan->comm, &from->layout, &to->layout);
  if (!itself && block_overlaps(from->local, to->local))
    plan_check(plan, REFUSE("the source and the destination overlap in memory; expected separate matrices"));
  plan_redistribute(plan, from, to, flags);
}

static shale_status move_on_one_device(const matrix *from, const matrix *to, unsigned flags) {
  wait_if_shared(from, to, to->device);
  record_move(context_plan(from->context, from->device), from, to, flags);
  shale_status status = context_run(from->context, true);
  wait_if_shared(from, to, from->device);
  return status;
}

static void cross_piece(shale_context *context, block from, block to, bool upwards, bool accumulate) {
  device *gpu = context->gpu;
  const block remote = upwards ? to : from;
  const block pinned = block_of(context->crossing.pinned, remote.dtype, remote.rows, remote.columns, remote.rows);
  const size_t bytes = (size_t)block_entries(remote) * dtype_size(remote.dtype);
  const bool in_place = block_is_contiguous(remote) && !(upwards && accumulate);
  block packed = pinned;
  packed.address = in_place ? remote.address : (uintptr_t)context->crossing.on_gpu;
  if (upwards) {
    launch_copy(&context->cpu, from, pinned, false);
    gpu->upload(gpu, block_data(packed), block_data(pinned), bytes);
    if (!in_place) launch_copy(gpu, packed, to, accumulate);
  } else {
    if (!in_place) launch_copy(gpu, from, packed, false);
    gpu->download(gpu, block_data(pinned), block_data(packed), bytes);
    launch_copy(&context->cpu, pinned, to, accumulate);
  }
}

/* Between the host and the GPU, for matrices of one layout: each rank moves its own block, and waits for no other. */
static void cross(const matrix *from, const matrix *to, bool accumulate) {
  const bool upwards = from->device->host;
  const matrix *remote = upwards ? to : from;
  const int64_t rows = to->local.rows, columns = to->local.columns;
  const int64_t entries = CROSSING_BYTES / (int64_t)dtype_size(remote->local.dtype);
  const int64_t height = MAX(1, MIN(rows, entries)), width = entries / height;
  for (int64_t j = 0; j < columns; j += width)
    for (int64_t i = 0; i < rows; i += height) {
      const int64_t down = MIN(height, rows - i), across = MIN(width, columns - j);
      cross_piece(remote->context, block_part(from->local, i, down, j, across),
                  block_part(to->local, i, down, j, across), upwards, accumulate);
    }
}

/* The ranks exchange on the host, to or from a copy of the GPU's matrix. */
static shale_status move_through_copy(pool *pool, const matrix *from, const matrix *to, unsigned flags) {
  const matrix *remote = from->device->host ? to : from;
  const matrix copy =
      matrix_allocate(pool, remote->context, &remote->context->cpu, remote->local.dtype, remote->layout);
  TRY(comm_agree(&from->context->comm, pool->status));
  if (remote == from) {
    cross(from, &copy, false);
    return move_on_one_device(&copy, to, flags);
  }
  TRY(move_on_one_device(from, &copy, flags & ~(unsigned)MOVE_ACCUMULATE));
  cross(&copy, to, (flags & MOVE_ACCUMULATE) != 0);
  return SHALE_OK;
}

void matrix_cross(const matrix *from, const matrix *to) {
  cross(from, to, false);
  fault_keep(&to->context->comm.fault, device_finish(from->device->host ? to->device : from->device));
}

shale_status matrix_move(const matrix *from, const matrix *to, unsigned flags) {
  if (from->device->host == to->device->host) return move_on_one_device(from, to, flags);
  comm *comm = &from->context->comm;
  if ((flags & (MOVE_TRANSPOSE | MOVE_SUM)) == 0 && from->context == to->context &&
      distribution_equal(comm, &from->layout, &to->layout)) {
    cross(from, to, (flags & MOVE_ACCUMULATE) != 0);
  } else {
    pool staging = {0};
    shale_status status = move_through_copy(&staging, from, to, flags);
    pool_release(&staging);
    TRY(status);
  }
  return comm_agree(comm, device_finish(from->device->host ? to->device : from->device));
}

static shale_status check_move(const matrix *from, const matrix *to, unsigned flags) {
  comm *comm = &from->context->comm;
  bool transposed = (flags & MOVE_TRANSPOSE) != 0;
  TRY(comm_check(comm, "move %s to %s, flags %u", matrix_phrase(from).text, matrix_phrase(to).text, flags));
  if (from->context != to->context && !comm_has_same_ranks(comm, &to->context->comm))
    return REFUSE("the source's context has %d ranks and the destination's %d; expected the same ranks in one order",
                  comm->ranks, to->context->comm.ranks);
  if (matrix_rows(from) != (transposed ? matrix_columns(to) : matrix_rows(to)) ||
      matrix_columns(from) != (transposed ? matrix_rows(to) : matrix_columns(to)))
    return REFUSE("the source is %s, but the destination is %s; expected %s", matrix_phrase(from).text,
                  matrix_phrase(to).text, transposed ? "the transposed shape" : "one shape");
  TRY(matrix_require_same_grid(from, "the source", to, "the destination"));
  return flags & MOVE_ACCUMULATE ? matrix_require_real(to, "add to") : SHALE_OK;
}

shale_status shale_matrix_copy(const shale_matrix *from, shale_matrix *to) {
  ENTER(from, to);
  TRY(check_move(from, to, 0));
  return matrix_move(from, to, 0);
}

shale_status shale_matrix_transpose(const shale_matrix *from, shale_matrix *to) {
  ENTER(from, to);
  TRY(check_move(from, to, MOVE_TRANSPOSE));
  return matrix_move(from, to, MOVE_TRANSPOSE);
}

struct shale_transfer {
  pool pool;
  matrix from, to;
  plan plan;
  arena arena;
};

shale_status shale_transfer_create(const shale_matrix *from, shale_matrix *to, const char *options,
                                   shale_transfer **transfer) {
  ENTER_MAKING(transfer, from->context, from, to);
  shale_context *context = from->context;
  bool set[2] = {false, false};
  TRY(comm_check(&context->comm, "shale_transfer_create(%s)", or_empty(options)));
  TRY(comm_agree(&context->comm, matrix_read_flags(options, "transpose", "accumulate", set)));
  unsigned flags = (set[0] ? MOVE_TRANSPOSE : 0) | (set[1] ? MOVE_ACCUMULATE : 0);
  TRY(check_move(from, to, flags));
  if (from->device->host != to->device->host)
    return REFUSE("the source is %s, but the destination is %s; expected one device (shale_matrix_copy crosses them)",
                  matrix_phrase(from).text, matrix_phrase(to).text);
  shale_transfer *made = pool_create_owner(sizeof *made);
  if (!made) return comm_agree(&context->comm, SHALE_ERROR_MEMORY);
  made->from = *from;
  made->to = *to;
  plan_begin(&made->plan, &context->comm, from->device, &context->registry, &made->arena);
  record_move(&made->plan, from, to, flags);
  shale_status status = comm_agree(&context->comm, plan_finish(&made->plan));
  if (status == SHALE_OK)
    *transfer = made;
  else
    shale_transfer_destroy(made);
  return status;
}

shale_status shale_transfer_run(shale_transfer *transfer) {
  ENTER(transfer);
  TRY(comm_check(transfer->plan.comm, "shale_transfer_run"));
  wait_if_shared(&transfer->from, &transfer->to, transfer->to.device);
  plan_run(&transfer->plan);
  wait_if_shared(&transfer->from, &transfer->to, transfer->from.device);
  return SHALE_OK;
}

void shale_transfer_destroy(shale_transfer *transfer) {
  if (!transfer) return;
  plan_release(&transfer->plan);
  arena_release(&transfer->arena);
  pool_release(&transfer->pool);
}

/* The caller's host array, as a matrix of m's shape that one rank holds, or all. */
static shale_status describe_array(const char *call, const matrix *m, int root, shale_dtype dtype, const void *data,
                                   int64_t stride, matrix *array) {
  comm *comm = &m->context->comm;
  TRY(comm_check(comm, "%s %s, root %d, dtype %d", call, matrix_phrase(m).text, root, (int)dtype));
  if (root < SHALE_ALL_RANKS || root >= comm->ranks)
    return REFUSE("the root is %d; expected a rank from 0 to %d, or SHALE_ALL_RANKS", root, comm->ranks - 1);
  TRY(dtype_check(dtype));
  rule columns = root == SHALE_ALL_RANKS ? rule_whole(matrix_columns(m)) : rule_on_rank(comm, root, matrix_columns(m));
  *array = matrix_describe(m->context, &m->context->cpu, dtype, (distribution){rule_whole(matrix_rows(m)), columns});
  shale_status status = block_adopt(&array->local, data, stride);
  return comm_agree(comm, status == SHALE_OK ? context_check_memory(m->context, array->device, array->local) : status);
}

shale_status shale_matrix_gather(const shale_matrix *matrix, int root, shale_dtype dtype, void *data, int64_t stride) {
  ENTER(matrix);
  shale_matrix array;
  TRY(describe_array("gather", matrix, root, dtype, data, stride, &array));
  return matrix_move(matrix, &array, 0);
}

shale_status shale_matrix_scatter(shale_matrix *matrix, int root, shale_dtype dtype, const void *data, int64_t stride) {
  ENTER(matrix);
  shale_matrix array;
  TRY(describe_array("scatter", matrix, root, dtype, data, stride, &array));
  return matrix_move(&array, matrix, 0);
}

shale_status shale_matrix_get(const shale_matrix *matrix, int64_t row, int64_t column, double *value) {
  ENTER(matrix);
  shale_matrix entry;
  TRY(matrix_checked_view(matrix, row, 1, column, 1, &entry));
  return shale_matrix_gather(&entry, SHALE_ALL_RANKS, SHALE_F64, value, 1);
}

shale_status shale_matrix_set(shale_matrix *matrix, int64_t row, int64_t column, double value) {
  ENTER(matrix);
  shale_matrix entry;
  TRY(matrix_checked_view(matrix, row, 1, column, 1, &entry));
  return shale_matrix_fill(&entry, value);
}
