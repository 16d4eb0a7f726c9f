/* Lets buffers that never live at once share memory.
 *
 * Fitting a buffer into the gaps between the others wastes least, but takes time in proportion to their number. So in a
 * very deep model only the largest are fitted, and the rest take turns in slots of about their size. */
#include "plan/place.h"

enum { FITTED_LIMIT = 2048, SIZE_CLASSES = 64 };

static bool needs_place(const buffer_record *b) { return b->maker && !b->alias; }

/* The number of bits in its size. */
static int class_of(const buffer_record *b) { return b->bytes ? SIZE_CLASSES - __builtin_clzll(b->bytes) : 0; }

/* Puts a buffer in the lowest gap among those already placed that it lives beside. */
static void fit(plan *plan, int number) {
  buffer_record *buffers = plan->buffers, *b = &buffers[number];
  for (int at = buffers[0].next; at && buffers[at].offset < b->offset + b->bytes; at = buffers[at].next)
    if (buffers[at].first <= b->last && b->first <= buffers[at].last)
      b->offset = MAX(b->offset, buffers[at].offset + buffers[at].bytes);
  int below = 0;
  while (buffers[below].next && buffers[buffers[below].next].offset <= b->offset) below = buffers[below].next;
  b->next = buffers[below].next;
  buffers[below].next = number;
  b->maker = NULL;
  plan->bytes = MAX(plan->bytes, b->offset + b->bytes);
}

/* The largest go first, which leaves the fewest holes. */
static void fit_largest(plan *plan) {
  buffer_record *buffers = plan->buffers;
  int counts[SIZE_CLASSES] = {0}, least_class = SIZE_CLASSES, waiting[FITTED_LIMIT], count = 0;
  for (int i = 1; i <= plan->buffer_count; i++) counts[class_of(&buffers[i])] += needs_place(&buffers[i]);
  for (int room = FITTED_LIMIT; least_class > 0 && counts[least_class - 1] <= room;) room -= counts[--least_class];
  for (int i = 1; i <= plan->buffer_count; i++) {
    if (!needs_place(&buffers[i]) || class_of(&buffers[i]) < least_class) continue;
    int at = count++;
    for (; at > 0 && buffers[waiting[at - 1]].bytes < buffers[i].bytes; at--) waiting[at] = waiting[at - 1];
    waiting[at] = i;
  }
  for (int i = 0; i < count; i++) fit(plan, waiting[i]);
}

/* A slot is known by its first buffer, which grows to hold the later ones. `vacant` starts a list for each class. */
static void take_slot(plan *plan, int number, int *vacant) {
  buffer_record *b = &plan->buffers[number];
  int *first = &vacant[class_of(b)];
  b->slot = *first ? *first : number;
  buffer_record *slot = &plan->buffers[b->slot];
  *first = slot->next;
  slot->bytes = MAX(slot->bytes, b->bytes);
}

static void leave_slot(plan *plan, int number, int *vacant) {
  buffer_record *b = &plan->buffers[number];
  plan->buffers[b->slot].next = vacant[class_of(b)];
  vacant[class_of(b)] = b->slot;
  b->maker = NULL;
}

static void share_slots(plan *plan) {
  int vacant[SIZE_CLASSES] = {0}, time = 0;
  for (const step *s = plan->first; s; s = s->next, time++)
    for (int leaving = 0; leaving < 2; leaving++)
      for (const kernel *k = &s->kernel; k; k = k->epilogue)
        for (int i = 0; i < operand_count(k); i++) {
          if (operand(k, i)->buffer == 0) continue;
          const int number = root_of(plan, operand(k, i)->buffer);
          const buffer_record *b = &plan->buffers[number];
          if (needs_place(b) && !b->slot) take_slot(plan, number, vacant);
          if (needs_place(b) && leaving && b->last == time) leave_slot(plan, number, vacant);
        }
  for (int i = 1; i <= plan->buffer_count; i++) {
    if (plan->buffers[i].slot != i) continue;
    plan->buffers[i].offset = plan->bytes;
    plan->bytes += plan->buffers[i].bytes;
  }
}

void place_buffers(plan *plan) {
  buffer_record *buffers = plan->buffers;
  for (int i = 1; i <= plan->buffer_count; i++)
    buffers[i].bytes = (buffers[i].bytes + MEMORY_ALIGNMENT - 1) / MEMORY_ALIGNMENT * MEMORY_ALIGNMENT;
  fit_largest(plan);
  share_slots(plan);
  for (int i = 1; i <= plan->buffer_count; i++) {
    const buffer_record *root = &buffers[root_of(plan, i)];
    buffers[i].offset = root->slot ? buffers[root->slot].offset : root->offset;
  }
}
