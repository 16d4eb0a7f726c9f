/* Text tables and Matrix Market as people save them. */
#include "files.h"

#include <math.h>
#include <zlib.h>

static const double small[] = {1.5, 2, 3, 4, 5, -6};

TEST(table_dialects_read_alike) {
  static const char *const texts[] = {
      "1.5,2,3\n4,5,-6",
      "\xef\xbb\xbfu,\"v, w\",z\r\n1.5,2,3\r\n\r\n4,5,-6\r\n",
      "u,v,w\r1.5,2,3\r4,5,-6\r",
      "u;v;w\n1,5;2;3\n4;5;-6\n;;\n",
      "sep=;\n1,5;2;3;\n4;5;-6;\n",
      "1,5\t2\t3\n4\t5\t-6\n",
      "1,5 2 3\n4,0 5 -6\n",
      "|1.5|2|3|\n|4|5|-6|\n",
      "\"1,5\",\"2\",\"3\"\n\"4\",\"5\",\"-6\"\n",
      " 1.5 , 2 , 3 \n 4 , 5 , -6 \n\x1a",
      "# step 10\n  0.15D+01  2.0d0  3.\n% note\n  4.0E+00\t5.0   -6.0 # last\n",
      "Results of run 5\nx y z\n1.5 2 3\n4 5 -6\n",
      "Results\n\n1.5,2,3\n4,5,-6\n",
      "Results,,\nExported,2024,\n,,\nu,v,w\n1.5,2,3\n4,5,-6\n",
      "u,\"two\nlines\",w\n1.5,2,3\n4,5,-6\n",
      ",u,v,w\n0,1.5,2,3\n1,4,5,-6\n",
      ",0,1,2\nfirst,1.5,2,3\nsecond,4,5,-6\n",
      "Unnamed: 0,u,v,w\n0,1.5,2,3\n1,4,5,-6\n",
      "\"u\" \"v\" \"w\"\n\"1\" 1.5 2 3\n\"2\" 4 5 -6\n",
      "%%MatrixMarket matrix array real general\n% note\n\n2 3\n1.5\n4\n2\n5\n3\n-6\n",
      "%%MatrixMarket MATRIX Coordinate Real General\r\n2 3 7\r\n2 3 -6\n1 1 1\n1 2 2\n1 3 3\n2 1 4\n2 2 5\n1 1 .5",
  };
  for (int i = 0; i < COUNT(texts); i++) check_reads(context, save_text(context, "t.txt", texts[i]), NULL, 2, 3, small);
}

TEST(table_in_utf16) {
  static const char text[] = "u\tv\tw\r\n1.5\t2\t3\r\n4\t5\t-6\r\n";
  for (int variant = 0; variant < 4; variant++) {
    int big = variant % 2, skipped = variant & 2;
    unsigned char wide[2 * sizeof text] = {big ? 0xfe : 0xff, big ? 0xff : 0xfe};
    for (size_t i = 0; text[i]; i++) wide[2 + 2 * i + big] = (unsigned char)text[i];
    check_reads(context, save(context, "t.txt", wide + skipped, sizeof wide - skipped), "columns: [u, v, w]", 2, 3,
                small);
  }
}

