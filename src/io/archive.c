/* safetensors files of many tensors, which all ranks read, write and checksum together. */
#include "io/file.h"
#include "io/safetensors.h"

#include <stdio.h>
#include <string.h>
#include <zlib.h>

/* CRC-32 is linear: that of a file is the exclusive or of its pieces', each carried past the bytes that follow it. So
 * ranks may take the pieces in any order. */
typedef struct {
  int64_t file_size;
  uint32_t sum;
} checksum;

static void checksum_add(checksum *c, int64_t offset, const void *data, int64_t bytes) {
  c->sum ^= (uint32_t)crc32_combine(crc32_z(0, data, (size_t)bytes), 0, c->file_size - offset - bytes);
}

static phrase checksum_total(const checksum *c, comm *comm) {
  int32_t ones[32];
  for (int bit = 0; bit < 32; bit++) ones[bit] = (int32_t)(c->sum >> bit & 1);
  comm_allreduce(comm, OVER_ALL, ones, 32, SHALE_I32, REDUCE_SUM);
  uint32_t total = 0;
  for (int bit = 0; bit < 32; bit++) total |= (uint32_t)(ones[bit] & 1) << bit;
  phrase digits;
  snprintf(digits.text, sizeof digits.text, "%08" PRIx32, total);
  return digits;
}

static shale_status sum_share(pool *pool, const archive *self, checksum *sum) {
  const comm *comm = &self->context->comm;
  int64_t share = sum->file_size / comm->ranks + 1, end = MIN(share * (comm->rank + 1), sum->file_size);
  char *piece = pool_reserve(pool, MIN(share, SLAB_BYTES), 1);
  if (!piece) return SHALE_ERROR_MEMORY;
  for (int64_t at = share * comm->rank; at < end; at += SLAB_BYTES) {
    int64_t bytes = MIN(SLAB_BYTES, end - at);
    TRY(input_read(self->input, at, piece, bytes));
    for (int64_t i = MAX(at, CHECKSUM_OFFSET); i < MIN(at + bytes, CHECKSUM_OFFSET + CHECKSUM_DIGITS); i++)
      piece[i - at] = '0';
    checksum_add(sum, at, piece, bytes);
  }
  pool_drop(pool, piece);
  return SHALE_OK;
}

static shale_status verify_checksum(pool *pool, const archive *self) {
  const char *stated = archive_metadata(self, "checksum");
  checksum sum = {self->input->size};
  comm *comm = &self->context->comm;
  if (!stated || strncmp(stated, "crc32:", 6) != 0)
    return comm_agree(comm, REFUSE("%s: the file has no checksum: it is damaged, or is not a checkpoint", self->name));
  TRY(comm_agree(comm, sum_share(pool, self, &sum)));
  phrase found = checksum_total(&sum, comm);
  if (strcmp(stated + 6, found.text) == 0) return SHALE_OK;
  return REFUSE("%s: the file is damaged: its checksum is crc32:%s, and should be %s", self->name, found.text, stated);
}

static shale_status open_here(pool *pool, shale_context *context, const char *path, archive **result) {
  source *file = NULL;
  TRY(source_find(pool, context, path, &file));
  if (file->format != &safetensors_format || file->member) {
    if (file->format == &npz_format && !file->member) TRY(npz_format.describe(file, &(buffer){pool}));
    return REFUSE("%s: expected a safetensors file, as safetensors.torch.save_file writes", path);
  }
  *result =
      pool_copy(pool, &(archive){.name = file->name, .context = context, .input = file->input}, 1, sizeof **result);
  archive *self = *result;
  if (!self) return SHALE_ERROR_MEMORY;
  TRY(safetensors_parse(pool, self));
  for (archive_tensor *t = self->tensors; t < self->tensors + self->tensor_count; t++)
    if (!names_add(pool, &self->tensor_names, t->name, t)) return SHALE_ERROR_MEMORY;
  return SHALE_OK;
}

shale_status archive_open(pool *pool, shale_context *context, const char *path, bool verify, archive **result) {
  TRY(comm_agree(&context->comm, open_here(pool, context, path, result)));
  return verify ? verify_checksum(pool, *result) : SHALE_OK;
}

