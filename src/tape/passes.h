/* The stages of tape_differentiate and tape_lower. */
#ifndef TAPE_PASSES_H
#define TAPE_PASSES_H

#include "tape/operations.h"

/* Sets each node's `time`, and each value's count of `readers`. */
void tape_count_readers(tape *tape);

/* Folds each relu that only a dropout reads into that. */
void tape_fold_rectifiers(tape *tape);

/* Has the nodes after `last_forward` read copies of the values that a recomputation does not keep. */
void tape_recompute(tape *tape, const node *last_forward);

/* Gives every value its layout, with moves where a reader needs another. */
void tape_place(tape *tape);

/* The operations that write a term onto a target, which the term's own producer can often do for them. */
enum { WRITE_TARGET, WRITE_TERM };
extern const operation add_operation, store_operation;

/* Whether such a node adds; and whether it does no more than copy or add. */
bool write_adds(const node *write);
bool write_is_plain(const node *write);

/* Whether a node is relu of its only input; a join; or a gather of its first input to the edges. */
bool node_is_relu(const node *node);
bool node_is_concat(const node *node);
bool node_is_gather(const node *node);

/* Gathers another value as such a node does. */
value *tape_gather_like(tape *tape, const node *gather, value *x);

#endif
