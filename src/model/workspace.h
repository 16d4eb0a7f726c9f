/* Inference by one thread, in tiles of samples that stay in its cache through all the layers. */
#ifndef MODEL_WORKSPACE_H
#define MODEL_WORKSPACE_H

#include "model/describe.h"

/* Whether a built model can run in a workspace. */
bool workspace_suits(const shale_model *model);

/* The samples in a tile. */
int64_t workspace_tile(const shale_workspace *workspace);

/* Predicts columns [first, end) of host blocks: one for each input, then one for each output. `threads` share each
 * kernel. The caller has set up the floating-point environment. */
shale_status workspace_run(shale_workspace *workspace, const block *blocks, int64_t first, int64_t end, int threads);

#endif
