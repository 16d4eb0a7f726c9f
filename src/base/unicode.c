/* Text in other encodings, as UTF-8. */
#include "base/unicode.h"

#include <errno.h>
#include <iconv.h>
#include <stdbool.h>
#include <string.h>
#include <utf8proc.h>

shale_status unicode_convert(const char *encoding, const char *from, int64_t bytes, char *to, conversion *done) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (converter == (iconv_t)-1)
    return FAIL(SHALE_ERROR_SYSTEM, "iconv cannot convert %s text: %s", encoding, strerror(errno));
  char *in = (char *)from, *out = to;
  size_t left = (size_t)bytes, room = 2 * left;
  iconv(converter, &in, &left, &out, &room);
  iconv_close(converter);
  *done = (conversion){.read = in - from, .written = out - to};
  return SHALE_OK;
}

static bool is_utf8(const char *text, int64_t bytes) {
  for (int64_t at = 0, size = 0; at < bytes; at += size) {
    utf8proc_int32_t character = 0;
    size = utf8proc_iterate((const utf8proc_uint8_t *)text + at, bytes - at, &character);
    if (size < 0) return false;
  }
  return true;
}

shale_status unicode_copy(const char *from, int64_t bytes, char *to) {
  conversion done = {.written = bytes};
  if (is_utf8(from, bytes))
    memcpy(to, from, (size_t)bytes);
  else
    TRY(unicode_convert("ISO-8859-1", from, bytes, to, &done));
  to[done.written] = '\0';
  return SHALE_OK;
}
