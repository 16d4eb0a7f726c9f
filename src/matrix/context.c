/* The context: a communicator's grid, its threads and devices, and the scratch plan. */
#include "matrix/context.h"

#include "base/text.h"
#include "device/cpu/cpu.h"
#include "matrix/threads.h"

#include <limits.h>
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { THREAD_LIMIT = 4096 };

typedef struct {
  int grid_rows, grid_columns, threads;
  bool column_major, tf32, grid_is_free;
  device_choice device;
  int32_t isa;
} settings;

static shale_status read_grid(const char *text, settings *s) {
  char *cross = NULL, *end = NULL;
  long rows = strtol(text, &cross, 10), columns = (*cross | 32) == 'x' ? strtol(cross + 1, &end, 10) : 0;
  if (rows < 1 || columns < 1 || rows > INT_MAX || columns > INT_MAX || *end)
    return REFUSE("grid is '%s'; expected RxC, such as 2x4", text);
  s->grid_rows = (int)rows;
  s->grid_columns = (int)columns;
  return SHALE_OK;
}

static shale_status read_isa(settings *s) {
  const char *name = getenv("SHALE_ISA");
  s->isa = (int32_t)cpu_best_isa();
  if (!name || !*name) return SHALE_OK;
  for (int32_t isa = 0; isa <= s->isa; isa++)
    if (strcmp(name, isa_name(isa)) == 0) {
      s->isa = isa;
      return SHALE_OK;
    }
  return REFUSE("SHALE_ISA is '%s'; expected baseline, avx2 or avx512, and this CPU and build go up to %s", name,
                isa_name(s->isa));
}

device_choice options_device(options *reader, const device *fallback) {
  static const char numbered[] = "cuda:";
  const char *text = options_text(reader, "device", fallback ? fallback->name : "cpu");
  if (strcasecmp(text, "cpu") == 0) return (device_choice){.gpu = false};
  if (strcasecmp(text, "cuda") == 0) return (device_choice){.gpu = true, .number = GPU_BY_RANK};
  if (strcasecmp(text, "cuda:current") == 0) return (device_choice){.gpu = true, .number = GPU_CURRENT};

  const char *digits = strncasecmp(text, numbered, strlen(numbered)) == 0 ? text + strlen(numbered) : "";
  const size_t length = strlen(digits);
  if (length >= 1 && length <= 9 && strspn(digits, "0123456789") == length)
    return (device_choice){.gpu = true, .number = (int)strtol(digits, NULL, 10)};
  fault_keep(&reader->fault, OPTION_REFUSE(option_find(reader->map, "device"),
                                           "device is '%s'; expected cpu|cuda|cuda:N|cuda:current", text));
  return (device_choice){.gpu = false};
}

static shale_status read_settings(pool *pool, const char *text, settings *s) {
  options reader;
  TRY(options_open_text(&reader, pool, text));
  const char *grid = options_text(&reader, "grid", NULL);
  s->column_major = options_choice(&reader, "grid_order", 0, "row|column");
  s->threads = (int)options_integer(&reader, "threads", 0, 1, THREAD_LIMIT);
  s->device = options_device(&reader, NULL);
  s->tf32 = options_flag(&reader, "tf32", false);
  TRY(options_close(&reader));
  s->grid_is_free = grid && strcasecmp(grid, "auto") == 0;
  if (grid && !s->grid_is_free) TRY(read_grid(grid, s));
  return read_isa(s);
}

static shale_status configure(shale_context *context, const char *options) {
  comm *comm = &context->comm;
  settings s = {0};
  TRY(comm_agree(comm, read_settings(&context->pool, options, &s)));
  TRY(comm_check(comm, "shale_context_create(grid %dx%d, order %d, gpu %d)", s.grid_rows, s.grid_columns,
                 s.column_major, s.device.gpu));
  TRY(comm_set_grid(comm, s.grid_rows, s.grid_columns, s.column_major));
  comm_allreduce(comm, OVER_ALL, &s.isa, 1, SHALE_I32, REDUCE_MIN);

  int threads = threads_fair_share(context);
  const char *from_user = getenv("OMP_NUM_THREADS");
  if (s.threads == 0 && from_user && *from_user) s.threads = omp_get_max_threads();
  if (s.threads > 0 && s.threads <= threads) context->advice[0] = '\0';
  if (s.threads > 0)
    threads = s.threads;
  else if (!comm_allows_threads())
    threads = 1;
  cpu_device_init(&context->cpu, s.isa, threads);
  context->least_threads = threads;
  comm_allreduce(comm, OVER_ALL, &context->least_threads, 1, SHALE_I32, REDUCE_MIN);
  context->tf32 = s.tf32;
  context->grid_is_free = s.grid_is_free;
  return context_device(context, s.device, &context->device);
}

