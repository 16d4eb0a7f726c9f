/* The expression parser, by recursive descent:
 *   comparison = sum [("<" | "<=" | ">" | ">=" | "==" | "!=") sum]
 *   sum        = product {("+" | "-") product}
 *   product    = signed {("*" | "/") signed}
 *   signed     = ("-" | "+") signed | number | input | name "(" comparison {"," comparison} ")" | "(" comparison ")" */
#include "base/text.h"
#include "ops/tree.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
  const char *text, *at;
  const registry *registry;
  formula_tree *tree;
  bool scalars;
  int depth;
} parser;

enum { LEVEL_COMPARISON, LEVEL_SUM, LEVEL_PRODUCT, LEVEL_SIGNED };

/* A symbol comes before any that it starts with. */
static const struct infix {
  const char *symbol;
  int level, builtin;
} infixes[] = {{"<=", LEVEL_COMPARISON, OPERATOR_le}, {">=", LEVEL_COMPARISON, OPERATOR_ge},
               {"==", LEVEL_COMPARISON, OPERATOR_eq}, {"!=", LEVEL_COMPARISON, OPERATOR_ne},
               {"<", LEVEL_COMPARISON, OPERATOR_lt},  {">", LEVEL_COMPARISON, OPERATOR_gt},
               {"+", LEVEL_SUM, OPERATOR_add},        {"-", LEVEL_SUM, OPERATOR_sub},
               {"*", LEVEL_PRODUCT, OPERATOR_mul},    {"/", LEVEL_PRODUCT, OPERATOR_div}};

/* Puts the expression, or the part of it around `at`, and the column before the present message. */
static shale_status locate(const parser *p, const char *at, shale_status status) {
  enum { REACH = 80 };
  int offset = (int)(at - p->text), length = (int)strlen(p->text);
  int start = MAX(0, offset - REACH), end = MIN(length, offset + REACH);
  return FAIL(status, "in the expression '%s%.*s%s', column %d: %s", start > 0 ? "..." : "", end - start,
              p->text + start, end < length ? "..." : "", offset + 1, shale_error_message());
}
#define REFUSE_AT(p, at, ...) (locate(p, at, REFUSE(__VA_ARGS__)), SHALE_ERROR_INPUT)

static char peek(parser *p) {
  p->at += strspn(p->at, " \t\r\n");
  return *p->at;
}

static bool accept_character(parser *p, char wanted) {
  if (peek(p) != wanted) return false;
  p->at++;
  return true;
}

static bool starts_with(const char *text, const char *start) { return strncmp(text, start, strlen(start)) == 0; }

/* What to write in place of other languages' symbols. */
static const char *hint(const parser *p) {
  if (*p->at == '^' || (*p->at == '*' && p->at > p->text && p->at[-1] == '*')) return "; a power is pow(x, y)";
  if (*p->at == '&') return "; write logical_and(x, y)";
  if (*p->at == '|') return "; write logical_or(x, y)";
  if (*p->at == '%') return "; write fmod(x, y)";
  return *p->at == '=' ? "; equality is ==" : "";
}

static shale_status refuse_token(parser *p, const char *expected) {
  if (peek(p) == '\0') return REFUSE_AT(p, p->at, "expected %s, but the expression ends", expected);
  int length = MAX(1, (int)MIN(strspn(p->at, NAME_CHARACTERS), OPERATOR_NAME_LIMIT));
  while ((p->at[length] & 0xC0) == 0x80 && length < 4) length++; /* the rest of a UTF-8 character */
  return REFUSE_AT(p, p->at, "expected %s, found '%.*s'%s", expected, length, p->at, hint(p));
}

static shale_status parse_level(parser *p, int level, int *node);

/* Digits alone are also read as an integer, since a double does not hold every int64. */
static shale_status parse_number(parser *p, int *node) {
  const char *start = p->at;
  char *end = NULL, *digits_end = NULL;
  program_constant constant = {.scalar = -1, .value = text_to_real(start, &end)};
  if (end == start) return refuse_token(p, "a number");
  if (isinf(constant.value)) return REFUSE_AT(p, start, "the number is too large for float64; infinity is inf");
  errno = 0;
  constant.integer = strtoll(start, &digits_end, 10);
  constant.whole = digits_end == end && errno == 0;
  if (!constant.whole) {
    constant.whole = fabs(constant.value) <= 0x1p53 && constant.value == floor(constant.value);
    constant.integer = constant.whole ? (int64_t)constant.value : 0;
  }
  p->at = end;
  *node = tree_constant(p->tree, constant);
  return SHALE_OK;
}

static shale_status parse_call(parser *p, const char *name, const char *start, int *node) {
  int number = registry_find(p->registry, name), count = 0;
  if (number < 0) return locate(p, start, registry_refuse(p->registry, name));
  tree_node call = {
      registry_at(p->registry, number), MIN(number, OPERATOR_REGISTERED), 0, {NO_NODE, NO_NODE, NO_NODE, NO_NODE}};
  int arity = call.descriptor->arity;
  if (!accept_character(p, '(')) return refuse_token(p, "'(' after the operator's name");
  do {
    int operand = NO_NODE;
    TRY(parse_level(p, LEVEL_COMPARISON, &operand));
    if (count < arity) call.operands[count] = operand;
    count++;
  } while (accept_character(p, ','));
  if (!accept_character(p, ')')) return refuse_token(p, "',' or ')'");
  if (count != arity) return REFUSE_AT(p, start, "'%s' takes %d operand%s, not %d", name, arity, plural(arity), count);
  *node = number == OPERATOR_identity ? call.operands[0] : tree_add(p->tree, &call);
  return SHALE_OK;
}

