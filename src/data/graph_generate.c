/* Generated graphs and their data, the same at any rank count. */
#include "data/graph_data.h"

#include <math.h>

enum { STREAM_EDGES = 100, STREAM_CLASSES, STREAM_NOISE, STREAM_WAVES, WAVES = 3 };

static uint64_t key_of(uint64_t stream) { return philox_key(0, PURPOSE_GENERATE, stream); }

static double unit_of(uint32_t word) { return word / 4294967296.0; }

/* A box of points, numbered along x, then y, then z; the last layer may be incomplete. */
typedef struct {
  int64_t nodes, side;
  int count;
  int offsets[MESH_DEGREE_LIMIT / 2][MESH_DIMENSIONS]; /* to the nearest points, one of each opposite pair */
} mesh;

static mesh mesh_of(const graph_set *set) {
  mesh m = {set->draft.nodes, (int64_t)cbrt((double)set->draft.nodes)};
  while (m.side * m.side * m.side < m.nodes) m.side++;
  for (int square = 1; square <= 12; square++)
    for (int code = 63; code < 125 && 2 * m.count < set->degree; code++) {
      int x = code % 5 - 2, y = code / 5 % 5 - 2, z = code / 25 - 2;
      if (x * x + y * y + z * z == square) memcpy(m.offsets[m.count++], (int[]){x, y, z}, sizeof m.offsets[0]);
    }
  return m;
}

static void locate(const mesh *m, int64_t node, int64_t *point) {
  point[0] = node % m->side;
  point[1] = node / m->side % m->side;
  point[2] = node / m->side / m->side;
}

/* Lists the edges to this rank's share of the nodes, or their displacements, and returns how many there are. An
 * undirected mesh needs only one of each opposite pair. */
static int64_t list_mesh(const graph_set *set, edge *edges, const block *displacements) {
  const mesh m = mesh_of(set);
  share mine = share_of(&set->context->comm, m.nodes);
  int64_t count = 0, point[MESH_DIMENSIONS];
  for (int64_t target = mine.first; target < mine.first + mine.count; target++) {
    locate(&m, target, point);
    for (int k = 0; k < 2 * m.count; k += set->draft.undirected ? 2 : 1) {
      const int *offset = m.offsets[k / 2], sign = k % 2 ? 1 : -1;
      int64_t source = 0;
      bool inside = true;
      for (int axis = MESH_DIMENSIONS - 1; axis >= 0; axis--) {
        int64_t place = point[axis] + (int64_t)sign * offset[axis];
        inside = inside && place >= 0 && place < m.side;
        source = source * m.side + place;
      }
      if (!inside || source >= m.nodes) continue;
      if (edges) edges[count] = (edge){source, target};
      for (int axis = 0; displacements && axis < MESH_DIMENSIONS; axis++)
        block_set(*displacements, axis, count, sign * offset[axis]);
      count++;
    }
  }
  return count;
}

int64_t graph_generated_edges(const graph_set *set) {
  return (int64_t)((double)set->draft.nodes * set->degree / (set->draft.undirected ? 2 : 1));
}

/* Sources are uniform. Targets follow a power law, as citations do, and the hubs are scattered over the numbering. */
static void list_skewed(const graph_set *set, share mine, edge *edges) {
  const uint64_t key = key_of(STREAM_EDGES), nodes = (uint64_t)set->draft.nodes, prime = 2654435761U;
  for (uint64_t e = (uint64_t)mine.first; e < (uint64_t)(mine.first + mine.count); e++) {
    philox_bits bits = philox(key, (uint32_t)e, (uint32_t)(e >> 32), 0, 0);
    double u = unit_of(bits.word[2]);
    uint64_t popularity = (uint64_t)(u * u * sqrt(u) * (double)nodes);
    *edges++ =
        (edge){(int64_t)(((uint64_t)bits.word[1] << 32 | bits.word[0]) % nodes), (int64_t)(popularity * prime % nodes)};
  }
}

shale_status graph_generate_edges(graph_set *set) {
  graph_draft *draft = &set->draft;
  share mine = share_of(&set->context->comm, graph_generated_edges(set));
  draft->edge_count = set->generator == GENERATE_MESH ? list_mesh(set, NULL, NULL) : mine.count;
  draft->edges = pool_reserve(draft->pool, draft->edge_count, sizeof(edge));
  if (!draft->edges) return SHALE_ERROR_MEMORY;
  if (set->generator == GENERATE_MESH)
    list_mesh(set, draft->edges, NULL);
  else
    list_skewed(set, mine, draft->edges);
  return SHALE_OK;
}

