/* Text in other encodings, as UTF-8. */
#ifndef BASE_UNICODE_H
#define BASE_UNICODE_H

#include "base/error.h"

typedef struct {
  int64_t read, written; /* bytes */
} conversion;

/* Converts up to the first character that is cut short or is not one. `to` needs room for twice the bytes. */
shale_status unicode_convert(const char *encoding, const char *from, int64_t bytes, char *to, conversion *done);

/* Copies text as a UTF-8 string, taking it for Latin-1 if it is not UTF-8. `to` needs twice the bytes and one more. */
shale_status unicode_copy(const char *from, int64_t bytes, char *to);

#endif
