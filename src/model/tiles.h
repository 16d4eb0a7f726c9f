/* Prediction on a large grid, tile by tile. One halo exchange brings a rank all the inputs that its outputs depend on.
 * It then runs the model alone, on one small grid after another, and keeps what their margins have not spoilt. The bits
 * are those of the whole grid. */
#ifndef MODEL_TILES_H
#define MODEL_TILES_H

#include "model/runner.h"

/* Records the prediction that way, and sets recording->tiles, if the layers allow it and the grid is large enough. All
 * ranks decide alike. */
void tiles_record(const runner *runner, recording *recording, tape *tape, value **streams);

/* Takes the place of running its plan, on the runner's present chunk. Collective. */
void tiles_run(const runner *runner, recording *recording);

#endif
