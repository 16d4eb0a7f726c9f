/* One spelling for names that differ only in how Unicode composes their letters. */
#include "io/spelling.h"

#include <string.h>
#include <utf8proc.h>

/* Putting a run of accents in order takes quadratic time, so longer names stay as they are. */
enum { LONGEST_NAME = 4096 };

static bool is_settled(const char *name, letter_case letters) {
  for (const char *at = name; *at; at++)
    if ((unsigned char)*at >= 0x80 || (letters == CASE_FOLDED && *at >= 'A' && *at <= 'Z'))
      return strlen(name) > LONGEST_NAME;
  return true;
}

const char *spelling_of(buffer *scratch, const char *name, letter_case letters) {
  if (is_settled(name, letters)) return name;
  const utf8proc_uint8_t *text = (const utf8proc_uint8_t *)name;
  const utf8proc_option_t how =
      UTF8PROC_NULLTERM | UTF8PROC_STABLE | UTF8PROC_COMPOSE | (letters == CASE_FOLDED ? UTF8PROC_CASEFOLD : 0);
  const int64_t count = utf8proc_decompose(text, 0, NULL, 0, how);
  if (count < 0) return name; /* which is not UTF-8 */

  char *room = buffer_room(scratch, (count + 1) * (int64_t)sizeof(utf8proc_int32_t));
  if (!room) return NULL;
  utf8proc_decompose(text, 0, (utf8proc_int32_t *)room, count, how);
  utf8proc_reencode((utf8proc_int32_t *)room, count, how);
  return strcmp(room, name) == 0 ? name : room;
}

const char *spelling_keep(buffer *scratch, const char *name, letter_case letters) {
  const char *spelling = spelling_of(scratch, name, letters);
  return !spelling || spelling == name ? spelling : pool_format(scratch->pool, "%s", spelling);
}
