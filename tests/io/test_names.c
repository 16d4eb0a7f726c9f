/* Names in tables and in YAML: their encodings and forms, what is written for them, and very many of them. */
#include "files.h"

#include <stdio.h>

#define COMPOSED "caf\xc3\xa9"
#define DECOMPOSED "cafe\xcc\x81"

static source *open_text(pool *pool, shale_context *context, const char *text) {
  source *file = NULL;
  CHECK_OK(source_open(pool, context, save_text(context, "names.csv", text), NULL, &file));
  return file;
}

TEST(a_class_is_one_in_any_unicode_form) {
  static const char *const cases[][2] = {{"label\n" DECOMPOSED "\ncafz\n" COMPOSED "\n", "cafz, " COMPOSED},
                                         {"label\n" COMPOSED "\ncafz\n" DECOMPOSED "\n", "cafz, " COMPOSED},
                                         {"label\ncaf\xe9\ncafz\n" DECOMPOSED "\n", "cafz, " COMPOSED},
                                         {"label\n" DECOMPOSED "\ncafz\n" DECOMPOSED "\n", DECOMPOSED ", cafz"}};
  for (int i = 0; i < COUNT(cases); i++) {
    pool pool = {0};
    source *file = open_text(&pool, context, cases[i][0]);
    vocabulary words;
    CHECK_OK(source_vocabulary(file, 0, &words));
    CHECK(strcmp(names_phrase(words.words, words.count).text, cases[i][1]) == 0);
    int32_t ids[3];
    CHECK_OK(source_read_local(file, 0, 3, &(selection){.words = &words}, SHALE_I32, ids));
    CHECK(ids[0] == ids[2] && ids[0] + ids[1] == 1 && strcmp(words.words[ids[1]], "cafz") == 0);
    pool_release(&pool);
  }
}

TEST(a_column_is_found_by_its_likest_name) {
  const char *path = save_text(context, "t.csv", "x,X," DECOMPOSED ",CAF\xc3\x89,y,y\n1,2,3,4,5,6\n");
  check_reads(context, path, "columns: [X, x, " COMPOSED ", CAFE\xcc\x81]", 1, 4, (double[]){2, 1, 3, 4});
  check_refuses(context, path, "columns: Y", "2 columns are named 'Y'");
  check_refuses(context, path, "columns: Caf\xc3\xa9", "2 columns are named");
}

/* The pair lies across the decoder's blocks of 64 KiB, at each position near there. */
TEST(utf16_keeps_pairs_whole_and_survives_half_of_one) {
  enum { BLOCK_UNITS = 1 << 15 };
  static const uint16_t table[] = {'\n', 0xd83c, 0xdf32, ',', 0xdf32, 0xd83c, '\n', '1', ',', '2'};
  static uint16_t units[BLOCK_UNITS + COUNT(table)];
  for (int start = BLOCK_UNITS - 7; start < BLOCK_UNITS; start++) {
    units[0] = 0xfeff;
    for (int i = 1; i < start; i++) units[i] = ' ';
    memcpy(units + start, table, sizeof table);
    check_reads(context, save(context, "t.csv", units, 2 * (start + COUNT(table))),
                "columns: [\xef\xbf\xbd\xef\xbf\xbd, \xf0\x9f\x8c\xb2]", 1, 2, (double[]){2, 1});
  }
}

static const char *write_with_ids(pool *pool, shale_context *context, const char *path, bool verbatim) {
  source *ids = open_text(pool, context, "=id,x\n=1+1,0\n+B1,0\n@x,0\n-a b,0\n-1.5,0\n+7,0\n-,0\na=b,0\n\"a;=b\",0\n");
  const sink_options settings = {.dtype = SHALE_F32,
                                 .axes = 2,
                                 .shape = {ids->rows, 1},
                                 .names = (const char *[]){" @y"},
                                 .ids = ids,
                                 .classes = &(vocabulary){.words = (const char *[]){"+", "=yes"}, .count = 2},
                                 .verbatim = verbatim};
  const matrix *zeros = random_matrix(pool, context, 1, ids->rows, "column", SHALE_F32);
  CHECK_OK(source_read(ids, 0, &(selection){.columns = (int64_t[]){1}, .count = 1}, zeros, true));
  sink *out = NULL;
  CHECK_OK(sink_open(pool, context, path, &settings, &out));
  CHECK_OK(sink_append(out, zeros, true));
  CHECK_OK(sink_finish(out));
  return load(pool, context, path).data;
}

TEST(formulas_get_an_apostrophe) {
  pool pool = {0};
  const char *path = pool_format(&pool, "%s", test_path("out.csv"));
  CHECK(strcmp(write_with_ids(&pool, context, path, false),
               "'=id,class,' @y\n'=1+1,+,0\n'+B1,+,0\n'@x,+,0\n'-a "
               "b,+,0\n-1.5,+,0\n+7,+,0\n-,+,0\na=b,+,0\n\"a;=b\",+,0\n") == 0);
  CHECK_WARNED("an apostrophe was put before 6 of");
  CHECK(!strchr(write_with_ids(&pool, context, path, true), '\''));
  const matrix *none = random_matrix(&pool, context, 0, 2, "column", SHALE_F32);
  CHECK_OK(shale_matrix_write(none, path, "names: ['=a,b', c], verbatim: true"));
  CHECK(strcmp(load(&pool, context, path).data, "\"=a,b\",c\n") == 0);
  CHECK_QUIET();
  CHECK_OK(shale_matrix_write(none, path, "names: ['=a,b', c]"));
  CHECK(strcmp(load(&pool, context, path).data, "\"'=a,b\",c\n") == 0);
  CHECK_WARNED("before 1 of");
  pool_release(&pool);
}

