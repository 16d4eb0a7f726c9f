/* Exchanges on the device under test: every kind, group, dtype and algorithm, against sums worked out on each rank. */
#include "support/test.h"

#include "matrix/context.h"

#include <math.h>

typedef struct {
  comm *comm;
  device *device;
  pool pool;
  bool overlapped;
} bench;

/* Small whole numbers, so that every order of summing gives the same result in every dtype. */
static double entry_of(int rank, int64_t index) { return (double)((index * 7 + (int64_t)rank * 13) % 41 - 20); }

static block filled(bench *b, shale_dtype dtype, int64_t rows, int64_t columns, int rank) {
  block result = device_block(b->device, &b->pool, dtype, rows, columns);
  void *host = pool_reserve(&b->pool, rows * columns, 8);
  CHECK_OK(b->pool.status);
  for (int64_t i = 0; i < rows * columns; i++) {
    if (dtype == SHALE_F32) ((float *)host)[i] = (float)entry_of(rank, i);
    if (dtype == SHALE_F64) ((double *)host)[i] = entry_of(rank, i);
    if (dtype == SHALE_I32) ((int32_t *)host)[i] = (int32_t)entry_of(rank, i);
    if (dtype == SHALE_I64) ((int64_t *)host)[i] = (int64_t)entry_of(rank, i);
  }
  b->device->upload(b->device, block_data(result), host, (size_t)(rows * columns) * dtype_size(dtype));
  return result;
}

static const double *fetched(bench *b, block from) {
  void *raw = pool_reserve(&b->pool, block_entries(from), 8);
  double *values = POOL_NEW(&b->pool, double, block_entries(from));
  CHECK(raw && values);
  b->device->download(b->device, raw, block_data(from), (size_t)block_entries(from) * dtype_size(from.dtype));
  for (int64_t i = 0; i < block_entries(from); i++) {
    if (from.dtype == SHALE_F32) values[i] = ((float *)raw)[i];
    if (from.dtype == SHALE_F64) values[i] = ((double *)raw)[i];
    if (from.dtype == SHALE_I32) values[i] = ((int32_t *)raw)[i];
    if (from.dtype == SHALE_I64) values[i] = (double)((int64_t *)raw)[i];
  }
  return values;
}

static void carry_out(bench *b, exchange e) {
  CHECK_OK(exchange_prepare(b->comm, b->device, &b->pool, &e));
  exchange_start(b->comm, b->device, &e, b->overlapped);
  if (b->overlapped) exchange_poll(&e);
  exchange_finish(b->comm, b->device, &e);
}

static double reduced(reduction operation, int parts, int64_t index) {
  double result = entry_of(0, index);
  for (int part = 1; part < parts; part++) {
    double term = entry_of(part, index);
    result = operation == REDUCE_SUM   ? result + term
             : operation == REDUCE_MAX ? fmax(result, term)
                                       : fmin(result, term);
  }
  return result;
}

static int64_t first_column(int64_t columns, int part, int parts) {
  return columns / parts * part + MIN(columns % parts, part);
}

static void check_collective(bench *b, exchange e, block whole, bool in_place) {
  int part = comm_part(b->comm, e.over), parts = comm_parts(b->comm, e.over);
  int64_t first = first_column(whole.columns, part, parts);
  block out = whole;
  if (e.kind == EXCHANGE_REDUCE_SCATTER) {
    out = block_columns(whole, first, first_column(whole.columns, part + 1, parts) - first);
    if (!in_place) out = filled(b, out.dtype, out.rows, out.columns, 99);
    e.in = &whole;
    e.inputs = 1;
  }
  e.out = &out;
  e.outputs = 1;
  carry_out(b, e);
  const double *got = fetched(b, out);
  int64_t offset = e.kind == EXCHANGE_REDUCE_SCATTER ? first * whole.rows : 0;
  for (int64_t i = 0, owner = 0; i < block_entries(out); i++) {
    while (i >= first_column(whole.columns, (int)owner + 1, parts) * whole.rows) owner++;
    double want = e.kind == EXCHANGE_ALLGATHER ? entry_of((int)owner, i) : reduced(e.operation, parts, offset + i);
    CHECK_NEAR(got[i], want, 0);
  }
}

