/* Reads edges from a table, an array, a Matrix Market file or ROC's .lux file. Each rank reads an even share. */
#include "io/graph_file.h"

#include <inttypes.h>

/* A .lux file has u32 nodes, u64 edges, a u64 end of each target's edges, then the u32 sources. */
enum { LUX_HEADER = 12, PIECE = 4096 };

static shale_status open_lux(pool *pool, edge_file *file) {
  TRY(input_open(pool, file->name, &file->lux));
  unsigned char header[LUX_HEADER];
  TRY(input_read(file->lux, 0, header, LUX_HEADER));
  uint64_t edges = little_endian(header + 4, 8);
  file->nodes = (int64_t)little_endian(header, 4);
  int64_t room = (file->lux->size - LUX_HEADER - 8 * file->nodes) / 4;
  if (room < 0 || edges > (uint64_t)room)
    return REFUSE("%s: the header claims %" PRId64 " nodes and %" PRIu64 " edges, more than its %" PRId64 " bytes hold",
                  file->name, file->nodes, edges, file->lux->size);
  file->edges = (int64_t)edges;
  return SHALE_OK;
}

shale_status edge_file_open(pool *pool, shale_context *context, const char *path, const source_options *text,
                            edge_file *file) {
  *file = (edge_file){path, .nodes = -1};
  const char *suffix = strrchr(path, '.');
  if (suffix && strcmp(suffix, ".lux") == 0) return comm_agree(&context->comm, open_lux(pool, file));
  TRY(source_open(pool, context, path, text, &file->source));
  const source *s = file->source;
  if (s->table && s->input->size == 0)
    return REFUSE("%s: the file is empty; expected edges, or a comment line for a graph with none", path);
  if (s->sparse) {
    file->edges = s->entries;
    file->nodes = s->rows;
    if (s->rows == s->columns) return SHALE_OK;
    return REFUSE("%s: the matrix is %" PRId64 " x %" PRId64 "; a graph's must be square", path, s->rows, s->columns);
  }
  /* An array of 2 x 2 is read as PyG would. */
  file->across = !s->table && s->axes == 2 && s->rows == 2;
  file->edges = file->across ? s->columns : s->rows;
  if (file->across || s->rows == 0 || (s->axes == 2 && s->columns == 2)) return SHALE_OK;
  if (s->table)
    return REFUSE("%s: an edge list has two columns, source and target, but this one has %" PRId64 "%s",
                  source_place(file->source, 0), s->columns,
                  s->columns > 2 ? "; move the others to a file of `edge_features`" : "");
  return REFUSE("%s: the shape is %s; expected edges as [2, E] or [E, 2]", path, shape_phrase(s->axes, s->shape).text);
}

static shale_status read_lux_targets(const edge_file *file, share mine, edge *edges) {
  /* Every rank checks all the ends, so that none can miss a fault in another's share. */
  uint64_t begin = 0;
  for (int64_t first = 0; first < file->nodes; first += PIECE) {
    unsigned char ends[PIECE][8];
    int64_t count = MIN(PIECE, file->nodes - first);
    TRY(input_read(file->lux, LUX_HEADER + 8 * first, ends, 8 * count));
    for (int64_t i = 0; i < count; i++) {
      uint64_t end = little_endian(ends[i], 8);
      if (end < begin || end > (uint64_t)file->edges)
        return REFUSE("%s: the edges of node %" PRId64 " end at %" PRIu64 "; expected %" PRIu64 " to %" PRId64,
                      file->name, first + i, end, begin, file->edges);
      for (int64_t e = MAX((int64_t)begin, mine.first); e < MIN((int64_t)end, mine.first + mine.count); e++)
        edges[e - mine.first].target = first + i;
      begin = end;
    }
  }
  if (begin == (uint64_t)file->edges) return SHALE_OK;
  return REFUSE("%s: the nodes have %" PRIu64 " edges, but the header says %" PRId64, file->name, begin, file->edges);
}

static shale_status read_lux(const edge_file *file, share mine, edge *edges) {
  TRY(read_lux_targets(file, mine, edges));
  for (int64_t first = 0; first < mine.count; first += PIECE) {
    unsigned char sources[PIECE][4];
    int64_t count = MIN(PIECE, mine.count - first);
    TRY(input_read(file->lux, LUX_HEADER + 8 * file->nodes + 4 * (mine.first + first), sources, 4 * count));
    for (int64_t i = 0; i < count; i++) edges[first + i].source = (int64_t)little_endian(sources[i], 4);
  }
  return SHALE_OK;
}

/* One end of all the edges, and then the other, since a compressed file is slow to go back in. */
static shale_status read_across(const edge_file *file, share mine, edge *edges) {
  for (int end = 0; end < 2; end++)
    for (int64_t first = 0; first < mine.count; first += PIECE) {
      int64_t nodes[PIECE], count = MIN(PIECE, mine.count - first);
      TRY(source_read_range(file->source, end, 1, mine.first + first, count, SHALE_I64, nodes));
      for (int64_t i = 0; i < count; i++) *(end ? &edges[first + i].target : &edges[first + i].source) = nodes[i];
    }
  return SHALE_OK;
}

/* A share of a sparse source's entries, with their mirror images, in an array of the pool. */
static shale_status read_entries(pool *pool, source *source, bool finite, source_entry **entries, int64_t *count) {
  share mine = share_of(&source->context->comm, source->entries);
  *entries = pool_reserve(pool, 2 * mine.count, sizeof **entries);
  return *entries ? source_read_entries(source, mine.first, mine.count, finite, *entries, count) : SHALE_ERROR_MEMORY;
}

