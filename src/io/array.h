/* What the binary formats share: an array of one type, somewhere in an input. */
#ifndef IO_ARRAY_H
#define IO_ARRAY_H

#include "io/element.h"
#include "io/format.h"

/* Makes `source` the array at `offset` of its input, which must hold all of it and, if `last`, nothing after it. */
shale_status array_open(source *source, element type, int axes, const int64_t *shape, int64_t offset, bool last);

shale_status array_read(source *source, const tile *tile);
shale_status array_read_portion(source *source, const portion *wanted);

#endif