TEST(collective_exchanges) {
  bench b = {&context->comm, context->device};
  uint64_t state = 1;
  for (int round = 0; round < 150; round++) {
    bool large = round % 10 == 0;
    exchange e = {.kind = EXCHANGE_ALLREDUCE + round % 3};
    e.over = (grid_axes)test_below(&state, 4);
    e.operation = test_below(&state, 2) ? REDUCE_SUM : (reduction)(REDUCE_MAX + test_below(&state, 2));
    e.by_library = test_below(&state, 3) == 0;
    b.overlapped = test_below(&state, 2);
    b.comm->message_limit = test_below(&state, 3) ? 1 << 30 : large ? 9999 : 7;
    shale_dtype dtype = (shale_dtype)test_below(&state, 4);
    int64_t rows = large ? 1501 : test_below(&state, 5), columns = test_below(&state, 13) + (large ? 12 : 0);
    check_collective(&b, e, filled(&b, dtype, rows, columns, comm_part(b.comm, e.over)), test_below(&state, 2));
    pool_release(&b.pool);
  }
}

TEST(messages_match_in_order) {
  bench b = {&context->comm, context->device, .overlapped = true};
  int rank = b.comm->rank, ranks = b.comm->ranks, count = 3 * ranks;
  block *in = POOL_NEW(&b.pool, block, count), *out = POOL_NEW(&b.pool, block, count);
  int *peers = POOL_NEW(&b.pool, int, count);
  CHECK(in && out && peers);
  int64_t bytes = 0;
  for (int k = 0; k < count; k++) {
    int peer = peers[k] = k % ranks, turn = k / ranks;
    in[k] = filled(&b, SHALE_F64, (rank + 2 * peer + turn) % 3, 5, rank + turn);
    out[k] = filled(&b, SHALE_F64, (peer + 2 * rank + turn) % 3, 5, 99);
    bytes += peer == rank ? 0 : 8 * block_entries(in[k]);
  }
  b.comm->message_limit = 7;
  int64_t before = b.comm->bytes;
  carry_out(&b, (exchange){EXCHANGE_MESSAGES, count, count, in, out, peers, peers});
  CHECK(b.comm->bytes - before == bytes);
  for (int k = 0; k < count; k++) {
    const double *got = fetched(&b, out[k]);
    for (int64_t i = 0; i < block_entries(out[k]); i++) CHECK_NEAR(got[i], entry_of(peers[k] + k / ranks, i), 0);
  }
  pool_release(&b.pool);
}

TEST(exchanges_overlap_and_repeat) {
  bench b = {&context->comm, context->device};
  block data[2] = {filled(&b, SHALE_F64, 20000, 1, b.comm->rank), filled(&b, SHALE_F64, 3, 1, b.comm->rank)};
  exchange e[2];
  for (int k = 0; k < 2; k++) {
    e[k] = (exchange){EXCHANGE_ALLREDUCE, .outputs = 1, .out = &data[k], .over = OVER_ALL};
    CHECK_OK(exchange_prepare(b.comm, b.device, &b.pool, &e[k]));
  }
  for (int round = 0; round < 2; round++) {
    for (int k = 0; k < 2; k++) exchange_start(b.comm, b.device, &e[k], true);
    for (int k = 0; k < 2; k++) exchange_finish(b.comm, b.device, &e[k ^ round]);
  }
  for (int k = 0; k < 2; k++) {
    const double *got = fetched(&b, data[k]);
    for (int64_t i = 0; i < data[k].rows; i++)
      CHECK_NEAR(got[i], b.comm->ranks * reduced(REDUCE_SUM, b.comm->ranks, i), 0);
  }
  pool_release(&b.pool);
}

TEST(exchanged_extremes_keep_nan) {
  bench b = {&context->comm, context->device};
  for (int round = 0; round < 4 * b.comm->ranks; round++) {
    float value = round / 4 == b.comm->rank ? NAN : 1;
    block data = filled(&b, SHALE_F32, 1, 1, 0);
    b.device->upload(b.device, block_data(data), &value, sizeof value);
    carry_out(&b, (exchange){EXCHANGE_ALLREDUCE, WRITES(data), .over = OVER_ALL,
                             .operation = round % 2 ? REDUCE_MAX : REDUCE_MIN, .by_library = round & 2});
    CHECK(isnan(fetched(&b, data)[0]));
  }
  pool_release(&b.pool);
}
