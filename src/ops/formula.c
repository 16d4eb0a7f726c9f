/* Reads the C text of an operator's gradient as a tree of built-in operators, which can be differentiated in its turn.
 *
 *   choice  = level ["?" choice ":" choice]
 *   level   = signed {infix signed}, with C's precedence
 *   signed  = ("-" | "+" | "!" | "(" type ")") signed | number | operand | function "(" choice {"," choice} ")" | "("
 * choice ")"
 *
 * Whatever else C has is not read, and neither is anything that C would take in integers, but for truth values. */
#include <stdlib.h>

#include "base/text.h"
#include "ops/tree.h"

typedef enum { TERM_REAL, TERM_INTEGER, TERM_TRUTH } term_type;

typedef struct {
  int node;
  term_type type;
} term;

typedef struct {
  const char *at; /* NULL after a failure */
  formula_tree *tree;
  const int *operands;
  int depth;
} reader;

/* A symbol comes before any that it starts with. */
static const struct infix {
  const char *symbol;
  int level, builtin;
} infixes[] = {{"||", 0, OPERATOR_logical_or}, {"&&", 1, OPERATOR_logical_and}, {"|", 2, OPERATOR_logical_or},
               {"&", 3, OPERATOR_logical_and}, {"==", 4, OPERATOR_eq},          {"!=", 4, OPERATOR_ne},
               {"<=", 5, OPERATOR_le},         {">=", 5, OPERATOR_ge},          {"<", 5, OPERATOR_lt},
               {">", 5, OPERATOR_gt},          {"+", 6, OPERATOR_add},          {"-", 6, OPERATOR_sub},
               {"*", 7, OPERATOR_mul},         {"/", 7, OPERATOR_div}};
enum { LEVEL_BITS = 2, LEVEL_EQUALITY = 4, LEVEL_SUM = 6, LEVEL_SIGNED = 8 };

/* The functions of shale/maths.h and of the C library that are no operator of the same name. */
static const struct {
  const char *name, *formula;
} rewritten[] = {{"fabs", "shale_abs(x)"},
                 {"trunc", "x < 0 ? shale_ceil(x) : shale_floor(x)"},
                 {"erfc", "1 - shale_erf(x)"},
                 {"normal_pdf", "0.39894228040143268 * shale_exp(-0.5 * x * x)"},
                 {"normal_cdf", "0.5 + 0.5 * shale_erf(x * 0.70710678118654752)"},
                 {"logistic_cdf", "shale_sigmoid(x * (1.5957691216057307 + 0.071354816272600250 * x * x))"},
                 {"at_least", "a < b ? b : a"},
                 {"at_most", "a > b ? b : a"}};

/* Without the prefix shale_, any other name may be a function of the caller's own. */
static const char c_functions[] =
    " fabs trunc erfc sqrt floor ceil exp expm1 log log1p sin cos tan asin acos atan sinh cosh "
    "tanh asinh acosh atanh erf fmod pow atan2 ";

static term fail(reader *r) {
  r->at = NULL;
  return (term){0};
}

static bool is_next(reader *r, const char *text) {
  if (r->at) r->at += strspn(r->at, " ");
  return r->at && strncmp(r->at, text, strlen(text)) == 0;
}

static bool take(reader *r, const char *text) {
  if (!is_next(r, text)) return false;
  r->at += strlen(text);
  return true;
}

static term apply(reader *r, int builtin, term_type type, term a, term b, term c) {
  if (!r->at) return (term){0};
  return (term){.node = tree_apply(r->tree, builtin, a.node, b.node, c.node), .type = type};
}

static const term NONE = {.node = NO_NODE};

static term read_choice(reader *r);

static term read_number(reader *r) {
  char *end = NULL;
  const double value = text_to_real(r->at, &end);
  const bool whole = r->at + strspn(r->at, "0123456789") == end;
  if (end == r->at || (whole && *r->at == '0' && value != 0)) return fail(r);
  r->at = end + (!whole && strspn(end, "fFlL") == 1);
  return (term){.node = tree_constant(r->tree, (program_constant){.scalar = -1, .value = value}),
                .type = whole ? TERM_INTEGER : TERM_REAL};
}

static bool is_c_function(const char *name) {
  for (const char *at = strstr(c_functions, name); at && *name; at = strstr(at + 1, name))
    if (at[-1] == ' ' && at[strlen(name)] == ' ') return true;
  return false;
}

