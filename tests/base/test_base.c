/* Options, pools, names, warnings and Philox. */
#include "base/names.h"
#include "base/options.h"
#include "base/philox.h"
#include "base/warning.h"
#include "support/test.h"

#include <string.h>

/* The known answers that Random123 publishes. */
TEST(philox_gives_the_published_values) {
  philox_bits zero = philox(0, 0, 0, 0, 0);
  philox_bits pi = philox(0x299f31d0a4093822U, 0x243f6a88U, 0x85a308d3U, 0x13198a2eU, 0x03707344U);
  CHECK(memcmp(zero.word, (uint32_t[]){0x6627e8d5U, 0xe169c58dU, 0xbc57ac4cU, 0x9b00dbd8U}, sizeof zero) == 0);
  CHECK(memcmp(pi.word, (uint32_t[]){0xd16cfe09U, 0x94fdccebU, 0x5001e420U, 0x24126ea1U}, sizeof pi) == 0);
}

TEST(a_rewound_pool_reuses_its_memory) {
  pool pool = {0};
  void *small = pool_allocate(&pool, 10, 8), *large = pool_allocate(&pool, 1000, 8);
  pool_rewind(&pool);
  CHECK(pool_allocate(&pool, 900, 8) == large && pool_allocate(&pool, 5, 8) == small);
  CHECK(!pool_allocate(&pool, INT64_MAX, 8) && pool.status == SHALE_ERROR_MEMORY);
  pool_release(&pool);
}

TEST(a_name_keeps_its_first_item_while_the_table_grows) {
  pool pool = {0};
  name_table table = {0};
  int items[1000];
  CHECK(!names_find(&table, "0"));
  for (int i = 0; i < COUNT(items); i++) CHECK(names_add(&pool, &table, pool_format(&pool, "%d", i), &items[i]));
  CHECK(names_add(&pool, &table, "7", &items[8]) == &items[7] && !names_find(&table, "1000"));
  for (int i = 0; i < COUNT(items); i++) CHECK(names_find(&table, pool_format(&pool, "%d", i)) == &items[i]);
  pool_release(&pool);
}

static void count_warning(void *count, const char *text) { *(int *)count += strchr(text, '\n') ? 100 : 1; }

TEST(a_warning_is_one_line_and_is_told_once) {
  int count = 0;
  warnings list = {.handler = count_warning, .user = &count};
  for (int i = 0; i < 10; i++) warnings_add(&list, "%s %d", "a\nb", i % 2);
  CHECK(count == 2);
}

static shale_status read_job(const char *text, const char *path, const char *value, int64_t *epochs) {
  pool pool = {0};
  option *root = NULL;
  shale_status status = options_parse_document(&pool, text, strlen(text), "job.yaml", &root);
  if (status == SHALE_OK && path) status = options_set(&pool, root, path, value);
  if (status == SHALE_OK) {
    options reader;
    options_open(&reader, root);
    options_node(&reader, "any");
    *epochs = options_integer(&reader, "epochs", 1, 1, 1000000);
    status = options_close(&reader);
  }
  pool_release(&pool);
  return status;
}

TEST(options_are_read_or_refused_with_their_line) {
  int64_t epochs = 0;
  CHECK(read_job("epochs: 1e3", NULL, NULL, &epochs) == SHALE_OK && epochs == 1000);
  CHECK(read_job("any: &base {epochs: 7}\n<<: *base", NULL, NULL, &epochs) == SHALE_OK && epochs == 7);
  CHECK(read_job("epochs: 2", "epochs", "5", &epochs) == SHALE_OK && epochs == 5);
  CHECK_REFUSED(read_job("any: [1]", "any.3", "5", &epochs), "'3' is no position");
  CHECK_REFUSED(read_job("any: 1\nepocs: 2", NULL, NULL, &epochs),
                "job.yaml:2: unknown key 'epocs'; did you mean 'epochs'?");
  CHECK_REFUSED(read_job("epochs: 2.5", NULL, NULL, &epochs), "job.yaml:1: epochs is '2.5'");
  CHECK_REFUSED(read_job("epochs: 1\nepochs: 2", NULL, NULL, &epochs), "job.yaml:2: the key 'epochs' is given twice");
  CHECK_REFUSED(read_job("any: [1\nepochs: 2", NULL, NULL, &epochs), "job.yaml:2: not valid YAML");
}

TEST(nesting_and_aliases_are_limited) {
  int64_t epochs = 0;
  char text[1024] = "any: ";
  memset(text + 5, '[', 100);
  CHECK_REFUSED(read_job(text, NULL, NULL, &epochs), "past the limit");
  CHECK_REFUSED(read_job("any: [&a [1,1,1,1,1,1,1,1], &b [*a,*a,*a,*a,*a,*a,*a,*a], &c [*b,*b,*b,*b,*b,*b,*b,*b],"
                         " &d [*c,*c,*c,*c,*c,*c,*c,*c], &e [*d,*d,*d,*d,*d,*d,*d,*d], [*e,*e,*e,*e,*e,*e,*e,*e]]",
                         NULL, NULL, &epochs),
                "past the limit");
}