const archive_tensor *archive_find(const archive *archive, const char *name) {
  return names_find(&archive->tensor_names, name);
}

const char *archive_metadata(const archive *archive, const char *key) {
  for (int i = 0; i < archive->note_count; i++)
    if (strcmp(archive->notes[i].key, key) == 0) return archive->notes[i].value;
  return NULL;
}

static shale_status check_count(const char *file, const char *name, int axes, const int64_t *shape, const matrix *m) {
  if (shape_count(axes, shape) == matrix_rows(m) * matrix_columns(m)) return SHALE_OK;
  return REFUSE("%s: tensor '%s' is %s; expected %" PRId64 " x %" PRId64 " values", file, name,
                shape_phrase(axes, shape).text, matrix_rows(m), matrix_columns(m));
}

shale_status archive_read(const archive *archive, const archive_tensor *tensor, const matrix *to, bool transposed) {
  TRY(check_count(archive->name, tensor->name, tensor->axes, tensor->shape, to));
  pool pool = {0};
  source values = {.name = pool_format(&pool, "%s:%s", archive->name, tensor->name),
                   .pool = &pool,
                   .context = archive->context,
                   .format = &safetensors_format,
                   .input = archive->input};
  int64_t shape[2];
  shape[transposed] = matrix_rows(to);
  shape[!transposed] = matrix_columns(to);
  shale_status status = values.name ? safetensors_open_tensor(&values, tensor, 2, shape) : SHALE_ERROR_MEMORY;
  status = comm_agree(&archive->context->comm, status);
  if (status == SHALE_OK) status = source_read(&values, 0, NULL, to, transposed);
  pool_release(&pool);
  return status;
}

typedef struct {
  output *file;
  checksum *sum;          /* or NULL */
  int64_t offset, length; /* of the present tensor, and of its lines */
} writing;

static void put(const writing *job, int64_t offset, const void *data, int64_t bytes) {
  if (job->sum) checksum_add(job->sum, offset, data, bytes);
  output_write(job->file, offset, data, bytes);
}

static shale_status put_slab(void *argument, const slab *piece) {
  const writing *job = argument;
  int64_t size = (int64_t)dtype_size(piece->values.dtype);
  put(job, job->offset + (piece->first_line * job->length + piece->first) * size, block_data(piece->values),
      block_entries(piece->values) * size);
  return fault_report(&job->file->fault);
}

static int64_t item_bytes(const archive_item *item) {
  return shape_count(item->axes, item->shape) * (int64_t)dtype_size(item->values.local.dtype);
}

static shale_status write_archive(pool *pool, comm *comm, const char *path, const archive_content *content) {
  const archive_item *items = content->items;
  checksum sum = {0};
  for (int i = 0; i < content->item_count; i++) {
    TRY(check_count(path, items[i].name, items[i].axes, items[i].shape, &items[i].values));
    sum.file_size += item_bytes(&items[i]);
  }
  buffer header = {pool};
  TRY(comm_agree(comm, comm->rank == 0 ? safetensors_header(content, &header) : SHALE_OK));
  writing job = {.sum = content->checksum ? &sum : NULL, .offset = header.size};
  comm_broadcast(comm, 0, &job.offset, sizeof job.offset);
  sum.file_size += job.offset;
  TRY(output_open(pool, comm, path, &job.file));
  if (comm->rank == 0) put(&job, 0, header.data, header.size);
  for (int i = 0; i < content->item_count; job.offset += item_bytes(&items[i++])) {
    const matrix *values = &items[i].values;
    job.length = items[i].transposed ? matrix_rows(values) : matrix_columns(values);
    TRY(slabs_drain(values,
                    &(slab_walk){items[i].transposed, values->local.dtype, .visit = put_slab, .argument = &job}));
  }
  if (content->checksum) {
    phrase digits = checksum_total(&sum, comm);
    if (comm->rank == 0) output_write(job.file, CHECKSUM_OFFSET, digits.text, CHECKSUM_DIGITS);
  }
  return output_commit(job.file, content->previous);
}

shale_status archive_write(shale_context *context, const char *path, const archive_content *content) {
  pool pool = {0};
  shale_status status = write_archive(&pool, &context->comm, path, content);
  pool_release(&pool);
  return status;
}