/* A search through all names for each would take these tests many minutes. What is local is tried on one rank only. */
TEST(many_columns_are_found_in_reverse) {
  enum { COLUMNS = 400000 };
  if (context->comm.ranks > 1) return;
  pool pool = {0};
  buffer text = {&pool};
  for (int j = 0; j < COLUMNS; j++) buffer_print(&text, "Column%d%c", j, j + 1 < COLUMNS ? ',' : '\n');
  for (int j = 0; j < COLUMNS; j++) buffer_print(&text, "7%c", j + 1 < COLUMNS ? ',' : '\n');
  const source *file = open_text(&pool, context, text.data);
  for (int j = COLUMNS - 1; j >= 0; j--) {
    phrase name;
    int64_t found = -1;
    snprintf(name.text, sizeof name.text, "%s%d", (const char *[]){"Column", "COLUMN", ""}[j % 3], j);
    CHECK_OK(source_find_column(file, name.text, &found));
    CHECK(found == j);
  }
  pool_release(&pool);
}

TEST(many_classes_are_found_in_an_unsorted_list) {
  enum { CLASSES = 1 << 16, ROUNDS = 8 };
  static const char stem[] = "a_long_start_that_all_names_share_and_that_each_comparison_goes_through";
  pool pool = {0};
  buffer text = {&pool}, scratch = {&pool};
  buffer_print(&text, "label\n");
  for (int i = CLASSES - 1; i >= 0; i--) buffer_print(&text, "%s%05d\n", stem, i);
  vocabulary sorted;
  CHECK_OK(source_vocabulary(open_text(&pool, context, text.data), 0, &sorted));
  CHECK(sorted.count == CLASSES && strcmp(sorted.words[12345] + strlen(stem), "12345") == 0);

  const char **words = POOL_NEW(&pool, const char *, CLASSES);
  for (int i = 0; i < CLASSES; i++) words[i] = sorted.words[CLASSES - 1 - i];
  vocabulary reversed = {.words = words, .count = CLASSES};
  CHECK_OK(vocabulary_index(&pool, &reversed));
  for (int i = 0; i < ROUNDS * CLASSES; i++) {
    int64_t position = -1;
    CHECK_OK(vocabulary_find(&reversed, &scratch, sorted.words[i % CLASSES], &position));
    CHECK(position == CLASSES - 1 - i % CLASSES);
  }
  pool_release(&pool);
}

static shale_status parse(pool *pool, const char *text, option **root) {
  return options_parse_document(pool, text, strlen(text), "job.yaml", root);
}

TEST(many_anchors_are_found) {
  enum { ANCHORS = 90000 };
  if (context->comm.ranks > 1) return;
  pool pool = {0};
  buffer text = {&pool};
  for (int i = 0; i < ANCHORS; i++) buffer_print(&text, "- &anchor%d %d\n", i, i);
  for (int i = 0; i < ANCHORS; i++) buffer_print(&text, "- *anchor%d\n", i);
  option *root = NULL;
  CHECK_OK(parse(&pool, text.data, &root));
  CHECK(root->count == 2 * ANCHORS);
  int64_t position = 0, value = 0;
  for (const option *item = root->first; item; item = item->next)
    CHECK(text_to_integer(item->text, &value) && value == position++ % ANCHORS);

  text.size = 0;
  buffer_print(&text, "<<:\n");
  for (int i = 0; i < ANCHORS / 2; i++) buffer_print(&text, "  - key%d: 1\n", i);
  CHECK_REFUSED(parse(&pool, text.data, &root), "job.yaml:1002: a mapping has more than 1000 keys");
  pool_release(&pool);
}

TEST(yaml_that_would_be_misread_is_refused) {
  static const char *const cases[][2] = {{"a: 1\nb: 2\na: 3\n", "job.yaml:3: the key 'a' is given twice"},
                                         {"<<: {a: 1}\n<<: {b: 2}\n", "job.yaml:2: the key '<<' is given twice"},
                                         {"a: 1\n---\n---\na: 2\n", "job.yaml:3: a second YAML document"},
                                         {"steps: [1,000, 2,000]", "'1,000' is two items"},
                                         {"weights: [0,05]", "'0,05' is two items"},
                                         {"expr: !a + b", "the tag '!a' has no meaning"},
                                         {"model: !include model.yaml", "the tag '!include'"}};
  pool pool = {0};
  option *root = NULL;
  for (int i = 0; i < COUNT(cases); i++) CHECK_REFUSED(parse(&pool, cases[i][0], &root), cases[i][1]);

  static const char *const no_numbers[] = {"lr: 0.001#c", "lr: 1,000", "lr: 0,001",
                                           "{lr: 0,001}", "lr: 1_000", "lr: 1:30"};
  options reader;
  for (int i = 0; i < COUNT(no_numbers); i++) {
    CHECK_OK(parse(&pool, no_numbers[i], &root));
    options_open(&reader, root);
    options_real(&reader, "lr", 0, 0, 1e9);
    CHECK(options_close(&reader) == SHALE_ERROR_INPUT);
  }

  CHECK_OK(parse(&pool,
                 "a: 1e-3\nb: 0.001 #c\nc: 010\nd: [1,0,128,1, 007]\ne: !!str null\nf: &n 1\ng: &n 2\nh: *n\n---\n",
                 &root));
  options_open(&reader, root);
  CHECK(options_real(&reader, "a", 0, 0, 1) == 0.001 && options_real(&reader, "b", 0, 0, 1) == 0.001);
  CHECK(options_integer(&reader, "c", 0, 0, 99) == 10 && options_node(&reader, "d")->count == 5);
  CHECK(strcmp(options_text(&reader, "e", ""), "null") == 0 && options_integer(&reader, "h", 0, 0, 9) == 2);
  pool_release(&pool);
}
