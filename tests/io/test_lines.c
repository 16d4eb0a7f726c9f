/* Which lines are rows, titles, headers or comments; and the tables of other tools. */
#include "files.h"

#include <shale/graph.h>
#include <stdio.h>

/* A table, the values that it holds, and words of the warning that it gets, or NULL. */
typedef struct {
  const char *text, *options;
  int64_t rows, columns;
  double values[12];
  const char *warning;
} reading;

/* A context does not repeat a warning, so each file has a name of its own. */
static const char *save_anew(shale_context *context, const char *text) {
  static int count;
  phrase name;
  snprintf(name.text, sizeof name.text, "%d-t.txt", count++);
  return save_text(context, name.text, text);
}

static void check_readings(shale_context *context, const reading *cases, int count) {
  for (const reading *r = cases; r < cases + count; r++) {
    check_reads(context, save_anew(context, r->text), r->options, r->rows, r->columns, r->values);
    CHECK_WARNED(r->warning);
  }
}

TEST(a_whole_row_is_one_whatever_it_starts_with) {
  static const reading cases[] = {
      {"id,x\nr1,1\n#2,2\n%3,3\n//4,4\nr5,5\n",
       "columns: x",
       5,
       1,
       {1, 2, 3, 4, 5},
       "t.txt:3: this line starts like a comment (as do 2 more)"},
      {"id x\nr1 1\n#2 2\n# note 3\n%3 3\n", "columns: x", 3, 1, {1, 2, 3}, "t.txt:3: this line starts like"},
      {"#made by,me\nid,x\n#1,1\n#2,2\n#3,3\n", "columns: x", 3, 1, {1, 2, 3}, "t.txt:3: this line starts like"},
      {"id\tx\n#1\t1,5\n#2\t2,5\n", "columns: x", 2, 1, {1.5, 2.5}, "t.txt:2: this line starts like"},
      {"id x y\n#1 1 2\n#2 3 4\n", "columns: y", 2, 1, {2, 4}, "t.txt:2: this line starts like"},
      {"#1,1,2\nb,3,4\nc,5,6\n", "columns: 1", 3, 1, {1, 3, 5}, "t.txt:1: this line starts like"},
      {"#f00,1\n#0f0,2\n", "columns: 1", 2, 1, {1, 2}, "t.txt:1: this line starts like"},
      {"id,x\n1,1\n#2,2\nc,3\n4,4\n5,5\n", "columns: x", 5, 1, {1, 2, 3, 4, 5}, "t.txt:3: this line starts like"},
      {"id,x\n\"#1\",1\n@b,2\n", "columns: x", 2, 1, {1, 2}},
      {"x y kind\n1 2 #a\n3 4 #b\n5 6 #a\n", "columns: y", 3, 1, {2, 4, 6}},
      {"1 2 #first\n3 4 #second\n", NULL, 2, 2, {1, 2, 3, 4}},
  };
  check_readings(context, cases, COUNT(cases));
}

TEST(a_comment_that_is_like_a_row_is_told_of) {
  static const reading cases[] = {
      {"x,y,z\n1,2,3\n#1.5,2,3\n4,5,6\n", NULL, 2, 3, {1, 2, 3, 4, 5, 6}, "t.txt:3: this line looks like a row"},
      {"# 1 2 3\n4 5 6\n", NULL, 1, 3, {4, 5, 6}, "t.txt:1: this line looks like a row"},
      {"1\n//2\n3\n%4\n", NULL, 2, 1, {1, 3}, "t.txt:2: this line looks like a row (as do 1 more)"},
      {"id,x\na,1\n# b,2\nc,3\n", "columns: x", 2, 1, {1, 3}, "t.txt:3: this line looks like a row"},
      {"id,x\na,1\n#2,oops\nc,3\n", "columns: x", 2, 1, {1, 3}, "t.txt:3: this line looks like a row"},
      {"id,x,y\na,1,1\n#2,2\nc,3,3\n", "columns: x", 2, 1, {1, 3}, "t.txt:3: this line looks like a row"},
      {"#id,x\na,1\n#note\n# 5\nc,3\n", "columns: x", 2, 1, {1, 3}},
      {"# 7,8\nx,y\n1,2\n# x,y\n#\n####\n3,4\n% 2 rows\n", NULL, 2, 2, {1, 2, 3, 4}},
  };
  check_readings(context, cases, COUNT(cases));
}

