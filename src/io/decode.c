/* Inputs that are decoded from their start: gzip, a zip member's deflate, and UTF-16. */
#include "io/input.h"

#include "base/unicode.h"

#include <string.h>
#include <zlib.h>

enum { RAW_BYTES = 1 << 16, BLOCK_BYTES = 1 << 17 };

typedef struct decoder decoder;
struct decoder {
  input input, *raw;
  shale_status (*step)(decoder *); /* refills `block`, and sets `ended` with the last one */
  int64_t raw_offset, start, held; /* `block` holds `held` bytes from `start` */
  bool ended, gzip, in_member;
  const char *encoding;
  z_stream stream;
  uint32_t checksum, promised_checksum;
  unsigned char raw_block[RAW_BYTES], block[BLOCK_BYTES];
};

static shale_status damaged(const decoder *self, const char *why) {
  return REFUSE("%s: the compressed data is damaged: %s", self->input.name, why);
}

static shale_status feed(decoder *self) {
  if (self->stream.avail_in > 0) return SHALE_OK;
  int64_t got = 0;
  TRY(input_read_some(self->raw, self->raw_offset, self->raw_block, RAW_BYTES, &got));
  self->raw_offset += got;
  self->stream.next_in = self->raw_block;
  self->stream.avail_in = (uInt)got;
  return SHALE_OK;
}

/* A gzip file may be several members in a row, and may be padded with zeros. */
static shale_status inflate_some(decoder *self) {
  z_stream *stream = &self->stream;
  TRY(feed(self));
  if (!self->in_member) {
    self->ended = stream->avail_in == 0 || (self->gzip && *stream->next_in == 0);
    if (self->ended) return SHALE_OK;
    inflateReset(stream);
  }
  int code = inflate(stream, Z_NO_FLUSH);
  self->in_member = code != Z_STREAM_END;
  self->ended = !self->in_member && !self->gzip;
  if (code == Z_OK || code == Z_STREAM_END) return SHALE_OK;
  if (code == Z_MEM_ERROR) return FAIL(SHALE_ERROR_MEMORY, "%s: out of memory to decompress", self->input.name);
  if (code == Z_BUF_ERROR)
    return REFUSE("%s: the file is truncated: its compressed data stops short", self->input.name);
  return damaged(self, stream->msg ? stream->msg : "it is not deflate");
}

static shale_status step_inflate(decoder *self) {
  self->stream.next_out = self->block;
  self->stream.avail_out = BLOCK_BYTES;
  while (self->stream.avail_out > 0 && !self->ended) TRY(inflate_some(self));
  self->held = BLOCK_BYTES - self->stream.avail_out;
  if (self->gzip) return SHALE_OK;
  self->checksum = (uint32_t)crc32(self->checksum, self->block, (uInt)self->held);
  return self->ended && self->checksum != self->promised_checksum ? damaged(self, "its checksum differs") : SHALE_OK;
}

static shale_status step_utf16(decoder *self) {
  static const char replacement[] = "\xef\xbf\xbd";
  int64_t got = 0;
  TRY(input_read_some(self->raw, self->raw_offset, self->raw_block, RAW_BYTES, &got));
  if (got % 2) return REFUSE("%s: the file is truncated inside a UTF-16 character", self->input.name);
  self->ended = got < RAW_BYTES;
  /* The last unit of a block may wait for the next, in case it is half of a pair. */
  const int64_t due = self->ended ? got : got - 2;
  int64_t at = 0;
  while (at < due) {
    conversion done;
    TRY(unicode_convert(self->encoding, (char *)self->raw_block + at, got - at, (char *)self->block + self->held,
                        &done));
    at += done.read;
    self->held += done.written;
    if (at >= due) break;
    /* Half of a pair on its own spoils a name, not the file. */
    memcpy(self->block + self->held, replacement, sizeof replacement - 1);
    self->held += sizeof replacement - 1;
    at += 2;
  }
  self->raw_offset += at;
  return SHALE_OK;
}

static void restart(decoder *self) {
  self->raw_offset = self->start = self->held = 0;
  self->ended = self->in_member = false;
  self->stream.avail_in = self->checksum = 0;
}

static shale_status advance(decoder *self) {
  self->start += self->held;
  self->held = 0;
  shale_status status = self->step(self);
  int64_t reached = self->start + self->held, size = self->input.size;
  if (status == SHALE_OK && size >= 0 && (reached > size || (self->ended && reached < size)))
    status = damaged(self, "its size is not the one stated");
  if (status != SHALE_OK) restart(self);
  if (self->ended) self->input.size = reached;
  return status;
}

static shale_status read_decoded(input *base, int64_t offset, char *to, int64_t bytes, int64_t *got) {
  decoder *self = (decoder *)base;
  if (offset < self->start) restart(self);
  while (*got < bytes) {
    int64_t within = offset + *got - self->start, count = MIN(self->held - within, bytes - *got);
    if (count > 0) {
      memcpy(to + *got, self->block + within, (size_t)count);
      *got += count;
    } else if (self->ended) {
      break;
    } else {
      TRY(advance(self));
    }
  }
  /* The checksum comes after the last byte. */
  while (offset + *got == base->size && !self->ended) TRY(advance(self));
  return SHALE_OK;
}

/* The last four bytes of a gzip file are its last member's size, modulo 2^32. */
static bool gzip_vouches(input *base, int64_t size) {
  input *raw = ((decoder *)base)->raw;
  char tail[4];
  return raw->size >= 4 && size > 0 && size / DEFLATE_BEST_RATIO <= raw->size &&
         input_read(raw, raw->size - 4, tail, 4) == SHALE_OK && little_endian(tail, 4) == (uint32_t)size;
}

static decoder *decoder_create(pool *pool, input *raw, shale_status (*step)(decoder *)) {
  decoder *self = raw ? POOL_NEW(pool, decoder, 1) : NULL;
  if (!self) return NULL;
  self->input = (input){.name = raw->name, .size = -1, .decoded = true, .read = read_decoded};
  self->raw = raw;
  self->step = step;
  return self;
}

static void end_inflate(void *owner, void *stream) { inflateEnd(stream); }

static decoder *inflater_create(pool *pool, input *packed, int window_bits) {
  decoder *self = decoder_create(pool, packed, step_inflate);
  if (!self) return NULL;
  if (inflateInit2(&self->stream, window_bits) == Z_OK)
    return pool_defer(pool, end_inflate, NULL, &self->stream) ? self : NULL;
  error_set("%s: out of memory to decompress", packed->name);
  return NULL;
}

input *input_from_gzip(pool *pool, input *packed) {
  decoder *self = inflater_create(pool, packed, 16 + MAX_WBITS);
  if (!self) return NULL;
  self->gzip = true;
  self->input.vouches = gzip_vouches;
  return &self->input;
}

input *input_from_deflate(pool *pool, input *packed, int64_t size, uint32_t checksum) {
  decoder *self = inflater_create(pool, packed, -MAX_WBITS);
  if (!self) return NULL;
  self->input.size = size;
  self->promised_checksum = checksum;
  return &self->input;
}

input *input_from_utf16(pool *pool, input *encoded, bool big_endian) {
  decoder *self = decoder_create(pool, encoded, step_utf16);
  if (!self) return NULL;
  self->encoding = big_endian ? "UTF-16BE" : "UTF-16LE";
  return &self->input;
}