void graph_generate_edge_features(const graph_set *set) { list_mesh(set, NULL, &set->edge_features.local); }

static int64_t first_given_node(const graph_set *set) {
  rule given = graph_given_columns(set->graph, false);
  return given.starts[set->context->comm.rank];
}

/* Three nodes in five are for training, and one for each other part. */
static int part_of(int64_t node) { return MAX((int)(node % 5) - 2, 0); }

int64_t graph_generated_share(int64_t nodes, part part) {
  int64_t count = 0;
  for (int64_t node = 0; node < 5; node++) count += part_of(node) == (int)part ? (nodes + 4 - node) / 5 : 0;
  return count;
}

/* A node's features are noise, raised where their number matches its class. */
void graph_generate_nodes(const graph_set *set, bool class_ids) {
  const block features = set->features.values.local, targets = set->targets.values.local;
  const uint64_t noise = key_of(STREAM_NOISE), classes = key_of(STREAM_CLASSES);
  const int64_t first = first_given_node(set), count = class_ids ? MAX(set->generation.classes, 1) : targets.rows;
  for (int64_t j = 0; j < features.columns; j++) {
    const uint64_t node = (uint64_t)(first + j);
    const int64_t class = (int64_t)(philox_draw(classes, node, 0) % (uint64_t)count);
    for (int64_t i = 0; i < features.rows; i += 4) {
      philox_bits bits = philox(noise, (uint32_t)node, (uint32_t)(node >> 32), (uint32_t)i, 0);
      for (int64_t k = i; k < MIN(i + 4, features.rows); k++)
        block_set(features, k, j, 2 * unit_of(bits.word[k - i]) - 1);
    }
    for (int64_t i = class; i < features.rows; i += count) block_set(features, i, j, block_get(features, i, j) + 1);
    for (int64_t i = 0; i < targets.rows; i++) block_set(targets, i, j, (double)(class_ids ? class : i == class));
    for (int part = 0; part < PARTS; part++) block_set(set->masks[part].local, 0, j, part == part_of(first + j));
  }
}

/* Adds a plane wave to a feature, and to the target what one step of advection and diffusion makes of it. */
static void add_wave(const graph_set *set, philox_bits bits, int64_t row, block now, block next) {
  static const double velocity[MESH_DIMENSIONS] = {0.4, 0.2, -0.3}, diffusivity = 0.1, turn = 6.283185307179586;
  const mesh m = mesh_of(set);
  double number[MESH_DIMENSIONS], shift = 0, square = 0;
  for (int axis = 0; axis < MESH_DIMENSIONS; axis++) {
    number[axis] = 2 * unit_of(bits.word[axis]) - 1;
    shift += number[axis] * velocity[axis];
    square += number[axis] * number[axis];
  }
  const double decay = exp(-diffusivity * square);
  for (int64_t j = 0, first = first_given_node(set), point[MESH_DIMENSIONS]; j < now.columns; j++) {
    locate(&m, first + j, point);
    double phase = turn * unit_of(bits.word[3]);
    for (int axis = 0; axis < MESH_DIMENSIONS; axis++) phase += number[axis] * (double)point[axis];
    block_set(now, row, j, block_get(now, row, j) + sin(phase));
    block_set(next, row, j, block_get(next, row, j) + decay * sin(phase - shift));
  }
}

void graph_generate_snapshots(const graph_set *set, part part, const node_values *features,
                              const node_values *targets) {
  for (int64_t snapshot = 0; snapshot < features->snapshots; snapshot++) {
    block now = graph_set_snapshot(set, features, snapshot).local;
    block next = graph_set_snapshot(set, targets, snapshot).local;
    memset(block_data(now), 0, (size_t)block_entries(now) * dtype_size(now.dtype));
    memset(block_data(next), 0, (size_t)block_entries(next) * dtype_size(next.dtype));
    for (int64_t row = 0; row < now.rows; row++)
      for (uint32_t wave = 0; wave < WAVES; wave++)
        add_wave(set, philox(key_of(STREAM_WAVES), part, (uint32_t)snapshot, (uint32_t)row, wave), row, now, next);
  }
}
