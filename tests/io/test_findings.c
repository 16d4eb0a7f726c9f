/* Replays hard inputs through the fuzzers' targets, whole and cut short at every length. */
#include "fuzz/targets.h"
#include "support/test.h"

typedef struct {
  fuzz_target *target;
  const char *data;
  size_t size;
  shale_status status;
} finding;

#define ACCEPTED(target, text)                                                                                         \
  { target, text, sizeof(text) - 1, SHALE_OK }
#define REFUSED(target, text)                                                                                          \
  { target, text, sizeof(text) - 1, SHALE_ERROR_INPUT }

static const finding findings[] = {
    ACCEPTED(fuzz_file, "\"a\"\"\n\",b\r\n1,2"),
    ACCEPTED(fuzz_file, "\xff\xfe=\xd8\n\0001\0"),
    ACCEPTED(fuzz_file, "\0\0\x08\2\xff\xff\xff\xff\0\0\0\0"),
    ACCEPTED(fuzz_file, "%%MatrixMarket matrix array real skew-symmetric\n2 2\n1"),
    REFUSED(fuzz_file, "%%MatrixMarket matrix array real symmetric\n9223372036854775807 9223372036854775807\n"),
    REFUSED(fuzz_file, "\x93NUMPY\2\0\xff\xff\xff\xff{"),
    REFUSED(fuzz_file, "PK\5\6\0\0\0\0\1\0\1\0\xff\xff\xff\xff\xff\xff\xff\xff\0\0"),
    REFUSED(fuzz_file, "\x1f\x8b\x08\0\0\0\0\0\0\3\x33\4\0\0\0\0\0\xff\xff\xff\xff"),
    REFUSED(fuzz_file, "\x36\0\0\0\0\0\0\0{\"x\":{\"dtype\":\"U8\",\"shape\":[9],\"data_offsets\":[0,9]}} 1"),
    ACCEPTED(fuzz_number, "-0.00000000000000000000000000009007199254740993e-999999999"),
    ACCEPTED(fuzz_number, "9,223,372,036,854,775,808"),
    ACCEPTED(fuzz_expression, "where(a<b,((c)),-1)"),
    REFUSED(fuzz_expression, "pow(a,,1e)$9"),
    REFUSED(fuzz_options, "a: &a [*a]"),
    REFUSED(fuzz_options, "a: [1]\0a.99999999999999999999.\0{"),
};

TEST(hard_inputs_are_parsed_or_refused) {
  for (int i = context->comm.rank; i < COUNT(findings); i += context->comm.ranks) {
    const finding *f = &findings[i];
    for (size_t size = 0; size <= f->size; size++) {
      /* A copy of just that size lets AddressSanitizer see a read past its end. */
      char *copy = malloc(MAX(size, 1));
      CHECK(copy);
      shale_status status = fuzz_run(f->target, memcpy(copy, f->data, size), size);
      free(copy);
      if (size == f->size && status != f->status)
        test_fail(__FILE__, __LINE__, "input %d gave status %d: %s", i, status, shale_error_message());
    }
  }
}
