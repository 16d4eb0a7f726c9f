/* Writes a partition of a job's graph. */
#include "data/meshes.h"
#include "io/sink.h"
#include "job/job.h"

#ifdef SHALE_METIS
#define USUAL_METHOD "metis"
#else
#define USUAL_METHOD "balanced"
#endif

static shale_status choose_method(pool *pool, const shale_job *job, const char *text, graph_draft *draft) {
  option *map = NULL;
  TRY(options_parse(pool, text, &map));
  options reader;
  options_open(&reader, map);
  int method = options_choice(&reader, "method", -1, "balanced|metis");
  if (method >= 0)
    draft->partition = method ? "metis" : "balanced";
  else if (!option_find(job->data.node, "partition") || partition_is_file(draft->partition))
    draft->partition = USUAL_METHOD;
  return options_close(&reader);
}

static shale_status write_partition(pool *pool, shale_job *job, int parts, const char *path, const char *options) {
  shale_context *context = job->context;
  if (parts < 1 || !path) return REFUSE("a partition needs a path, and one part or more");
  TRY(job_open(job, context));
  if (!data_is_graph(&job->data))
    return REFUSE("%s: its data have no `edges`, so there is no graph to partition", job->path);
  const meshes *several = job->data.kind == &mesh_data ? job->data.state : NULL;
  graph_set *set = several ? several->sets[0] : job->data.state;
  if (!set || (several && several->set_count > 1))
    return REFUSE("%s: has several meshes, and a partition is of one", job->path);
  TRY(comm_agree(&context->comm, choose_method(pool, job, options, &set->draft)));
  sink *sink = NULL;
  TRY(sink_open(pool, context, path, &(sink_options){.dtype = SHALE_I32, .axes = 1, .shape = {set->draft.nodes}},
                &sink));
  TRY(graph_set_draft(set, pool));
  TRY(graph_partition(&set->draft, parts));
  matrix owners = matrix_describe(context, &context->cpu, SHALE_I32,
                                  (distribution){rule_whole(1), rule_even(&context->comm, OVER_ALL, set->draft.nodes)});
  owners.local = block_of(set->draft.owners, SHALE_I32, 1, owners.local.columns, 1);
  TRY(sink_append(sink, &owners, true));
  return sink_finish(sink);
}

shale_status shale_job_partition(shale_job *job, int parts, const char *path, const char *options) {
  ENTER(job);
  TRY(comm_check(&job->context->comm, "shale_job_partition(%d, %s, %s)", parts, or_empty(path), or_empty(options)));
  pool pool = {0};
  shale_status status = write_partition(&pool, job, parts, path, options);
  pool_release(&pool);
  job_close(job);
  return status;
}