static term read_call(reader *r, char *name) {
  term given[] = {read_choice(r), NONE};
  if (take(r, ",")) given[1] = read_choice(r);
  if (!take(r, ")")) return fail(r);

  const size_t length = strlen(name);
  if (strncmp(name, "shale_", strlen("shale_")) == 0) {
    name += strlen("shale_");
  } else if (!is_c_function(name)) {
    if (name[length - 1] == 'f') name[length - 1] = 0;
    if (!is_c_function(name)) return fail(r);
  }
  for (int i = 0; i < COUNT(rewritten); i++) {
    if (strcmp(name, rewritten[i].name) != 0) continue;
    const int node =
        tree_read_formula(r->tree, rewritten[i].formula, (int[]){given[0].node, given[1].node, NO_NODE, NO_NODE});
    return node == NO_NODE ? fail(r) : (term){.node = node};
  }
  const int number = registry_find(NULL, name);
  if (number < 0 || builtin_operators[number]->arity != 1 + (given[1].node != NO_NODE)) return fail(r);
  return apply(r, number, TERM_REAL, given[0], given[1], NONE);
}

static term read_name(reader *r) {
  static const char letters[] = "abyg";
  char name[OPERATOR_NAME_LIMIT + 1];
  const size_t length = strspn(r->at, NAME_CHARACTERS);
  if (length == 0 || length >= sizeof name) return fail(r);
  *(char *)mempcpy(name, r->at, length) = 0;
  r->at += length;
  if (take(r, "(")) return read_call(r, name);

  const char *letter = length == 1 ? strchr(letters, *name == 'x' ? 'a' : *name) : NULL;
  return letter && r->operands[letter - letters] != NO_NODE ? (term){.node = r->operands[letter - letters]} : fail(r);
}

static term read_level(reader *r, int level);

static term read_signed(reader *r) {
  if (take(r, "(real)") || take(r, "(double)")) return (term){.node = read_level(r, LEVEL_SIGNED).node};
  if (take(r, "+")) return read_level(r, LEVEL_SIGNED);
  if (take(r, "!")) return apply(r, OPERATOR_logical_not, TERM_TRUTH, read_level(r, LEVEL_SIGNED), NONE, NONE);
  if (take(r, "-")) {
    const term x = read_level(r, LEVEL_SIGNED);
    return apply(r, OPERATOR_neg, x.type == TERM_REAL ? TERM_REAL : TERM_INTEGER, x, NONE, NONE);
  }
  if (take(r, "(")) {
    const term x = read_choice(r);
    return take(r, ")") ? x : fail(r);
  }
  if (!r->at) return fail(r);
  return strspn(r->at, ".0123456789") > 0 ? read_number(r) : read_name(r);
}

static const struct infix *next_infix(reader *r) {
  for (int i = 0; i < COUNT(infixes); i++)
    if (is_next(r, infixes[i].symbol)) return &infixes[i];
  return NULL;
}

static term read_level(reader *r, int level) {
  if (level == LEVEL_SIGNED) {
    const term x = r->depth++ < PROGRAM_DEPTH_LIMIT ? read_signed(r) : fail(r);
    r->depth--;
    return x;
  }

  term x = read_level(r, level + 1);
  for (const struct infix *infix = next_infix(r); infix && infix->level == level; infix = next_infix(r)) {
    take(r, infix->symbol);
    const term y = read_level(r, level + 1);
    const bool whole = x.type != TERM_REAL && y.type != TERM_REAL,
               truths = x.type == TERM_TRUTH && y.type == TERM_TRUTH;
    if ((whole && infix->builtin == OPERATOR_div) || (level >= LEVEL_BITS && level < LEVEL_EQUALITY && !truths))
      return fail(r);
    x = apply(r, infix->builtin, level < LEVEL_SUM ? TERM_TRUTH : whole ? TERM_INTEGER : TERM_REAL, x, y, NONE);
  }
  return x;
}

static term read_choice(reader *r) {
  const term condition = read_level(r, 0);
  if (!take(r, "?")) return condition;
  const term first = read_choice(r), second = take(r, ":") ? read_choice(r) : fail(r);
  const bool whole = first.type != TERM_REAL && second.type != TERM_REAL;
  return apply(r, OPERATOR_where, whole ? TERM_INTEGER : TERM_REAL, condition, first, second);
}

int tree_read_formula(formula_tree *tree, const char *text, const int operands[SHALE_OPERANDS]) {
  reader r = {.at = text, .tree = tree, .operands = operands};
  const term result = read_choice(&r);
  return is_next(&r, "") && !*r.at ? result.node : NO_NODE;
}
