/* The LOOP kernel. A thread takes its own columns through all the turns, so it waits for no other. */
#include "device/cpu/cpu.h"

/* So many keep a turn's operands in the level 2 cache. */
enum { MOST_COLUMNS = 96 };

static void run_turn(const device *device, const kernel *loop, int64_t turn, int64_t column, int64_t columns) {
  for (int index = 0, first = 0; index < loop->loop.count; index++) {
    block operands[LOOP_OPERANDS];
    const kernel member = loop_member(loop, index, &first, turn, operands);
    for (int i = 0; i < member.inputs + member.outputs; i++) {
      const bool shared = member.kind == KERNEL_GEMM && i < member.inputs && i != 1;
      if (!shared && block_is_given(operands[i])) operands[i] = block_columns(operands[i], column, columns);
    }
    device->run((struct device *)device, &member, 0, 1);
  }
}

void cpu_loop(const device *device, const kernel *kernel, int thread, int threads) {
  const int64_t first = share_start(kernel->out[0].columns, thread, threads);
  const int64_t count = share_start(kernel->out[0].columns, thread + 1, threads) - first;
  const int batches = (int)((count + MOST_COLUMNS - 1) / MOST_COLUMNS);
  for (int batch = 0; batch < batches; batch++) {
    const int64_t start = share_start(count, batch, batches), end = share_start(count, batch + 1, batches);
    for (int64_t turn = 0; turn < kernel->loop.turns; turn++)
      run_turn(device, kernel, turn, first + start, end - start);
  }
}