TEST(table_overrides) {
  check_reads(context, save_text(context, "t.csv", "sep=;\r\nmass\r\n1,5\r\n"), "columns: mass", 1, 1, (double[]){1.5});
  check_reads(context, save_text(context, "t.csv", "0,1,cat\n0.5,1.5,cat\n"), "columns: 1", 2, 1, (double[]){1, 1.5});
  check_reads(context, save_text(context, "t.csv", "0,1,kind\n0.5,1.5,cat\n"), "columns: 1", 1, 1, (double[]){1.5});
  check_reads(context, save_text(context, "t.csv", "My labels\nlabel\n1\n2\n"), "columns: label", 2, 1,
              (double[]){1, 2});
  check_reads(context, save_text(context, "t.csv", "1.125 7\n2.250 8\n"), NULL, 2, 2, (double[]){1.125, 7, 2.25, 8});
  check_reads(context, save_text(context, "t.csv", "1,5\n2,25\n"), "decimal: comma", 2, 1, (double[]){1.5, 2.25});
  check_reads(context, save_text(context, "t.csv", "1,5\n2,25\n"), NULL, 2, 2, (double[]){1, 5, 2, 25});
  check_reads(context, save_text(context, "t.csv", "1.234;5\n"), "decimal: comma", 1, 2, (double[]){1234, 5});
  check_reads(context, save_text(context, "t.csv", "9 9\n7:8\n1:2\n"), "separator: ':', skip: 1, header: true", 1, 2,
              (double[]){1, 2});
  const char *path = save_text(context, "t.csv", "id,x,Y,note\na,1,nan,\nb,3,4,\nc,5,6,\"so, so\"\n");
  check_reads(context, path, "columns: [y, 1]", 3, 2, (double[]){NAN, 1, 4, 3, 6, 5});
  check_refuses(context, path, "columns: y, finite: true", "t.csv:2: column 3 (Y): 'nan' is not finite");
  check_refuses(context, path, "columns: notes", "did you mean 'note'");
  check_refuses(context, path, "columns: 4", "no column 4");
  check_refuses(context, path, "separator: semicolons", "semicolon");
  check_reads(context, save_text(context, "t.txt", "# a b\n1 2\n"), "columns: b", 1, 1, (double[]){2});
  check_refuses(context, save_text(context, "t.txt", "1\n2.5\n"), "dtype: int64",
                "t.txt:2: column 1: '2.5' is not a whole");
}

TEST(doubtful_text_is_refused_with_its_place) {
  static const char *const cases[][2] = {
      {"", "no rows"},
      {"a,b\n", "no rows"},
      {"a,b\n1,2\n3,\n5,6\n", "t.csv:3: column 2 (b): the cell is empty"},
      {",2\n3,4\n5,6\n", "t.csv:1: column 1: the cell is empty"},
      {"NA,NA\n1,2\n3,4\n", "t.csv:1: column 1: 'NA'"},
      {"#N/A,2\n1,2\n3,4\n", "t.csv:1: column 1: '#N/A'"},
      {"4,5,oops\n1,2,3\n1,2,3\n", "t.csv:1: column 3: 'oops'"},
      {"1O\n2\n3\n", "t.csv:1: column 1: '1O'"},
      {"1,2,3\n4\n5\n", "t.csv:"},
      {",0\n3,4\n5,6\n", "t.csv:1: column 1: the cell is empty"},
      {"x,y\nNA,NA\nnone,yet\n1,2\n3,4\n", "t.csv:2: column 1 (x): 'NA' is not a number; fill in"},
      {"$1\n2\n3\n", "t.csv:1: column 1: '$1'"},
      {"label\nabout 0\n2\n1\n", "t.csv:2: column 1 (label): 'about 0'"},
      {"label\noops\n2\n1\n", "t.csv:2: column 1 (label): 'oops'"},
      {"0\t1\n1.200\t3\n", "t.csv:2: column 1: '1.200' may be a fraction or thousands"},
      {"1,2\n1,2,3\n1,2,3\n", "t.csv:1: the line has 2 values; expected 3"},
      {"1,2\n1,2\n1,2,,4\n", "t.csv:3: the line has 4 values; expected 2"},
      {"a,b\nc,d\n1,2\n3,4\n", "t.csv:2: column 1 (a): 'c'"},
      {"a,b\n1,5,2,5\n3,5,4,5\n", "t.csv:1: the header has 2 names; expected 4"},
      {"weight\n1,5\n2,25\n", "decimal: comma"},
      {"0,1,2\n0.5,1.5,2.5\n", "header: true"},
      {"a\tb\n1,234\t5\n", "t.csv:2: column 1 (a): '1,234' may be a fraction or thousands"},
      {"1,5;2,5\n1.25;3\n", "t.csv:2: column 1: '1.25' has a decimal point"},
      {"name,x\nann,1\nbob,2\n", "t.csv:2: column 1 (name): 'ann' is not a number"},
      {"1,2\n\"3,4\n5,6\n", "t.csv:2: a quote"},
      {"1,\"a\n2,b\n3,\"c\"\n", "t.csv:1: a quote"},
      {"\x89HDF\r\n", "HDF5"},
      {"%%MatrixMarket matrix coordinate complex general\n1 1 0\n", "t.csv:1: expected the banner"},
      {"%%MatrixMarket matrix array real general\n99999 99999\n1\n", "promise 9999800001 entries"},
      {"%%MatrixMarket matrix coordinate real general\n2 2 1\n0 1 5\n",
       "t.csv:3: column 1: '0' is not a row from 1 to 2"},
  };
  for (int i = 0; i < COUNT(cases); i++)
    check_refuses(context, save_text(context, "t.csv", cases[i][0]), NULL, cases[i][1]);
}

