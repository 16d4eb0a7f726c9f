/* Attention. It keeps one number for each head of each cell, from which the adjoint finds the softmax again. */
#include "tape/operations.h"

typedef struct {
  attention_work work;
  block step;
} attention_attributes;

static void lower(plan *plan, const node *node) {
  const attention_attributes *a = node->attributes;
  block in[ATTENTION_INPUTS], out[3];
  for (int i = 0; i < node->input_count; i++) in[i] = local_of(node->inputs[i]);
  for (int i = 0; i < node->output_count; i++) out[i] = node->outputs[i]->local;
  in[ATTENTION_STEP] = a->step;

  const block mixed = in[ATTENTION_MIXED];
  out[node->output_count] =
      plan_buffer(plan, mixed.dtype, attention_scratch_rows(mixed.rows / 3 / a->work.heads, mixed.dtype),
                  plan->device->host ? plan->device->threads : 0);
  plan_kernel(plan,
              (kernel){.kind = node->input_count == ATTENTION_INPUTS ? KERNEL_ATTENTION_GRADIENT : KERNEL_ATTENTION,
                       .inputs = node->input_count,
                       .outputs = node->output_count + 1,
                       .in = in,
                       .out = out,
                       .attention = a->work});
}

static const operation gradient_operation = {
    .name = "attention's gradient", .attributes_size = sizeof(attention_attributes), .lower = lower};

static void adjoint(tape *tape, const node *node) {
  value *in[ATTENTION_INPUTS] = {[ATTENTION_RESULT] = node->outputs[0],
                                 [ATTENTION_LOGARITHMS] = node->outputs[1],
                                 [ATTENTION_RESULT_GRADIENT] = node->outputs[0]->gradient};
  for (int i = 0; i < node->input_count; i++) in[i] = node->inputs[i];
  tape_add_gradient(
      tape, in[ATTENTION_MIXED],
      tape_apply(tape, &gradient_operation, in, COUNT(in), node->inputs[ATTENTION_MIXED]->form, node->attributes));
}

static const operation attention_operation = {
    .name = "attention", .attributes_size = sizeof(attention_attributes), .adjoint = adjoint, .lower = lower};

value *tape_attend(tape *tape, value *mixed, value *lengths, int64_t heads, bool causal, double probability, int call) {
  if (!tape_is_sound(tape)) return &tape->failed;
  const domain *cells = mixed->form.domain;
  const int64_t each = grid_cells(cells->grid->shape);
  const attention_attributes a = {
      .work = {.cells = each,
               .heads = heads,
               .first_sample = group_samples(cells->grid, &cells->columns, cells->grid->group).first / each,
               .causal = causal,
               .probability = probability,
               .key = tape_random_key(tape, PURPOSE_DROPOUT, call)},
      .step = tape->step};
  const form forms[] = {form_with_channels(mixed->form, mixed->form.channels / 3),
                        form_with_channels(mixed->form, heads)};
  const node *made = tape_add_node(tape, &attention_operation,
                                   VALUES([ATTENTION_MIXED] = mixed, [ATTENTION_LENGTHS] = lengths,
                                          [ATTENTION_IDS] = probability > 0 ? tape->sample_ids : NULL),
                                   forms, COUNT(forms), &a);
  return made ? made->outputs[0] : &tape->failed;
}
