/* Maps, as PNG with a palette. */
#include "job/report/report.h"

#include <math.h>
#include <string.h>
#include <zlib.h>

/* The first colour is for cells without a value, and is clear. */
enum { COLOURS = 256, STOPS = 5 };

/* From dark to light; and from blue through grey to red. */
static const uint8_t stops[2][STOPS][3] = {
    {{68, 1, 84}, {59, 82, 139}, {33, 145, 140}, {94, 201, 98}, {253, 231, 37}},
    {{33, 102, 172}, {146, 197, 222}, {247, 247, 247}, {244, 165, 130}, {178, 24, 43}}};

static void add_number(buffer *to, uint32_t number) {
  buffer_add(to, &(uint32_t){__builtin_bswap32(number)}, sizeof number);
}

static void add_chunk(buffer *png, const char *type, const void *content, int64_t bytes) {
  add_number(png, (uint32_t)bytes);
  const int64_t start = png->size;
  buffer_add(png, type, 4);
  buffer_add(png, content, bytes);
  add_number(png, (uint32_t)crc32(0, (const Bytef *)buffer_text(png) + start, (uInt)(png->size - start)));
}

static void add_palette(buffer *png, bool diverging) {
  uint8_t palette[COLOURS][3] = {{0}};
  for (int colour = 1; colour < COLOURS; colour++) {
    const double at = (double)(colour - 1) / (COLOURS - 2) * (STOPS - 1);
    const int below = MIN((int)at, STOPS - 2);
    const uint8_t *from = stops[diverging][below], *to = stops[diverging][below + 1];
    for (int i = 0; i < 3; i++) palette[colour][i] = (uint8_t)lround(from[i] + (at - below) * (to[i] - from[i]));
  }
  add_chunk(png, "PLTE", palette, sizeof palette);
  add_chunk(png, "tRNS", "", 1);
}

/* Each line starts with a 0, for no filter. */
static void add_pixels(buffer *png, const value_map *map) {
  const int64_t bytes = map->rows * (map->columns + 1);
  uLongf size = compressBound((uLong)bytes);
  Bytef *lines = POOL_NEW(png->pool, Bytef, bytes), *packed = POOL_NEW(png->pool, Bytef, (int64_t)size);
  if (!lines || !packed) return;

  for (int64_t row = 0; row < map->rows; row++)
    for (int64_t column = 0; column < map->columns; column++) {
      const double value = map->values[(map->rows - 1 - row) * map->columns + column];
      const double share = map->high > map->low ? (value - map->low) / (map->high - map->low) : 0.5;
      if (isfinite(value))
        lines[row * (map->columns + 1) + 1 + column] = (Bytef)(1 + lround(fmin(fmax(share, 0), 1) * (COLOURS - 2)));
    }
  if (compress(packed, &size, lines, (uLong)bytes) != Z_OK)
    png->pool->status = FAIL(SHALE_ERROR_MEMORY, "out of memory to compress");
  add_chunk(png, "IDAT", packed, (int64_t)size);
}

static void print_base64(buffer *page, const buffer *bytes) {
  static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  for (int64_t at = 0; at < bytes->size; at += 3) {
    uint8_t three[3] = {0};
    const int64_t count = MIN(3, bytes->size - at);
    memcpy(three, bytes->data + at, (size_t)count);
    for (int i = 0; i < 4; i++)
      buffer_add(page, i <= count ? &digits[big_endian(three, 3) >> (18 - 6 * i) & 63] : "=", 1);
  }
}

void map_print(buffer *page, const value_map *map) {
  buffer png = {page->pool}, header = {page->pool};
  add_number(&header, (uint32_t)map->columns);
  add_number(&header, (uint32_t)map->rows);
  buffer_add(&header, (uint8_t[]){8, 3, 0, 0, 0}, 5); /* a byte for each pixel, from a palette */
  buffer_print(&png, "\x89PNG\r\n\x1a\n");
  add_chunk(&png, "IHDR", buffer_text(&header), header.size);
  add_palette(&png, map->diverging);
  add_pixels(&png, map);
  add_chunk(&png, "IEND", "", 0);

  buffer_print(page, "<figure><small>%s</small><img alt='%s' src='data:image/png;base64,", map->title, map->title);
  print_base64(page, &png);
  buffer_print(page, "'><div class='scale' style='background:linear-gradient(90deg");
  for (const uint8_t(*stop)[3] = stops[map->diverging]; stop < stops[map->diverging] + STOPS; stop++)
    buffer_print(page, ",#%02x%02x%02x", (*stop)[0], (*stop)[1], (*stop)[2]);
  buffer_print(page, ")'></div><small class='ends'><span>%s</span><span>%s</span></small></figure>\n",
               text_from_rounded(map->low, 4).text, text_from_rounded(map->high, 4).text);
}