TEST(symmetric_markets_are_mirrored) {
  const char *path = save_text(context, "t.mtx", "%%MatrixMarket matrix array real symmetric\n3 3\n1\n2\n3\n4\n5\n6\n");
  check_reads(context, path, NULL, 3, 3, (double[]){1, 2, 3, 2, 4, 5, 3, 5, 6});
  check_reads(context, path, "columns: [2, 0, 2], transpose: true", 3, 3, (double[]){3, 5, 6, 1, 2, 3, 3, 5, 6});
  path = save_text(context, "t.mtx", "%%MatrixMarket matrix array integer skew-symmetric\n3 3\n1\n2\n3\n");
  check_reads(context, path, "dtype: int32", 3, 3, (double[]){0, -1, -2, 1, 0, -3, 2, 3, 0});
  path = save_text(context, "t.mtx", "%%MatrixMarket matrix coordinate pattern symmetric\n2 2 2\n1 1\n2 1\n");
  check_reads(context, path, "layout: element", 2, 2, (double[]){1, 1, 1, 0});
}

static const char *save_gzip(shale_context *context, const char *name, const buffer *text) {
  const char *path = save_text(context, name, "");
  if (context->comm.rank == 0) {
    gzFile file = gzopen(path, "wb1");
    CHECK(file && gzwrite(file, text->data, (unsigned)text->size) == text->size && gzclose(file) == Z_OK);
  }
  MPI_Barrier(context->comm.groups[OVER_ALL]);
  return path;
}

/* Row i holds i, with comments and blank lines between rows; `lines` gets each row's line. */
static buffer long_table(pool *pool, int rows, const char *note, int *lines) {
  buffer text = {pool};
  buffer_print(&text, "value,note\n");
  for (int i = 0, line = 2; i < rows; i++) {
    bool gap = i % 97 == 96, special = i % 1000 == 999;
    buffer_print(&text, "%s%d,%-100s\n", gap ? "# \"gap\n\n" : "", i, special ? note : "plain");
    lines[i] = line += 2 * gap;
    line += 1 + (special && strchr(note, '\n'));
  }
  return text;
}

TEST(long_tables_are_split_among_ranks) {
  enum { ROWS = 8000 };
  static int lines[ROWS];
  uint64_t seed = 1;
  for (int variant = 0; variant < 3; variant++) {
    pool pool = {0};
    buffer text = long_table(&pool, ROWS, variant == 1 ? "\"two\n7,lines\"" : "x", lines);
    strstr(text.data, "\n7001,")[2] = '!';
    strstr(text.data, "\n3001,")[2] = '?';
    const char *path =
        variant == 2 ? save_gzip(context, "long.csv", &text) : save(context, "long.csv", text.data, text.size);
    source *file = NULL;
    CHECK_OK(source_open(&pool, context, path, NULL, &file));
    CHECK(file->rows == ROWS && file->columns == 2);
    for (int i = 0; i < 8; i++) {
      int64_t row = test_below(&seed, ROWS / 2) * 2, value = -1;
      CHECK_OK(source_read_range(file, row, 1, 0, 1, SHALE_I64, &value));
      CHECK(value == row && strcmp(source_place(file, row), pool_format(&pool, "%s:%d", path, lines[row])) == 0);
    }
    const char *first = pool_format(&pool, "long.csv:%d: column 1 (value): '3?01'", lines[3001]);
    check_refuses(context, path, "columns: value", first);
    check_refuses(context, path, "columns: value, transpose: true", first);
    pool_release(&pool);
  }
}

