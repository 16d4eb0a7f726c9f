/* Where two JSON values first differ, in words for a message. */
#ifndef BASE_DIFFERENCE_H
#define BASE_DIFFERENCE_H

#include "base/json.h"

/* Such as "layers.0.units is 128 there, but 64 here", in the pool; NULL if they are equal, or memory ran out. */
const char *json_difference(pool *pool, json_t *there, json_t *here);

#endif