TEST(doubtful_titles_headers_and_footers_are_told_of) {
  static const reading cases[] = {
      {" 0.5-100  0.25+101\n 1.0 2.0\n", NULL, 2, 2, {0.5e-100, 0.25e101, 1, 2}},
      {"x,y\n1,2\n,\n3,4\n", NULL, 2, 2, {1, 2, 3, 4}, "t.txt:3: an empty row"},
      {"1\n\n3\n", NULL, 2, 1, {1, 3}, "t.txt:2: an empty row"},
      {"\n1 2\n\n\n3 4\n\n", NULL, 2, 2, {1, 2, 3, 4}},
      {"x,y\n1,2\n3,4\n,\n,\n", NULL, 2, 2, {1, 2, 3, 4}},
      {"who,x\na,1\nb,2\nTotal,3\n", "columns: x", 3, 1, {1, 2, 3}, "t.txt:4: this line is read as a row; if it sums"},
      {"what,x\nmean,1\nb,2\nc,3\n", "columns: x", 3, 1, {1, 2, 3}},
      {"1.25-2.5 3\n1 2 3\n4 5 6\n", NULL, 2, 3, {1, 2, 3, 4, 5, 6}, "t.txt:1: this line looks like data"},
      {"7,8\nx,y,z\n1,2,3\n4,5,6\n", NULL, 2, 3, {1, 2, 3, 4, 5, 6}, "t.txt:1: this line looks like data"},
      {"2024-01-05 12:00\n1 2 3\n4 5 6\n", NULL, 2, 3, {1, 2, 3, 4, 5, 6}},
      {"<0.01,1.5kg\n1,2\n3,4\n", NULL, 2, 2, {1, 2, 3, 4}, "t.txt:1: this line is taken for the header"},
      {"*****\n1\n2\n", NULL, 2, 1, {1, 2}, "t.txt:1: this line is taken for the header"},
      {"missing,missing\n1,2\n", NULL, 1, 2, {1, 2}, "t.txt:1: this line is taken for the header"},
      {"oops,cat\n1,dog\n2,cat\n", "columns: 0", 2, 1, {1, 2}, "t.txt:1: this line is taken for the header"},
      {"450nm,500nm\n1,2\n", "header: true", 1, 2, {1, 2}},
      {"land,2020,2021\na,5,6\nb,7,8\n", "columns: 1", 3, 1, {2020, 5, 7}, "t.txt:1: this line is read as a row"},
      {"400,410,420\n.5,.5,.5\n.1,.2,.3\n", "columns: 0", 3, 1, {400, 0.5, 0.1}, "rise evenly"},
      {"x y\n1 5 6\n2 7 8\n", NULL, 2, 3, {1, 5, 6, 2, 7, 8}, "t.txt:1: this line is taken for a title"},
      {"1,2,3\n4,5,6\n7,8,9\n", "columns: 0", 3, 1, {1, 4, 7}},
  };
  check_readings(context, cases, COUNT(cases));
}

TEST(tables_of_solvers_are_read) {
  static const reading cases[] = {
      {"VARIABLES = \"x\",\"u\"\nZONE T=\"run one, fine grid\"\n0 1.5\n1 2.5\n",
       "columns: [u, x]",
       2,
       2,
       {1.5, 0, 2.5, 1}},
      {"TITLE = \"a \\\"b\\\" F=BLOCK\"\n# note\nVARIABLES = \"x, m\"\n\"zone\"\nZONE T=\"1\"\n STRANDID=0, "
       "SOLUTIONTIME=0\n"
       " I=1, J=2, K=1, ZONETYPE=Ordered\n DATAPACKING=POINT\n DT=(SINGLE SINGLE )\n 0 1.5\n 1 2.5\n",
       "columns: [zone, 'x, m']",
       2,
       2,
       {1.5, 0, 2.5, 1}},
      {"variables=x,u zone i=2 f=point\r\n0,1.5\r\n1,2.5\r\n", "columns: u", 2, 1, {1.5, 2.5}},
      {"VARIABLES = x u\nZONE\n0 1.5\n", "columns: u", 1, 1, {1.5}},
      {"zone,variables\n1,2\n", "columns: zone", 1, 1, {1}},
      {"Variables = a, b\nDate: today\nu,v,w\n1,2,3\n", "columns: w", 1, 1, {3}},
      {"# Probe 0 (0 0 0)\n#  Time\n0.1 (1.5 0.25 0.5)\n0.2 (2 3 4)\n",
       NULL,
       2,
       4,
       {0.1, 1.5, 0.25, 0.5, 0.2, 2, 3, 4}},
      {"# Time ((a b) (c d))\n1\t((2 3) (4 5))\n", "columns: [d, Time]", 1, 2, {5, 1}},
      {"t\tplace\n1\t(2 3)\n4\t(5 6)\n", "columns: t", 2, 1, {1, 4}},
      {"# gmx energy\n@    title \"Energies\"\n@TYPE xy\n@ s0 legend \"Potential\"\n0 -1.5\n", NULL, 1, 2, {0, -1.5}},
  };
  check_readings(context, cases, COUNT(cases));
}

