/* Reads edges from a table, an array, a Matrix Market file or ROC's .lux file. Each rank reads an even share. */
#include "io/graph_file.h"

#include "io/text/edge_list.h"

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

/* Whether the first rows are whole numbers, and whether their first column counts up by one. */
typedef struct {
  bool whole, counts_up;
} first_rows;

static first_rows survey_first_rows(source *list) {
  enum { ROWS = 64, COLUMNS = 3 };
  int64_t values[ROWS][COLUMNS];
  const int64_t rows = MIN(list->rows, ROWS);
  first_rows found = {.whole = source_read_range(list, 0, rows, 0, COLUMNS, SHALE_I64, values) == SHALE_OK};
  found.counts_up = found.whole && rows > COLUMNS && (values[0][0] == 0 || values[0][0] == 1);
  for (int64_t i = 1; i < rows && found.counts_up; i++) found.counts_up = values[i][0] == values[0][0] + i;
  return found;
}

/* Without names, more than two columns may be some other way to write a graph. */
static shale_status check_wide_list(source *list) {
  const first_rows top = survey_first_rows(list);
  if (top.whole && list->columns > 3 && (list->rows == 2 || list->rows == list->columns))
    return REFUSE("%s: with %" PRId64 " rows of %" PRId64
                  " this looks like %s; expected a row for each edge, or else a "
                  "header that names source and target",
                  list->name, list->rows, list->columns,
                  list->rows == 2 ? "a row of sources over a row of targets" : "an adjacency matrix");
  if (top.counts_up || (top.whole && (list->rows == 2 || list->rows == 3)))
    SOURCE_WARN(list,
                "%s: each row is taken for a source, a target and their values, though %s; add a header that "
                "names source and target to be sure",
                list->name, top.counts_up ? "the first column counts the rows" : "the table may be a matrix");
  return SHALE_OK;
}

static shale_status open_list(edge_file *file) {
  source *list = file->source;
  comm *comm = &list->context->comm;
  if (list->columns < 2)
    return REFUSE("%s: an edge list has two columns, source and target, but this one has %" PRId64,
                  source_place(list, 0), list->columns);
  TRY(edge_list_find_ends(list, file->ends));
  if (list->columns > 2 && !source_names(list)) TRY(check_wide_list(list));
  TRY(comm_agree(comm, table_go_to(list->state, 0)));
  file->said_undirected = edge_list_says_undirected(list);
  return edge_list_open_values(list, file->ends, &file->values);
}

static shale_status open_market(edge_file *file) {
  source *s = file->source;
  file->edges = s->entries;
  file->nodes = s->rows;
  if (s->rows != s->columns)
    return REFUSE("%s: the matrix is %" PRId64 " x %" PRId64 "; a graph's must be square", s->name, s->rows,
                  s->columns);
  if (s->pattern) return SHALE_OK;
  file->values = source_of_entry_values(s);
  return comm_agree(&s->context->comm, file->values ? SHALE_OK : SHALE_ERROR_MEMORY);
}

shale_status edge_file_open(pool *pool, shale_context *context, const char *path, const source_options *text,
                            edge_file *file) {
  *file = (edge_file){.name = path, .nodes = -1, .ends = {0, 1}};
  const char *suffix = strrchr(path, '.');
  if (suffix && strcmp(suffix, ".lux") == 0) {
    if (text) source_warn_of_options(&context->comm, path, "ROC's .lux", text);
    return comm_agree(&context->comm, open_lux(pool, file));
  }
  TRY(source_open(pool, context, path, text, &file->source));
  const source *s = file->source;
  if (s->table && s->input->size == 0)
    return REFUSE("%s: the file is empty; expected edges, or a comment line for a graph with none", path);
  if (s->sparse) return open_market(file);
  /* An array of 2 x 2 is read as PyG would. */
  file->across = !s->table && s->axes == 2 && s->rows == 2;
  file->edges = file->across ? s->columns : s->rows;
  if (s->table && s->rows > 0) return open_list(file);
  if (file->across || s->rows == 0 || (s->axes == 2 && s->columns == 2)) return SHALE_OK;
  return REFUSE("%s: the shape is %s; expected edges as [2, E] or [E, 2]", path, shape_phrase(s->axes, s->shape).text);
}

/* A matrix's values are often all 1, which only reading them shows; so their warning waits for that. */
void edge_file_pass_over_values(edge_file *file, const char *reason) {
  if (!file->values) return;
  file->unused = reason;
  if (file->source->table)
    SOURCE_WARN(file->source, "%s: the values beside each edge's source and target are passed over, since %s",
                file->name, reason);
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
static shale_status read_market(const edge_file *file, graph_draft *draft, int32_t *weighted) {
  source_entry *entries = NULL;
  TRY(read_entries(draft->pool, file->source, false, &entries, &draft->edge_count));
  draft->edges = pool_reserve(draft->pool, draft->edge_count, sizeof(edge));
  if (!draft->edges) return SHALE_ERROR_MEMORY;
  for (int64_t e = 0; e < draft->edge_count; e++) {
    draft->edges[e] = (edge){entries[e].row, entries[e].column};
    if (entries[e].value != 1) *weighted = 1;
  }
  pool_drop(draft->pool, entries);
  return SHALE_OK;
}

static shale_status read_share(const edge_file *file, graph_draft *draft) {
  share mine = share_of(&draft->context->comm, file->edges);
  edge *edges = draft->edges = pool_reserve(draft->pool, mine.count, sizeof(edge));
  if (!edges) return SHALE_ERROR_MEMORY;
  draft->edge_count = mine.count;
  if (file->lux) draft->first_node = 0;
  const selection ends = {.columns = file->ends, .count = 2};
  TRY(file->lux      ? read_lux(file, mine, edges)
      : file->across ? read_across(file, mine, edges)
                     : source_read_local(file->source, mine.first, mine.count, file->source->table ? &ends : NULL,
                                         SHALE_I64, edges));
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
  comm *comm = &draft->context->comm;
  if (file->said_undirected && !draft->undirected)
    WARN(comm,
         "%s: the file calls its graph undirected, but each edge is taken one way; unless it lists both, give "
         "`undirected: true`",
         file->name);
  if (file->source && file->source->table) edge_list_doubt_numbering(file->source, draft->first_node);
  if (!file->source || !file->source->sparse) return comm_agree(comm, read_share(file, draft));

  int32_t weighted = 0;
  TRY(comm_agree(comm, read_market(file, draft, &weighted)));
  comm_allreduce(comm, OVER_ALL, &weighted, 1, SHALE_I32, REDUCE_MAX);
  if (weighted && file->unused)
    WARN(comm, "%s: each entry is an edge, and its value is passed over, since %s", file->name, file->unused);
  return SHALE_OK;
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
  TRY(source_open(draft->pool, draft->context, path, &(source_options){.expected_rows = draft->nodes}, &source));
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
  edge_file_pass_over_values(&file, "a graph holds only edges");
  TRY(edge_file_read(&file, &draft));
  if (partition_is_file(draft.partition)) TRY(graph_read_owners(&draft, draft.partition));
  return graph_build(&draft, graph);
}

shale_status shale_graph_read(shale_context *context, const char *path, int64_t nodes, const char *options,
                              shale_graph **graph) {
  ENTER_MAKING(graph, context, context);
  TRY(comm_check(&context->comm, "shale_graph_read(%s, %" PRId64 ", %s)", or_empty(path), nodes, or_empty(options)));
  pool pool = {0};
  shale_status status = read_graph(&pool, context, path, nodes, options, graph);
  pool_release(&pool);
  return status;
}
