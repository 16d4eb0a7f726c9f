/* The one halo exchange, which serves any stencil. An adjoint takes a halo of the gradient in its turn, so no partial
 * sum ever crosses ranks. */
#include <string.h>

#include "tape/operations.h"

typedef struct {
  const box *wanted;
  bool wraps[GRID_AXES];
} halo_attributes;

static void lower(plan *plan, const node *node) {
  const halo_attributes *halo = node->attributes;
  const value *x = node->inputs[0], *result = node->outputs[0];
  const domain *cells = x->form.domain;
  holding *wanted = plan_own_boxes(plan, cells->grid, cells->samples);
  for (int part = 0; wanted && part < cells->grid->parts; part++) wanted[part].box = halo->wanted[part];

  const move_side from = {.holdings = plan_own_boxes(plan, cells->grid, cells->samples),
                          .array = array_of_cells(x->local, cells->box)};
  const move_side to = {.holdings = wanted, .array = array_of_cells(result->local, result->form.domain->box)};
  plan_move_cells(plan, cells->grid, x->form.channels, from, to, halo->wraps);
}

static const operation halo_operation = {.name = "halo", .attributes_size = sizeof(halo_attributes), .lower = lower};

value *tape_halo(tape *tape, value *x, const box *wanted, const bool wraps[GRID_AXES]) {
  if (!wanted || !tape_is_sound(tape)) return &tape->failed;
  const grid *g = x->form.domain->grid;
  bool needed = false;
  for (int part = 0; part < g->parts; part++) needed |= !box_contains(grid_box(g, part), wanted[part]);
  if (!needed) return x;

  const domain *haloed = domain_of_box(&tape->plan->pool, x->form.domain, wanted[g->part]);
  if (!haloed) return &tape->failed;
  halo_attributes halo = {.wanted = wanted};
  memcpy(halo.wraps, wraps, sizeof halo.wraps);
  form result = form_on(tape, haloed, x->form.channels);
  result.dtype = x->form.dtype;
  return tape_stop_gradient(tape_apply(tape, &halo_operation, &x, 1, result, &halo));
}
