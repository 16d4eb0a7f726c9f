/* shale predict: a model's outputs for the rows of a file. */
#include "cli/job.h"

static const flag flags[] = {
    {"features", "FILE", "a row for each sample or node", .required = true, .substitute = "input"},
    {"out", "FILE", "where the outputs go: .npy, .nc, or .csv, which also has ids and class names", .required = true,
     .substitute = "output"},
    {"input", "NAME=FILE", "the rows of one of several inputs; --features serves the others", .repeats = true},
    {"output", "NAME=FILE", "where one of several outputs goes", .repeats = true},
    {"probabilities", NULL, "write a classifier's probabilities, and not its logits"},
    {"edges", "FILE", "the graph, for a model with graph layers"},
    {"edge-features", "FILE", "a row for each edge (default: the further columns of --edges)"},
    {"weights", "FILE", "a safetensors state_dict, when MODEL is a job file"},
    {"id", "COLUMN", "a column of the table to carry along (default: the one named in training)"},
    {"verbatim", NULL, "put no apostrophe before ids and names that a spreadsheet would run, such as =x"},
    {"variables", "U,V", "those of a NetCDF or HDF5 file that are the channels (default: as in training)"},
    {"steps", "N", "feed the output back to the input, and write the next N states of each sample"},
    {"lengths", "FILE", "the length of each sequence; what lies past it is not read, and gives 0"},
    {"mask", "FILE", "a weight for each cell of a field; those of 0 may hold NaN, and are read as 0"},
    {"layout", "L", "column (default); element for a model, or domain for a grid, too large for one rank; or auto"},
    {"split", "PxQ", "the parts along each axis in domain layout (default: those with the least halo)"},
    {"dtype", "T", "float32 or float64 (default: the model's)"},
    CLI_READ_FLAG,
    {0},
};

enum { FIRST_OPTION = 4 }; /* from there up to --read, a flag is the library's option of that name */

static shale_status run(invocation *call) {
  option_text options = {0};
  for (const flag *known = flags + FIRST_OPTION; known[1].name; known++) cli_pass_flag(&options, call, known->name);
  shale_status status = cli_pass_pairs(&options, call, "input", "inputs");
  if (status == SHALE_OK) status = cli_pass_pairs(&options, call, "output", "outputs");
  if (status == SHALE_OK) status = cli_pass_read(&options, call);
  if (status != SHALE_OK) return status;
  return shale_predict_file(call->context, call->operands[0], cli_flag(call, "features"), cli_flag(call, "out"),
                            options.text);
}

const command predict_command = {
    .name = "predict",
    .operands = "MODEL",
    .summary = "Write a model's outputs for the rows of a file",
    .details = "MODEL is the model.safetensors that train wrote, an .onnx file, or a job file with --weights.",
    .example = "shale predict run/model.safetensors --features new.csv --out predictions.csv",
    .least_operands = 1,
    .most_operands = 1,
    .flags = flags,
    .run = run,
};
