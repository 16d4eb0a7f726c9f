/* Failed allocations while NetCDF files are read and written. */
#include "trials.h"

#include <stdio.h>

static void train(shale_context *context, const char *data) {
  char text[200];
  snprintf(text, sizeof text, "data: {train: {%s}}\nmodel: [{type: dense, units: 1}]\nloss: mse\n", data);
  write_text("job.yaml", text);
  shale_job *job = NULL;
  CHECK_OK(shale_job_load(context, test_path("job.yaml"), NULL, &job));
  CHECK_OK(shale_job_train(job, test_path("run"), "force: true"));
  shale_job_destroy(job);
}

/* A prediction has a variable with the name of its model's target. */
static void write_prediction(shale_context *context, const char *name) {
  CHECK_OK(
      shale_predict_file(context, test_path("run/model.safetensors"), test_path("table.csv"), test_path(name), NULL));
}

static void predict(objects *made) {
  CALL(shale_predict_file(made->context, test_path("run/model.safetensors"), test_path("part_*.nc"),
                          test_path("out.nc"), NULL));
}

TEST(memory_for_variables_in_files_of_their_own) {
  write_text("table.csv", "x,u,v\n1,2,3\n2,1,0\n3,5,1\n");
  train(context, "table: table.csv, columns: x, target: u");
  write_prediction(context, "part_u0.nc");
  write_prediction(context, "part_u1.nc");
  train(context, "table: table.csv, columns: x, target: v");
  write_prediction(context, "part_v0.nc");
  write_prediction(context, "part_v1.nc");

  train(context, "features: {file: part_*.nc, variables: [u, v]}, targets: 'part_u*.nc:u'");
  trials_run(predict);
}
