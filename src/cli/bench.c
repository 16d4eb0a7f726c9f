/* shale bench: picks a case, and refuses the flags of the others. */
#include "cli/bench.h"

#include <stdio.h>
#include <string.h>

static const struct bench_case {
  const char *name, *operand;
  const char *flags; /* between spaces */
  shale_status (*run)(invocation *call);
} cases[] = {
    {"apply", "an expression", " rows cols layout dtype ", bench_apply},
    {"redistribute", NULL, " rows cols from to dtype ", bench_redistribute},
    {"transpose", NULL, " rows cols layout dtype ", bench_transpose},
    {"matmul", NULL, " rows cols inner layout dtype ", bench_matmul},
    {"train", "a job file", " set layout dtype ", bench_job},
    {"predict", "a job file", " set layout dtype ", bench_job},
};

/* Those before "warmup" belong to some cases only. */
static const flag flags[] = {
    {"rows", "M", "rows of the matrices (default: 4096)"},
    {"cols", "N", "columns of the matrices (default: 4096)"},
    {"inner", "K", "matmul: the inner extent (default: the rows)"},
    {"layout", "L", "element, column, row, block, cyclic:MBxNB, replicated or root (default: column)"},
    {"from", "L", "redistribute: the source's layout"},
    {"to", "L", "redistribute: the destination's layout"},
    {"dtype", "T", "float32 (default) or float64"},
    {"set", "KEY=VALUE", "train, predict: override a key of the job", .repeats = true},
    {"warmup", "N", "untimed calls or steps (default: 2)"},
    {"repeats", "N", "timed ones (default: 10)"},
    {"json", NULL, "print one JSON object, with the raw repeats and the set-up"},
    {0},
};

static shale_status run_case(invocation *call, const struct bench_case *c) {
  if (c->operand && call->operand_count < 2) return cli_refuse(call, "bench %s expects %s", c->name, c->operand);
  if (!c->operand && call->operand_count > 1)
    return cli_refuse(call, "unexpected argument '%s'; bench %s expects only flags", call->operands[1], c->name);
  for (const flag *f = flags; strcmp(f->name, "warmup") != 0; f++) {
    char word[16];
    (void)snprintf(word, sizeof word, " %s ", f->name);
    if (cli_flag(call, f->name) && !strstr(c->flags, word))
      return cli_refuse(call, "--%s does not apply to bench %s", f->name, c->name);
  }
  return c->run(call);
}

static shale_status run(invocation *call) {
  for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++)
    if (strcmp(call->operands[0], cases[i].name) == 0) return run_case(call, &cases[i]);
  return cli_refuse(call, "unknown case '%s'; expected apply, redistribute, transpose, matmul, train or predict",
                    call->operands[0]);
}

const command bench_command = {
    .name = "bench",
    .operands = "apply EXPR | redistribute | transpose | matmul | train JOB | predict JOB",
    .summary = "Time an operation or a job's step, and check its result",
    .details = "It reports `seconds` for a call or step: the median over the repeats of the slowest rank's time.",
    .example = "mpirun -np 2 shale bench redistribute --from element --to row --rows 4096 --cols 4096",
    .least_operands = 1,
    .most_operands = 2,
    .flags = flags,
    .run = run,
};