shale_status shale_context_create(MPI_Comm communicator, const char *options, shale_context **context) {
  GUARD_ARITHMETIC();
  if (context) *context = NULL;
  comm comm;
  TRY(comm_open(&comm, communicator));
  shale_context *made = pool_create_owner(sizeof *made);
  shale_status status = context ? SHALE_OK : call_refuse(__func__, "context", 0);
  status = comm_agree(&comm, made ? status : SHALE_ERROR_MEMORY);
  if (!made) {
    comm_close(&comm);
    return status;
  }
  made->comm = comm;
  if (status == SHALE_OK) status = configure(made, options);
  if (status == SHALE_OK)
    *context = made;
  else
    shale_context_destroy(made);
  return status;
}

shale_status shale_context_create_fortran(MPI_Fint communicator, const char *options, shale_context **context) {
  return shale_context_create(comm_from_fortran(communicator), options, context);
}

shale_status context_change_grid(shale_context *context, int rows, int columns) {
  comm *comm = &context->comm;
  if (rows == comm->grid_rows) return SHALE_OK;
  if (context->is_imagined) {
    comm->grid_rows = rows;
    comm->grid_columns = columns;
    return SHALE_OK;
  }

  exchange_close_transport(comm); /* NCCL has groups of its own */
  TRY(comm_set_grid(comm, rows, columns, comm->column_major));
  return context->gpu ? exchange_open_transport(comm, context->gpu) : SHALE_OK;
}

static void close_gpu(shale_context *context) {
  pool_release(&context->crossing.pool);
  exchange_close_transport(&context->comm);
  if (context->gpu) context->gpu->destroy(context->gpu);
  context->gpu = NULL;
}

void shale_context_destroy(shale_context *context) {
  if (!context) return;
  plan_release(&context->scratch);
  for (int i = 0; i < COUNT(context->arenas); i++) arena_release(&context->arenas[i]);
  close_gpu(context);
  comm_close(&context->comm);
  pool_release(&context->pool);
}

static shale_status open_own_gpu(shale_context *context, int number) {
  crossing *buffers = &context->crossing;
  TRY(gpu_open(number, context->comm.node_rank, context->tf32, &context->gpu));
  buffers->pinned = gpu_allocate_pinned(context->gpu, &buffers->pool, CROSSING_BYTES);
  buffers->on_gpu = device_allocate(context->gpu, &buffers->pool, CROSSING_BYTES, 1);
  return buffers->pool.status;
}

static shale_status open_gpu(shale_context *context, int number) {
  shale_status status = comm_agree(&context->comm, open_own_gpu(context, number));
  if (status == SHALE_OK) status = exchange_open_transport(&context->comm, context->gpu);
  if (status != SHALE_OK) close_gpu(context);
  return status;
}

static shale_status require_same_gpu(device *gpu, int asked) {
  const int own = gpu->gpu->number(gpu);
  if (asked == GPU_CURRENT) asked = gpu->gpu->current_number(gpu);
  if (asked == GPU_BY_RANK || asked == own) return SHALE_OK;
  return REFUSE("device is GPU %d, but the context already uses GPU %d; a context has one GPU, so choose it there",
                asked, own);
}

shale_status context_device(shale_context *context, device_choice choice, device **device) {
  if (choice.gpu) TRY(context->gpu ? require_same_gpu(context->gpu, choice.number) : open_gpu(context, choice.number));
  *device = choice.gpu ? context->gpu : &context->cpu;
  return SHALE_OK;
}

shale_status context_check_memory(const shale_context *context, const device *device, block memory) {
  struct device *gpu = context->gpu;
  if (!gpu || block_entries(memory) == 0) return SHALE_OK;
  const int own = gpu->gpu->number(gpu), place = gpu->gpu->locate(gpu, block_data(memory));
  if (place == LIES_IN_COMMON || place == (device->host ? LIES_ON_HOST : own)) return SHALE_OK;
  if (device->host)
    return REFUSE("the data lies on GPU %d; expected host memory, or a matrix wrapped with `device: cuda`", place);
  if (place == LIES_ON_HOST)
    return REFUSE("the data lies in host memory; expected that of GPU %d, or `device: cpu`", own);
  return REFUSE(
      "the data lies on GPU %d, but the context uses GPU %d; make it with `device: cuda:%d` or `cuda:current`", place,
      own, place);
}