TEST(what_is_no_table_is_refused) {
  static const char *const cases[][2] = {
      {"VARIABLES = x, u\nZONE T=\"a\"\n0 1\n1 2\nZONE T=\"b\"\n0 3\n1 4\n", "t.txt:5: a second Tecplot zone"},
      {"VARIABLES = x, u\nZONE T=\"a\"\nZONE T=\"b\"\n0 3\n", "t.txt:3: a second Tecplot zone"},
      {"VARIABLES = x, u\nZONE I=2, F=BLOCK\n0 1\n5 6\n", "t.txt:2: with F=BLOCK"},
      {"My run\nVARIABLES = x, u\nZONE I=2\nDATAPACKING = block\n0 1\n5 6\n", "t.txt:4: with DATAPACKING=block"},
      {"VARIABLES = x, y, u\nZONE N=3, E=1, F=POINT\n0 0 1\n0 1 2\n1 0 3\n1 2 3\n", "with E=1"},
      {"VARIABLES = x, u\nZONE I=3\n0 1 2\n5 6 7\n", "t.txt:1: there are 2 variables, but the lines have 3"},
      {"VARIABLES = x, u\nZONE I=2, J=2\n0 1\n5 6\n", "t.txt:2: the zone has 4 points, but the file has 2"},
      {"1 (2.5) 3\n4 (5.5) 6\n", "'(2.5)' is not a number"},
      {"1 2.5(3) 3\n", "'2.5(3)' is not a number"},
      {" 3*0.0\n 1. 2. 3.\n 4. 5. 6.\n",
       "t.txt:1: the line has 1 value; expected 3 as on the others; for a repeat count"},
      {" 2*0.0 2*1.5\n 1. 2.\n", "t.txt:1: column 1: '2*0.0' is not a number; for a repeat count"},
      {"#no edges\n#at all\n", "no rows"},
      {"%%MatrixMarket,matrix,array\n1,2,3\n", "expected the banner"},
      {"-nan(ind),1.#INF\n1,2\n", "t.txt:1: column 1: '-nan(ind)'"},
  };
  for (int i = 0; i < COUNT(cases); i++)
    check_refuses(context, save_text(context, "t.txt", cases[i][0]), NULL, cases[i][1]);
}

TEST(a_market_banner_may_come_late) {
  pool pool = {0};
  const char *starts[] = {"        %%", "\xef\xbb\xbf\n\n\t%%", "% made by hand\n%%", "%% ",
                          pool_format(&pool, "%900s%%", "")};
  for (int i = 0; i < COUNT(starts); i++) {
    const char *text =
        pool_format(&pool, "%sMatrixMarket matrix coordinate real general\n2 2 1\n%% 1 1 7\n2 1 5\n", starts[i]);
    check_reads(context, save_text(context, "t.mtx", text), NULL, 2, 2, (double[]){0, 0, 5, 0});
    CHECK_QUIET();
  }
  check_reads(context, save_text(context, "t.txt", "% MatrixMarket was its source\n1 2\n"), NULL, 1, 2,
              (double[]){1, 2});
  pool_release(&pool);
}

TEST(content_that_contradicts_the_name_is_told_of) {
  static const char market[] = "%%MatrixMarket matrix array real general\n1 2\n1\n5\n";
  static const char *const cases[][3] = {{"t.mtx", "1 5\n", "t.mtx: despite its name, the file's format is text table"},
                                         {"t.csv", market, "format is Matrix Market"},
                                         {"t.NPY", market, "format is Matrix Market"},
                                         {"t.csv.gz", "1,5\n", "is not gzipped"},
                                         {"t.tsv", "1,5\n", "separated by commas"},
                                         {"t.txt", market, NULL}};
  for (int i = 0; i < COUNT(cases); i++) {
    check_reads(context, save_text(context, cases[i][0], cases[i][1]), NULL, 1, 2, (double[]){1, 5});
    CHECK_WARNED(cases[i][2]);
  }
}

