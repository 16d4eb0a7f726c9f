/* The header of a safetensors file, for the format and for archives. All of it is local. */
#ifndef IO_SAFETENSORS_H
#define IO_SAFETENSORS_H

#include "io/archive.h"
#include "io/format.h"

/* Fills in the tensors and notes of an archive that has its input. */
shale_status safetensors_parse(pool *pool, archive *self);

/* Makes `source` a tensor's values, in a shape that has as many. */
shale_status safetensors_open_tensor(source *source, const archive_tensor *tensor, int axes, const int64_t *shape);

/* The header for items whose data follows in their order. A checksum is left as zeros. */
shale_status safetensors_header(const archive_content *content, buffer *to);

/* A checksum is the first note, so its hexadecimal digits always lie here. */
#define CHECKSUM_OPENING "{\"__metadata__\":{\"checksum\":\"crc32:"
enum { CHECKSUM_OFFSET = 8 + sizeof CHECKSUM_OPENING - 1, CHECKSUM_DIGITS = 8 };

#endif