static shale_status refuse_input(const parser *p, const char *name, const char *start) {
  int inputs = p->tree->inputs;
  if (inputs == 0) return REFUSE_AT(p, start, "'%s' is not an input: there are none", name);
  if (inputs == 1) return REFUSE_AT(p, start, "'%s' is not an input: the only one is a", name);
  return REFUSE_AT(p, start, "'%s' is not an input: the %d inputs are a to %c", name, inputs, 'a' + inputs - 1);
}

static shale_status parse_name(parser *p, int *node) {
  const char *start = p->at;
  size_t length = strspn(start, NAME_CHARACTERS);
  char name[OPERATOR_NAME_LIMIT + 2]; /* a name that is cut short here is still too long to be an operator's */
  *(char *)mempcpy(name, start, MIN(length, sizeof name - 1)) = '\0';
  p->at += length;
  if (peek(p) == '(' || registry_find(p->registry, name) >= 0) return parse_call(p, name, start, node);
  if (strcmp(name, "inf") == 0 || strcmp(name, "nan") == 0)
    *node = tree_constant(p->tree, (program_constant){.scalar = -1, .value = name[0] == 'i' ? INFINITY : NAN});
  else if (length == 1 && name[0] >= 'a' && name[0] < 'a' + p->tree->inputs)
    *node = name[0] - 'a';
  else
    return refuse_input(p, name, start);
  return SHALE_OK;
}

static int negate(formula_tree *tree, int node) {
  program_constant constant = tree->nodes[node].constant;
  if (!tree_is_constant(tree, node) || constant.scalar >= 0)
    return tree_apply(tree, OPERATOR_neg, node, NO_NODE, NO_NODE);
  constant.value = -constant.value;
  constant.integer = -constant.integer;
  return tree_constant(tree, constant);
}

static shale_status parse_signed(parser *p, int *node) {
  char first = peek(p);
  if (accept_character(p, '-') || accept_character(p, '+')) {
    TRY(parse_level(p, LEVEL_SIGNED, node));
    if (first == '-') *node = negate(p->tree, *node);
    return SHALE_OK;
  }
  if (accept_character(p, '(')) {
    TRY(parse_level(p, LEVEL_COMPARISON, node));
    return accept_character(p, ')') ? SHALE_OK : refuse_token(p, "')'");
  }
  if (p->scalars && first == '$' && p->at[1] >= '0' && p->at[1] < '0' + PROGRAM_SCALARS) {
    *node = tree_constant(p->tree, (program_constant){.scalar = p->at[1] - '0'});
    p->at += 2;
    return SHALE_OK;
  }
  if (first == '.' || (first >= '0' && first <= '9')) return parse_number(p, node);
  if (strspn(p->at, NAME_CHARACTERS) > 0) return parse_name(p, node);
  return refuse_token(p, "a number, an input, an operator's name or '('");
}

static const struct infix *next_infix(parser *p, int level) {
  peek(p);
  for (int i = 0; i < COUNT(infixes); i++)
    if (infixes[i].level == level && starts_with(p->at, infixes[i].symbol)) return &infixes[i];
  return NULL;
}

static shale_status parse_level(parser *p, int level, int *node) {
  if (level == LEVEL_SIGNED) {
    if (p->depth > PROGRAM_DEPTH_LIMIT) return REFUSE_AT(p, p->at, "nested more than %d deep", PROGRAM_DEPTH_LIMIT);
    p->depth++;
    shale_status status = parse_signed(p, node);
    p->depth--;
    return status;
  }
  TRY(parse_level(p, level + 1, node));
  for (const struct infix *infix = next_infix(p, level); infix; infix = next_infix(p, level)) {
    int second = NO_NODE;
    p->at += strlen(infix->symbol);
    TRY(parse_level(p, level + 1, &second));
    *node = tree_apply(p->tree, infix->builtin, *node, second, NO_NODE);
    /* C and Python read a < b < c differently. */
    if (level == LEVEL_COMPARISON && next_infix(p, level))
      return REFUSE_AT(p, p->at, "comparisons do not chain; use parentheses or logical_and(x, y)");
  }
  return SHALE_OK;
}

static shale_status compile(pool *pool, parser p, int inputs, const program **result) {
  if (!p.text) return REFUSE("the expression is NULL");
  if (inputs < 0 || inputs > PROGRAM_INPUT_LIMIT)
    return REFUSE("an expression has 0 to %d inputs, not %d", PROGRAM_INPUT_LIMIT, inputs);
  size_t length = strlen(p.text);
  if (length > PROGRAM_TEXT_LIMIT)
    return REFUSE("the expression '%.40s...' has %zu characters; the limit is %d", p.text, length, PROGRAM_TEXT_LIMIT);
  p.at = p.text;
  p.tree = tree_create(pool, inputs, (int)length); /* every node has a character of its own */
  if (!p.tree) return SHALE_ERROR_MEMORY;
  int roots[PROGRAM_INPUT_LIMIT], outputs = 0;
  do {
    TRY(parse_level(&p, LEVEL_COMPARISON, &roots[outputs++]));
  } while (p.scalars && outputs < COUNT(roots) && accept_character(&p, ';'));
  p.tree->root = roots[0];
  if (peek(&p) != '\0') return refuse_token(&p, "one of + - * / < <= > >= == != or the end");
  return tree_schedule(pool, p.tree, roots, outputs, result);
}

shale_status program_compile(pool *pool, const registry *registry, const char *text, int inputs,
                             const program **result) {
  return compile(pool, (parser){.text = text, .registry = registry, .scalars = true}, inputs, result);
}

shale_status program_compile_public(pool *pool, const registry *registry, const char *text, int inputs,
                                    const program **result) {
  return compile(pool, (parser){.text = text, .registry = registry}, inputs, result);
}
