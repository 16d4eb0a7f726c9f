/* Cuts the samples of a call into chunks. */
#include <string.h>

#include "model/runner.h"

/* A thread's part of a layer's result should stay in its level 2 cache, but have columns enough to be worth the
 * weights. */
enum { CACHED_ENTRIES = 1 << 15, LEAST_COLUMNS = 528 };

chunking runner_usual_chunking(const runner *runner) {
  const bool host = runner->model->device->host;
  const int64_t entries = host ? 1 << 20 : 1 << 24, threads = runner->model->context->least_threads;
  int64_t samples = entries / 256;
  for (const layer *l = runner->model->first; l; l = l->next) {
    const int64_t cached = host ? threads * MAX(CACHED_ENTRIES / l->width, LEAST_COLUMNS) : samples;
    const int64_t plain = MIN(MAX(entries / l->width, 32), cached);
    const int64_t cells =
        layer_is_field(l) ? (grid_cells(runner->all.shapes[l->position]) - 1) / runner->all.grid.parts + 1 : 0;
    samples = MIN(samples, cells > 0 ? MAX(entries / l->width / cells, 1) : plain);
  }
  return (chunking){.each_rank = samples};
}

int64_t runner_count_chunks(const runner *runner, chunking chunking) {
  const batch *all = &runner->all;
  if (!batch_is_divisible(all)) return 1;
  const int64_t count = chunking.each_rank ? rule_largest_count(&all->domains[DOMAIN_SAMPLES].given) : batch_size(all);
  return count == 0 ? 0 : (count - 1) / MAX(chunking.each_rank + chunking.all_ranks, 1) + 1;
}

/* Where a chunk starts: after `each` of every rank's columns, and after one more on the first `further` ranks that have
 * one. So a chunk of a given size takes them from the ranks in turn. */
typedef struct {
  int64_t each, further;
} cut;

static int64_t columns_below(const batch *all, int ranks, int64_t each) {
  int64_t count = 0;
  for (int rank = 0; rank < ranks; rank++) count += MIN(all->starts[rank + 1] - all->starts[rank], each);
  return count;
}

static cut find_cut(const batch *all, int ranks, chunking chunking, int64_t index) {
  if (chunking.each_rank) return (cut){.each = index * chunking.each_rank};
  const int64_t before = MIN(index * chunking.all_ranks, batch_size(all));
  int64_t low = 0, high = before;
  while (low < high) {
    const int64_t middle = high - (high - low) / 2;
    if (columns_below(all, ranks, middle) <= before)
      low = middle;
    else
      high = middle - 1;
  }
  return (cut){.each = low, .further = before - columns_below(all, ranks, low)};
}

/* The cut's place among the columns of the next rank. */
static int64_t next_place(cut *cut, int64_t columns) {
  if (columns <= cut->each || cut->further == 0) return MIN(columns, cut->each);
  cut->further--;
  return cut->each + 1;
}

void runner_select_chunk(runner *runner, chunking chunking, int64_t index) {
  const comm *comm = &runner->model->context->comm;
  const batch *all = &runner->all;
  batch *chunk = &runner->chunk;
  chunk->grid = all->grid;
  if (batch_is_divisible(all)) {
    cut start = find_cut(all, comm->ranks, chunking, index), end = find_cut(all, comm->ranks, chunking, index + 1);
    for (int rank = 0; rank < comm->ranks; rank++) {
      const int64_t columns = all->starts[rank + 1] - all->starts[rank], first = next_place(&start, columns);
      chunk->starts[rank + 1] = chunk->starts[rank] + next_place(&end, columns) - first;
      if (rank == grid_rank(&all->grid, all->grid.group, 0)) runner->chunk_first = first;
    }
    chunk->domains[DOMAIN_SAMPLES] = domain_of_samples(rule_ranges(comm, OVER_ALL, chunk->starts));
    chunk->domains[DOMAIN_EDGES] = (domain){0};
  } else {
    memcpy(chunk->domains, all->domains, sizeof all->domains);
    memcpy(chunk->starts, all->starts, (size_t)(comm->ranks + 1) * sizeof(int64_t));
  }
  for (int i = 0; i < stream_count(runner->model); i++)
    chunk->streams[i] = all->streams[i].context ? runner_chunk_of(runner, all->streams[i], i) : all->streams[i];
}

shale_status runner_supply_chunk(runner *runner, pool *pool) {
  const int64_t first = batch_own_samples(&runner->all).first + runner->chunk_first;
  const int64_t count = batch_own_samples(&runner->chunk).count;
  keyed *wanted = pool_reserve(pool, count, sizeof *wanted);
  if (!wanted) return SHALE_ERROR_MEMORY;
  for (int64_t j = 0; j < count; j++) wanted[j] = (keyed){.key = first + j, .index = j};

  for (int i = 0; i < stream_count(runner->model); i++) {
    matrix *stream = &runner->chunk.streams[i];
    if (!stream_is_supplied(runner, i)) continue;
    *stream = matrix_with_memory(pool, *stream);
    TRY(pool->status);
    TRY(runner->supply->fill(runner->supply, stream_in_supply(runner->model, i), wanted, count,
                             block_by_sample(&runner->all.grid, stream, count)));
  }
  return SHALE_OK;
}

matrix runner_chunk_of(const runner *runner, matrix aligned, int stream) {
  if (!batch_is_divisible(&runner->all)) return aligned;
  const comm *comm = &aligned.context->comm;
  const int64_t each = aligned.grid ? box_cells(grid_own_box(aligned.grid)) : 1;
  rule columns = runner->chunk.domains[DOMAIN_SAMPLES].given;
  if (aligned.grid)
    columns = rule_of_cells(aligned.grid, &columns, runner->cell_starts + (int64_t)stream * (comm->ranks + 1));

  const int64_t count = rule_count(&columns, comm->rank);
  aligned.layout = (distribution){.rows = rule_whole(matrix_rows(&aligned)), .columns = columns};
  aligned.local = block_columns(aligned.local, count > 0 ? runner->chunk_first * each : 0, count);
  return aligned;
}