/* Entry (i, j) is an edge from i to j, as in SciPy and PyG. */
static shale_status read_market(const edge_file *file, graph_draft *draft) {
  source_entry *entries = NULL;
  TRY(read_entries(draft->pool, file->source, false, &entries, &draft->edge_count));
  draft->edges = pool_reserve(draft->pool, draft->edge_count, sizeof(edge));
  if (!draft->edges) return SHALE_ERROR_MEMORY;
  for (int64_t e = 0; e < draft->edge_count; e++) draft->edges[e] = (edge){entries[e].row, entries[e].column};
  pool_drop(draft->pool, entries);
  return SHALE_OK;
}

static shale_status read_share(const edge_file *file, graph_draft *draft) {
  if (file->source && file->source->sparse) return read_market(file, draft);
  share mine = share_of(&draft->context->comm, file->edges);
  edge *edges = draft->edges = pool_reserve(draft->pool, mine.count, sizeof(edge));
  if (!edges) return SHALE_ERROR_MEMORY;
  draft->edge_count = mine.count;
  if (file->lux) draft->first_node = 0;
  TRY(file->lux      ? read_lux(file, mine, edges)
      : file->across ? read_across(file, mine, edges)
                     : source_read_local(file->source, mine.first, mine.count, NULL, SHALE_I64, edges));
  for (int64_t e = 0; e < mine.count; e++) {
    if (graph_draft_node(draft, edges[e].source, &edges[e].source) == SHALE_OK &&
        graph_draft_node(draft, edges[e].target, &edges[e].target) == SHALE_OK)
      continue;
    if (file->lux || file->across)
      return REFUSE("%s: edge %" PRId64 ": %s", file->name, mine.first + e + 1, shale_error_message());
    return source_locate(file->source, mine.first + e);
  }
  return SHALE_OK;
}

shale_status source_locate(source *source, int64_t row) {
  fault kept = {0};
  fault_keep(&kept, SHALE_ERROR_INPUT);
  return REFUSE("%s: %s", source_place(source, row), kept.message);
}

shale_status edge_file_read(const edge_file *file, graph_draft *draft) {
  if (file->nodes >= 0 && file->nodes != draft->nodes)
    return REFUSE("%s: the graph has %" PRId64 " nodes; expected %" PRId64 ", one for each row of features", file->name,
                  file->nodes, draft->nodes);
  return comm_agree(&draft->context->comm, read_share(file, draft));
}

static shale_status read_owners(graph_draft *draft, source *source) {
  const comm *comm = &draft->context->comm;
  share mine = share_of(comm, draft->nodes);
  draft->owners = POOL_NEW(draft->pool, int32_t, mine.count);
  if (!draft->owners) return SHALE_ERROR_MEMORY;
  TRY(source_read_local(source, mine.first, mine.count, NULL, SHALE_I32, draft->owners));
  for (int64_t i = 0; i < mine.count; i++)
    if (draft->owners[i] < 0 || draft->owners[i] >= comm->ranks)
      return REFUSE("%s: the owner is %d, but the ranks of this launch are 0 to %d; partition the graph for %d parts",
                    source_place(source, mine.first + i), draft->owners[i], comm->ranks - 1, comm->ranks);
  return SHALE_OK;
}

shale_status graph_read_owners(graph_draft *draft, const char *path) {
  source *source = NULL;
  TRY(source_open(draft->pool, draft->context, path, NULL, &source));
  if (source->rows != draft->nodes || (source->columns != 1 && source->rows > 0))
    return REFUSE("%s: it has %" PRId64 " rows of %" PRId64 "; expected one owner for each of the %" PRId64 " nodes",
                  path, source->rows, source->columns, draft->nodes);
  return comm_agree(&draft->context->comm, read_owners(draft, source));
}

static shale_status read_feature_share(pool *pool, source *source, feature_entry **features, int64_t *count) {
  source_entry *entries = NULL;
  TRY(read_entries(pool, source, true, &entries, count));
  *features = pool_reserve(pool, *count, sizeof **features);
  for (int64_t i = 0; *features && i < *count; i++)
    (*features)[i] = (feature_entry){entries[i].row, entries[i].column, entries[i].value};
  pool_drop(pool, entries);
  return pool->status;
}

shale_status graph_read_features(shale_graph *graph, source *source) {
  pool pool = {0};
  feature_entry *features = NULL;
  int64_t count = 0;
  shale_status status = comm_agree(&graph->context->comm, read_feature_share(&pool, source, &features, &count));
  if (status == SHALE_OK) status = graph_set_entries(graph, &pool, source->columns, features, count);
  pool_release(&pool);
  return status;
}

static shale_status read_graph(pool *pool, shale_context *context, const char *path, int64_t nodes, const char *options,
                               shale_graph **graph) {
  if (!path || nodes < 0) return REFUSE("a graph needs a path, and a count of nodes from 0 up");
  graph_draft draft;
  edge_file file;
  TRY(graph_draft_parse(&draft, pool, context, options, true));
  draft.nodes = nodes;
  TRY(edge_file_open(pool, context, path, NULL, &file));
  TRY(edge_file_read(&file, &draft));
  if (partition_is_file(draft.partition)) TRY(graph_read_owners(&draft, draft.partition));
  return graph_build(&draft, graph);
}

shale_status shale_graph_read(shale_context *context, const char *path, int64_t nodes, const char *options,
                              shale_graph **graph) {
  *graph = NULL;
  TRY(comm_check(&context->comm, "shale_graph_read(%s, %" PRId64 ", %s)", or_empty(path), nodes, or_empty(options)));
  pool pool = {0};
  shale_status status = read_graph(&pool, context, path, nodes, options, graph);
  pool_release(&pool);
  return status;
}
