/* Checkpoints: a model file with the optimizer's state and the trainer's progress, and a checksum. */
#ifndef TRAIN_CHECKPOINT_H
#define TRAIN_CHECKPOINT_H

#include "model/store.h"
#include "train/trainer.h"

/* Starts a file with all that a trainer needs, to which the caller may add. Weights that are not finite are refused, so
 * that they never take a good checkpoint's place. Collective. */
shale_status checkpoint_begin(pool *pool, shale_trainer *trainer, store *file);

/* Refuses the checkpoint of another model or optimizer, naming the difference. Collective. */
shale_status checkpoint_check(pool *pool, const shale_trainer *trainer, const archive *file, const json_t *record);

/* Gives the trainer the state in a checked file, by way of an empty list. Collective. */
shale_status checkpoint_restore(store *list, shale_trainer *trainer, const archive *file, json_t *record);

/* Refuses a file whose description of `subject`, such as "data", is not the present one. Local. */
shale_status checkpoint_compare(pool *pool, const archive *file, const char *subject, json_t *stored, json_t *present);

#endif