plan *context_plan(shale_context *context, device *device) {
  plan_begin(&context->scratch, &context->comm, device, &context->registry, &context->arenas[!device->host]);
  return &context->scratch;
}

shale_status context_run(shale_context *context, bool collective) {
  shale_status status = plan_finish(&context->scratch);
  if (collective)
    status = comm_agree(&context->comm, status);
  else if (status != SHALE_ERROR_INPUT)
    fault_keep(&context->comm.fault, status); /* the others hear of it later */
  if (status == SHALE_OK) plan_run(&context->scratch);
  return status;
}

void shale_context_set_warning_handler(shale_context *context, shale_warning_handler *handler, void *user) {
  if (!context) return;
  context->comm.warnings = (warnings){.handler = handler, .user = user};
  exchange_warn_of_fallback(&context->comm); /* a GPU may be opened before there can be a handler */
}

int shale_context_rank(const shale_context *context) { return context ? context->comm.rank : -1; }

int shale_context_ranks(const shale_context *context) { return context ? context->comm.ranks : 0; }

int shale_context_threads(const shale_context *context) { return context ? context->cpu.threads : 0; }

void shale_context_grid(const shale_context *context, int *rows, int *columns, int *row, int *column) {
  if (!context) return;
  if (rows) *rows = context->comm.grid_rows;
  if (columns) *columns = context->comm.grid_columns;
  if (row) *row = comm_part(&context->comm, OVER_ROWS);
  if (column) *column = comm_part(&context->comm, OVER_COLUMNS);
}

const char *shale_context_property(shale_context *context, const char *key) {
  GUARD_ARITHMETIC();
  if (!context || !key) return NULL;
  if (strcmp(key, "isa") == 0) return isa_name(context->cpu.isa);
  if (strcmp(key, "device") == 0) return context->device->name;
  if (strcmp(key, "binding") == 0) return context->binding;
  if (strcmp(key, "advice") == 0) return context->advice;
  if (strcmp(key, "transport") == 0) return exchange_transport_name(&context->comm);
  if (strcmp(key, "gpu") == 0) {
    if (!context->gpu) return "none";
    snprintf(context->gpu_number, sizeof context->gpu_number, "%d", context->gpu->gpu->number(context->gpu));
    return context->gpu_number;
  }
  static const struct {
    const char *key;
    void (*describe)(char *text, size_t capacity);
  } described[] = {{"mpi", comm_describe_library}, {"blas", cpu_blas_describe}, {"gpus", gpu_describe}};
  for (int i = 0; i < COUNT(described); i++) {
    if (strcmp(key, described[i].key) != 0) continue;
    described[i].describe(context->descriptions[i], sizeof context->descriptions[i]);
    return context->descriptions[i];
  }
  return NULL;
}

double shale_context_counter(const shale_context *context, const char *key) {
  GUARD_ARITHMETIC();
  if (!context || !key) return NAN;
  if (strcmp(key, "messages") == 0) return (double)context->comm.messages;
  if (strcmp(key, "bytes") == 0) return (double)context->comm.bytes;
  for (phase p = 0; p < PHASES; p++)
    if (strcmp(key, phase_name(p)) == 0) return context->comm.seconds[p];
  return strcmp(key, "peak_memory") == 0 ? memory_peak() : NAN;
}

shale_status shale_context_set_stream(shale_context *context, void *stream) {
  ENTER(context);
  device *gpu = NULL;
  TRY(comm_check(&context->comm, "shale_context_set_stream"));
  TRY(context_device(context, (device_choice){.gpu = true, .number = GPU_BY_RANK}, &gpu));
  gpu->gpu->set_stream(gpu, stream);
  return SHALE_OK;
}

shale_status shale_context_synchronize(shale_context *context) {
  ENTER(context);
  TRY(comm_check(&context->comm, "shale_context_synchronize"));
  return comm_agree(&context->comm, context->gpu ? device_finish(context->gpu) : SHALE_OK);
}

shale_status shale_context_agree(shale_context *context, shale_status status) {
  ENTER(context);
  TRY(comm_check(&context->comm, "shale_context_agree"));
  return comm_agree(&context->comm, status);
}
