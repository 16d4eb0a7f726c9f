/* One spelling for names that differ only in how Unicode composes their letters. */
#ifndef IO_SPELLING_H
#define IO_SPELLING_H

#include "io/buffer.h"

typedef enum { CASE_KEPT, CASE_FOLDED } letter_case;

/* The name in NFC: itself if nothing changes, and else in `scratch` until the next use of that. NULL if memory ran out.
 */
const char *spelling_of(buffer *scratch, const char *name, letter_case letters);

/* The same, but a spelling that differs from the name is a copy in the scratch's pool. */
const char *spelling_keep(buffer *scratch, const char *name, letter_case letters);

#endif