TEST(options_without_effect_are_told_of) {
  pool pool = {0};
  const matrix *values = random_matrix(&pool, context, 1, 1, "column", SHALE_F64);
  CHECK_OK(shale_matrix_write(values, test_path("t.npy"), "names: [a]"));
  CHECK_WARNED("names has no effect");
  CHECK_OK(shale_matrix_write(values, test_path("t.npy"), "verbatim: true"));
  CHECK_WARNED("verbatim has no effect");
  CHECK_OK(shale_matrix_write(values, test_path("t.csv"), "name: a"));
  CHECK_WARNED("name has no effect");
  check_reads(context, test_path("t.npy"), "separator: tab, skip: 1", 1, 1, entries_of(&pool, values));
  CHECK_WARNED("t.npy: separator, skip have no effect");
  check_reads(context, test_path("t.csv"), "separator: tab, header: false", 1, 1, entries_of(&pool, values));
  CHECK_QUIET();
  pool_release(&pool);
}

TEST(a_graph_on_its_own_has_no_use_for_weights) {
  shale_graph *graph = NULL;
  CHECK_OK(shale_graph_read(context, save_anew(context, "0 1 2.5\n1 2 0.5\n"), 3, NULL, &graph));
  CHECK(shale_graph_edges(graph) == 2);
  CHECK_WARNED("passed over, since a graph holds only edges");
  shale_graph_destroy(graph);
  const char *ones = save_text(context, "t.mtx", "%%MatrixMarket matrix coordinate real general\n3 3 1\n1 2 1.0\n");
  CHECK_OK(shale_graph_read(context, ones, 3, NULL, &graph));
  CHECK_QUIET();
  shale_graph_destroy(graph);
}

TEST(the_expected_count_settles_a_column_of_words) {
  static const struct {
    const char *text;
    int64_t rows;
    const char *classes, *warning;
  } cases[] = {{"label\ncat\n#dog\n%emu\n", 3, "#dog, %emu, cat"},
               {"#a\n#b\n#a\n", 3, "#a, #b"},
               {"#pets\nlabel\ncat\n#note\ndog\n", 2, "cat, dog"},
               {"# pets\ncat\n# more\ndog\ncat\n", 3, "cat, dog"},
               {"label\n#\n% high\nlow\n", 3, "#, % high, low"},
               {"kind\ncat\n#dog\ncat\n", 3, "#dog, cat", "t.txt:3: this line starts like a comment"},
               {"kind\ncat\ncat\n", 3, "cat, kind", "t.txt:1: this line looks like a header"}};
  for (int i = 0; i < COUNT(cases); i++) {
    pool pool = {0};
    source *file = NULL;
    vocabulary words;
    CHECK_OK(source_open(&pool, context, save_anew(context, cases[i].text),
                         &(source_options){.expected_rows = cases[i].rows}, &file));
    CHECK_OK(source_vocabulary(file, 0, &words));
    CHECK(file->rows == cases[i].rows && strcmp(names_phrase(words.words, words.count).text, cases[i].classes) == 0);
    CHECK_WARNED(cases[i].warning);
    pool_release(&pool);
  }
}

/* Row i holds i, after an id with any mark or none; notes and blank lines come between. */
TEST(no_row_is_lost_among_comments) {
  static const char *const marks[] = {"r", "#", "%", "//", "@", "##"}, *const notes[] = {"", "# note", "#note",
                                                                                         "% a b c", "//"};
  static const char separators[] = ",;\t| ";
  uint64_t seed = 12;
  for (int trial = 0; trial < 60; trial++) {
    pool pool = {0};
    buffer text = {&pool};
    const char separator = separators[trial % 5];
    const int64_t rows = 2 + test_below(&seed, trial % 4 ? 8 : 900);
    double *values = POOL_NEW(&pool, double, rows);
    int64_t line = 1, marked = 0, first_marked = 0;
    if (trial % 3) buffer_print(&text, "id%cx%cy\n", separator, separator);
    for (int64_t i = 0, below = trial % 3 != 0; i < rows; i++, line++) {
      for (; test_below(&seed, 4) == 0; line++) buffer_print(&text, "%s\n", notes[test_below(&seed, COUNT(notes))]);
      const char *mark = marks[test_below(&seed, COUNT(marks))];
      if (!strchr("r@", *mark) && marked++ == 0) first_marked = line + below;
      buffer_print(&text, "%s%d%c%d%c0.5\n", mark, (int)i, separator, (int)i, separator);
      values[i] = (double)i;
    }
    check_reads(context, save_anew(context, text.data), "columns: 1", rows, 1, values);
    CHECK_WARNED(marked ? pool_format(&pool, "t.txt:%d: this line starts like a comment", (int)first_marked) : NULL);
    pool_release(&pool);
  }
}