static source *open_text(pool *pool, shale_context *context, const char *text, int64_t expected_rows) {
  source *file = NULL;
  CHECK_OK(source_open(pool, context, save_text(context, "words.csv", text),
                       &(source_options){.expected_rows = expected_rows}, &file));
  return file;
}

TEST(class_names_are_sorted_and_shared) {
  pool pool = {0};
  source *file = open_text(&pool, context, "kind\nsea lion\ncat\n\"a \"\"b\"\"\"\ncat\nb\xe4r\n", 0);
  vocabulary words;
  CHECK_OK(source_vocabulary(file, 0, &words));
  CHECK(strcmp(names_phrase(words.words, words.count).text, "a \"b\", b\xc3\xa4r, cat, sea lion") == 0);
  int32_t ids[5];
  CHECK_OK(source_read_local(file, 0, 5, &(selection){.words = &words}, SHALE_I32, ids));
  CHECK(memcmp(ids, (int32_t[]){3, 2, 0, 2, 1}, sizeof ids) == 0);
  CHECK_OK(source_vocabulary(open_text(&pool, context, "1\n2\noops\n0\n", 0), 0, &words));
  CHECK(words.count == 0);
  CHECK(open_text(&pool, context, "cat\ndog\ncat\n", 0)->rows == 3);
  CHECK(open_text(&pool, context, "My pets\n\nlabel\ndog\ncat\n", 0)->rows == 2);
  CHECK(open_text(&pool, context, "kind\ndog\ncat\n", 2)->rows == 2);
  CHECK(open_text(&pool, context, "label\ndog\ncat\n", 3)->rows == 2);
  CHECK(open_text(&pool, context, ",kind\n0,dog\n1,cat\n", 0)->columns == 1);

  words = (vocabulary){(const char *[]){"train", "val", "test"}, 3, CASE_FOLDED};
  CHECK_OK(vocabulary_index(&pool, &words));
  file = open_text(&pool, context, "Train\nTEST\nvall\n", 3);
  CHECK_OK(source_read_local(file, 0, 2, &(selection){.words = &words}, SHALE_I32, ids));
  CHECK(ids[0] == 0 && ids[1] == 2);
  CHECK_REFUSED(source_read_local(file, 0, 3, &(selection){.words = &words}, SHALE_I32, ids),
                "words.csv:3: column 1: 'vall' is not one of train, val, test; did you mean 'val'?");
  pool_release(&pool);
}

TEST(predictions_carry_ids_and_classes) {
  pool pool = {0};
  source *file = open_text(&pool, context, "who,p,q\n007,1,2\n\"a,b\",4,3\nc,0.25,-1\n", 0);
  sink_options settings = {
      SHALE_F32, 2, {3, 2}, .ids = file, .classes = &(vocabulary){(const char *[]){"no", "yes"}, 2}};
  sink *out = NULL;
  CHECK_OK(sink_open(&pool, context, test_path("out.csv"), &settings, &out));
  for (int64_t row = 0; row < 3; row += 2) {
    CHECK_REFUSED(sink_finish(out), "expected 3");
    const matrix *batch = random_matrix(&pool, context, 2, MIN(2, 3 - row), "column", SHALE_F32);
    CHECK_OK(source_read(file, row, &(selection){(int64_t[]){1, 2}, 2}, batch, true));
    CHECK_OK(sink_append(out, batch, true));
  }
  CHECK_OK(sink_finish(out));
  CHECK(strcmp(load(&pool, context, test_path("out.csv")).data,
               "who,class,output_0,output_1\n007,yes,1,2\n\"a,b\",no,4,3\nc,no,0.25,-1\n") == 0);
  pool_release(&pool);
}
