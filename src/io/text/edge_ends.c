/* Finds which columns of an edge list are the source and the target. */
#include "io/text/edge_list.h"

#include <strings.h>

enum { SOURCE, TARGET, ENDS, NO_END = -1 };

/* A weak name may as well be that of a time, so it yields to a firm one. */
typedef enum { UNNAMED, WEAK, FIRM } firmness;

typedef struct {
  const char *word;
  int end;
  firmness firmness;
} end_name;

static const end_name end_names[] = {
    {"source", SOURCE, FIRM}, {"sources", SOURCE, FIRM},  {"src", SOURCE, FIRM},       {"from", SOURCE, FIRM},
    {"sender", SOURCE, FIRM}, {"senders", SOURCE, FIRM},  {"origin", SOURCE, FIRM},    {"orig", SOURCE, FIRM},
    {"start", SOURCE, WEAK},  {"target", TARGET, FIRM},   {"targets", TARGET, FIRM},   {"tgt", TARGET, FIRM},
    {"trg", TARGET, FIRM},    {"dst", TARGET, FIRM},      {"dest", TARGET, FIRM},      {"destination", TARGET, FIRM},
    {"to", TARGET, FIRM},     {"receiver", TARGET, FIRM}, {"receivers", TARGET, FIRM}, {"recipient", TARGET, FIRM},
    {"sink", TARGET, FIRM},   {"end", TARGET, WEAK}};

/* Moves past what may surround the word, as in "FromNodeId", "node_to" or ":START_ID". */
static const char *skip_padding(const char *at) {
  static const char *const padding[] = {"node", "vertex", "index", "idx", "ids", "id", "edge",
                                        "_",    " ",      "-",     ".",   ":",   "~"};
  for (const char *before = NULL; before != at;) {
    before = at;
    for (int i = 0; i < COUNT(padding) && at == before; i++)
      if (strncasecmp(at, padding[i], strlen(padding[i])) == 0) at += strlen(padding[i]);
  }
  return at;
}

static end_name read_name(const char *name) {
  name = skip_padding(name);
  for (int i = 0; i < COUNT(end_names); i++) {
    const size_t length = strlen(end_names[i].word);
    if (strncasecmp(name, end_names[i].word, length) == 0 && !*skip_padding(name + length)) return end_names[i];
  }
  return (end_name){.end = NO_END};
}

/* The columns with the firmest name for an end. */
typedef struct {
  int64_t column, count;
  firmness firmness;
} claim;

static claim find_claim(const source *list, const char *const *names, int end) {
  claim best = {0};
  for (int64_t j = 0; j < list->columns; j++) {
    const end_name found = read_name(names[j]);
    if (found.end != end || found.firmness < best.firmness) continue;
    if (found.firmness > best.firmness) best = (claim){.column = j, .firmness = found.firmness};
    best.count++;
  }
  return best;
}

/* Fields differ on which way these point. */
static bool has_doubtful_names(const char *const *names) {
  static const char *const pairs[][ENDS] = {{"head", "tail"}, {"tail", "head"}, {"v", "u"},   {"j", "i"},
                                            {"col", "row"},   {"in", "out"},    {"out", "in"}};
  for (int i = 0; i < COUNT(pairs); i++)
    if (strcasecmp(names[0], pairs[i][0]) == 0 && strcasecmp(names[1], pairs[i][1]) == 0) return true;
  return false;
}

static shale_status follow_header(const source *list, const claim claims[ENDS], int64_t ends[ENDS]) {
  const bool repeated = claims[SOURCE].count > 1 || claims[TARGET].count > 1;
  if (repeated && list->columns > ENDS)
    return REFUSE("%s: several columns are named as an edge's %s (it has %s); rename all but one", list->name,
                  claims[SOURCE].count > 1 ? "source" : "target", names_phrase(list->names, list->columns).text);
  const bool both = claims[SOURCE].count == 1 && claims[TARGET].count == 1;
  if (both) {
    ends[SOURCE] = claims[SOURCE].column;
    ends[TARGET] = claims[TARGET].column;
  } else if (!repeated && ((claims[SOURCE].count == 1 && claims[SOURCE].column == 1) ||
                           (claims[TARGET].count == 1 && claims[TARGET].column == 0))) {
    ends[SOURCE] = 1;
    ends[TARGET] = 0;
  }

  const bool firm = both && claims[SOURCE].firmness == FIRM && claims[TARGET].firmness == FIRM;
  const bool plain =
      list->columns == ENDS && !repeated && (both || ends[SOURCE] == 0) && !has_doubtful_names(list->names);
  if (!firm && !plain)
    SOURCE_WARN(list, "%s: the edges are taken to go from '%s' to '%s'; name two columns source and target to be sure",
                list->name, list->names[ends[SOURCE]], list->names[ends[TARGET]]);
  return SHALE_OK;
}

shale_status edge_list_find_ends(source *list, int64_t ends[ENDS]) {
  ends[SOURCE] = 0;
  ends[TARGET] = 1;
  const char *const *names = source_names(list);
  if (!names) return SHALE_OK;
  const claim claims[ENDS] = {find_claim(list, names, SOURCE), find_claim(list, names, TARGET)};
  if (list->names) return follow_header(list, claims, ends);
  /* A comment is a header only if it names both ends. */
  if (claims[SOURCE].count != 1 || claims[TARGET].count != 1) return SHALE_OK;
  for (int end = 0; end < ENDS; end++) ends[end] = claims[end].column;
  return SHALE_OK;
}

static bool starts_with(const char *text, const char *start) { return strncasecmp(text, start, strlen(start)) == 0; }

bool edge_list_says_undirected(const source *list) {
  const table *rows = list->state;
  for (int64_t j = 0; j < list->columns; j++)
    if (cell_is(&rows->cells[rows->lead + j], "Undirected")) return true;
  const char *comment = or_empty(rows->first_comment);
  return starts_with(comment, "% sym ") || starts_with(comment, "# Undirected graph");
}

void edge_list_doubt_numbering(const source *list, int64_t first_node) {
  const char *comment = or_empty(((const table *)list->state)->first_comment);
  if (starts_with(comment, "% bip "))
    SOURCE_WARN(list,
                "%s: the file calls its graph bipartite, but both columns are taken to number the same nodes; "
                "number one side after the other",
                list->name);
  else if ((starts_with(comment, "% sym ") || starts_with(comment, "% asym ")) && first_node != 1)
    SOURCE_WARN(list, "%s: a KONECT file counts its nodes from 1; give `first_node: 1`", list->name);
}
