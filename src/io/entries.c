/* A dense matrix from listed entries: in rounds, each rank parses some and sends them to the owners of their rows. */
#include "io/entries.h"

#include <string.h>

enum { ROUND_ENTRIES = 1 << 15 };

typedef struct {
  const source *source;
  comm *comm;
  int64_t first_row;
  const selection *chosen;
  matrix sums;                   /* the rows, as its columns */
  bool in_place;                 /* `sums` is the result itself */
  int64_t *first_use, *next_use; /* with chosen columns: 1 + the positions that each of the file's fills, as lists */
  source_entry *parsed, *sorted;
  buffer received;
  int64_t *to_counts, *from_counts, *starts;
} assembly;

static int owner_of(const assembly *a, const source_entry *entry) {
  int64_t row = entry->row - a->first_row;
  return row >= 0 && row < matrix_columns(&a->sums) ? rule_owner(&a->sums.layout.columns, row) : -1;
}

static void sort_by_owner(const assembly *a, int64_t count) {
  memset(a->to_counts, 0, (size_t)a->comm->ranks * sizeof *a->to_counts);
  for (int64_t i = 0; i < count; i++) {
    int owner = owner_of(a, &a->parsed[i]);
    if (owner >= 0) a->to_counts[owner]++;
  }
  for (int rank = 0; rank < a->comm->ranks; rank++)
    a->starts[rank] = rank ? a->starts[rank - 1] + a->to_counts[rank - 1] : 0;
  for (int64_t i = 0; i < count; i++) {
    int owner = owner_of(a, &a->parsed[i]);
    if (owner >= 0) a->sorted[a->starts[owner]++] = a->parsed[i];
  }
}

/* The first value at a place replaces the zero there, so that -0 keeps its sign. */
static void add_value(block sums, int64_t position, double value) {
  float *single = block_data(sums);
  double *real = block_data(sums);
  if (sums.dtype == SHALE_F32) single[position] = (float)(single[position] == 0 ? value : single[position] + value);
  if (sums.dtype == SHALE_F64) real[position] = real[position] == 0 ? value : real[position] + value;
}

static void add_entry(const assembly *a, const source_entry *entry) {
  block sums = a->sums.local;
  int64_t start = rule_before(&a->sums.layout.columns, a->comm->rank, entry->row - a->first_row) * sums.stride;
  if (!a->first_use) add_value(sums, start + entry->column, entry->value);
  for (int64_t use = a->first_use ? a->first_use[entry->column] : 0; use > 0; use = a->next_use[use - 1])
    add_value(sums, start + use - 1, entry->value);
}

static shale_status exchange_round(assembly *a, int64_t count) {
  sort_by_owner(a, count);
  comm_alltoall(a->comm, a->to_counts, a->from_counts, sizeof *a->to_counts);
  int64_t total = 0;
  for (int rank = 0; rank < a->comm->ranks; rank++) total += a->from_counts[rank];
  source_entry *received = (source_entry *)buffer_room(&a->received, total * (int64_t)sizeof *received);
  TRY(comm_agree(a->comm, received ? SHALE_OK : SHALE_ERROR_MEMORY));
  comm_alltoallv(a->comm, a->sorted, a->to_counts, received, a->from_counts, sizeof *received);
  for (int64_t i = 0; i < total; i++) add_entry(a, &received[i]);
  return SHALE_OK;
}

static shale_status prepare(assembly *a, pool *pool, const matrix *to, bool transposed) {
  shale_context *context = to->context;
  int64_t rows = transposed ? matrix_columns(to) : matrix_rows(to), columns = selection_count(a->source, a->chosen);
  distribution layout = {rule_whole(columns), rule_even(a->comm, OVER_ALL, rows)};
  a->in_place = transposed && to->device->host && dtype_is_real(to->local.dtype) &&
                distribution_equal(a->comm, &layout, &to->layout);
  a->sums = matrix_describe(context, &context->cpu, to->local.dtype == SHALE_F32 ? SHALE_F32 : SHALE_F64, layout);
  if (a->in_place) a->sums.local = to->local;
  if (!a->in_place) a->sums = matrix_allocate(pool, context, &context->cpu, a->sums.local.dtype, layout);
  int64_t room = 2 * MIN(ROUND_ENTRIES, a->source->entries);
  a->parsed = pool_reserve(pool, room, sizeof(source_entry));
  a->sorted = pool_reserve(pool, room, sizeof(source_entry));
  a->to_counts = POOL_NEW(pool, int64_t, a->comm->ranks);
  a->from_counts = POOL_NEW(pool, int64_t, a->comm->ranks);
  a->starts = POOL_NEW(pool, int64_t, a->comm->ranks);
  if (a->chosen->columns) {
    a->first_use = POOL_NEW(pool, int64_t, a->source->columns);
    a->next_use = POOL_NEW(pool, int64_t, columns);
  }
  TRY(pool->status);
  for (int64_t j = 0; a->chosen->columns && j < columns; j++) {
    a->next_use[j] = a->first_use[a->chosen->columns[j]];
    a->first_use[a->chosen->columns[j]] = j + 1;
  }
  block sums = a->sums.local;
  for (int64_t j = 0; j < sums.columns; j++)
    memset(block_data(block_columns(sums, j, 1)), 0, (size_t)sums.rows * dtype_size(sums.dtype));
  return SHALE_OK;
}

static shale_status assemble(assembly *a, pool *pool, entry_reader *read, const matrix *to, bool transposed) {
  TRY(comm_agree(a->comm, prepare(a, pool, to, transposed)));
  int64_t entries = a->source->entries, ranks = a->comm->ranks, share = MIN(ROUND_ENTRIES, entries / ranks + 1);
  for (int64_t round = 0; round < entries; round += ranks * share) {
    int64_t first = round + a->comm->rank * share, found = 0;
    TRY(comm_agree(a->comm, read(a->source, first, MIN(share, entries - first), to->local.dtype, a->chosen->finite,
                                 a->parsed, &found)));
    TRY(exchange_round(a, found));
  }
  return a->in_place ? SHALE_OK : matrix_move(&a->sums, to, transposed ? 0 : MOVE_TRANSPOSE);
}

shale_status entries_assemble(source *source, entry_reader *read, int64_t first_row, const selection *chosen,
                              const matrix *to, bool transposed) {
  if (matrix_rows(to) == 0 || matrix_columns(to) == 0) return SHALE_OK;
  pool pool = {0};
  assembly a = {source, &to->context->comm, first_row, chosen, .received = {&pool}};
  shale_status status = assemble(&a, &pool, read, to, transposed);
  pool_release(&pool);
  return status;
}
