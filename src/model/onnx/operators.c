/* The table of the operators that are covered. */
#include "model/onnx/lowering.h"

#include <math.h>
#include <string.h>

#define FOLD(name, result)                                                                                             \
  static double fold_##name(double a, double b) { return result; }
// clang-format off
FOLD(add, a + b) FOLD(sub, a - b) FOLD(mul, a * b) FOLD(div, a / b) FOLD(neg, -a) FOLD(reciprocal, 1 / a)
FOLD(abs, fabs(a)) FOLD(floor, floor(a)) FOLD(ceil, ceil(a)) FOLD(round, nearbyint(a)) FOLD(sqrt, sqrt(a))
FOLD(exp, exp(a)) FOLD(log, log(a)) FOLD(sin, sin(a)) FOLD(cos, cos(a)) FOLD(tanh, tanh(a))
FOLD(sigmoid, 1 / (1 + exp(-a))) FOLD(softplus, fmax(a, 0) + log1p(exp(-fabs(a)))) FOLD(relu, a < 0 ? 0 : a)
FOLD(max, a > b || isnan(a) ? a : b) FOLD(min, a < b || isnan(a) ? a : b)
FOLD(equal, a == b) FOLD(less, a < b) FOLD(at_most, a <= b) FOLD(greater, a > b) FOLD(at_least, a >= b)
FOLD(not, a == 0) FOLD(and, a != 0 && b != 0) FOLD(or, a != 0 || b != 0) FOLD(xor, (a != 0) != (b != 0))
FOLD(add_abs, a + fabs(b)) FOLD(add_square, a + b * b)

#define TAKES(least, most) .least_inputs = (least), .most_inputs = (most)
#define ENTRYWISE(own, least, most, ...) {.name = (own), .lower = lower_entrywise, TAKES(least, most), .takes_repeats = true, .formula = __VA_ARGS__}
#define UNARY(own, ...) ENTRYWISE(own, 1, 1, __VA_ARGS__)
#define BINARY(own, ...) ENTRYWISE(own, 2, 2, __VA_ARGS__)
#define MANY(own, ...) ENTRYWISE(own, 1, MODEL_LAYER_LIMIT, __VA_ARGS__)
#define TRUTH .gives_truth = true, .exact = true
#define REDUCTION(own, ...) {.name = (own), .lower = lower_reduce, TAKES(1, 2), .attributes = "axes:I keepdims:i noop_with_empty_axes:i", .reduce = __VA_ARGS__}
#define OTHER(own, function, least, most, ...) {.name = (own), .lower = (function), TAKES(least, most), .attributes = __VA_ARGS__}

#define WINDOW "auto_pad:s=NOTSET|VALID|SAME_UPPER|SAME_LOWER kernel_shape:I pads:I strides:I "
#define RECURRENT "direction:s=forward|bidirectional hidden_size:i layout:i=0|1 "

static const operator_row rows[] = {
    UNARY("Abs", "abs(A)", .fold = fold_abs),
    UNARY("Acos", "acos(A)"),
    UNARY("Acosh", "acosh(A)"),
    UNARY("Asin", "asin(A)"),
    UNARY("Asinh", "asinh(A)"),
    UNARY("Atan", "atan(A)"),
    UNARY("Atanh", "atanh(A)"),
    UNARY("Ceil", "ceil(A)", .fold = fold_ceil),
    UNARY("Celu", "(#0 * elu(A / #0, 1))", .attributes = "alpha:f", .usual = {1}),
    UNARY("Cos", "cos(A)", .fold = fold_cos),
    UNARY("Cosh", "cosh(A)"),
    UNARY("Elu", "elu(A, #0)", .attributes = "alpha:f", .usual = {1}),
    UNARY("Erf", "erf(A)"),
    UNARY("Exp", "exp(A)", .fold = fold_exp),
    UNARY("Floor", "floor(A)", .fold = fold_floor),
    UNARY("HardSigmoid", "minimum(relu(#0 * A + #1), 1)", .attributes = "alpha:f beta:f", .usual = {0.2, 0.5}),
    UNARY("HardSwish", "(A * minimum(relu(A + 3), 6) / 6)"),
    UNARY("IsInf", "(abs(A) == inf)", .attributes = "detect_negative:i=1 detect_positive:i=1", TRUTH),
    UNARY("IsNaN", "(A != A)", TRUTH),
    UNARY("LeakyRelu", "leaky_relu(A, #0)", .attributes = "alpha:f", .usual = {0.01}),
    UNARY("Log", "log(A)", .fold = fold_log),
    UNARY("Mish", "(A * tanh(softplus(A)))"),
    UNARY("Neg", "neg(A)", .fold = fold_neg),
    UNARY("Not", "logical_not(A)", .fold = fold_not, TRUTH),
    UNARY("Reciprocal", "reciprocal(A)", .fold = fold_reciprocal),
    UNARY("Relu", "relu(A)", .fold = fold_relu),
    UNARY("Round", "round(A)", .fold = fold_round),
    UNARY("Selu", "(#1 * elu(A, #0))", .attributes = "alpha:f gamma:f", .usual = {1.6732632423543772, 1.0507009873554805}),
    UNARY("Shrink", "where(A < -#1, A + #0, where(A > #1, A - #0, 0))", .attributes = "bias:f lambd:f", .usual = {0, 0.5}),
    UNARY("Sigmoid", "sigmoid(A)", .fold = fold_sigmoid),
    UNARY("Sign", "sign(A)"),
    UNARY("Sin", "sin(A)", .fold = fold_sin),
    UNARY("Sinh", "sinh(A)"),
    UNARY("Softplus", "softplus(A)", .fold = fold_softplus),
    UNARY("Softsign", "softsign(A)"),
    UNARY("Sqrt", "sqrt(A)", .fold = fold_sqrt),
    UNARY("Swish", "(A * sigmoid(#0 * A))", .attributes = "alpha:f", .usual = {1}),
    UNARY("Tan", "tan(A)"),
    UNARY("Tanh", "tanh(A)", .fold = fold_tanh),
    UNARY("ThresholdedRelu", "where(A > #0, A, 0)", .attributes = "alpha:f", .usual = {1}),

    BINARY("Add", "(A + B)", .fold = fold_add),
    BINARY("Sub", "(A - B)", .fold = fold_sub),
    BINARY("Mul", "(A * B)", .fold = fold_mul),
    BINARY("Div", "(A / B)", .fold = fold_div),
    BINARY("Pow", "pow(A, B)", .fold = pow),
    BINARY("PRelu", "leaky_relu(A, B)"),
    BINARY("Equal", "(A == B)", .fold = fold_equal, TRUTH),
    BINARY("Less", "(A < B)", .fold = fold_less, TRUTH),
    BINARY("LessOrEqual", "(A <= B)", .fold = fold_at_most, TRUTH),
    BINARY("Greater", "(A > B)", .fold = fold_greater, TRUTH),
    BINARY("GreaterOrEqual", "(A >= B)", .fold = fold_at_least, TRUTH),
    BINARY("And", "logical_and(A, B)", .fold = fold_and, TRUTH),
    BINARY("Or", "logical_or(A, B)", .fold = fold_or, TRUTH),
    BINARY("Xor", "logical_xor(A, B)", .fold = fold_xor, TRUTH),
    ENTRYWISE("Where", 3, 3, "where(A, B, C)", .exact = true),
    MANY("Max", "maximum(A, B)", .fold = fold_max, .exact = true),
    MANY("Min", "minimum(A, B)", .fold = fold_min, .exact = true),
    MANY("Sum", "(A + B)", .fold = fold_add),
    MANY("Mean", "(A + B)", .reduce = "mean"),
    OTHER("Cast", lower_cast, 1, 1, "to:i saturate:i round_mode:s", .takes_repeats = true),
    OTHER("CastLike", lower_cast, 2, 2, "saturate:i round_mode:s", .takes_repeats = true),
    OTHER("Clip", lower_clip, 1, 3, ""),
    OTHER("Dropout", lower_dropout, 1, 3, "ratio:f seed:i"),
    OTHER("Gelu", lower_gelu, 1, 1, "approximate:s=none|tanh"),
    OTHER("Mod", lower_mod, 2, 2, "fmod:i=0|1"),

    OTHER("Constant", lower_constant, 0, 0, "value:t value_float:f value_floats:F value_int:i value_ints:I"),
    OTHER("ConstantOfShape", lower_constant_of_shape, 1, 1, "value:t"),
    OTHER("If", lower_if, 1, 1, "then_branch:g else_branch:g"),
    OTHER("Range", lower_range, 3, 3, ""),
    OTHER("Shape", lower_shape, 1, 1, "start:i end:i", .takes_repeats = true),
    OTHER("Size", lower_size, 1, 1, "", .takes_repeats = true),

    OTHER("Concat", lower_concat, 1, MODEL_LAYER_LIMIT, "axis:i", .takes_repeats = true),
    OTHER("Expand", lower_expand, 2, 2, "", .takes_repeats = true),
    OTHER("Flatten", lower_flatten, 1, 1, "axis:i"),
    OTHER("Gather", lower_gather, 2, 2, "axis:i"),
    OTHER("GatherND", lower_gather_rows, 2, 2, "batch_dims:i=0"),
    OTHER("Identity", lower_identity, 1, 1, "", .takes_repeats = true),
    OTHER("Reshape", lower_reshape, 2, 2, "allowzero:i=0|1"),
    OTHER("ScatterElements", lower_scatter_elements, 3, 3, "axis:i reduction:s=none"),
    OTHER("ScatterND", lower_scatter_rows, 3, 3, "reduction:s=none"),
    OTHER("Slice", lower_slice, 3, 5, ""),
    OTHER("Split", lower_split, 1, 2, "axis:i split:I num_outputs:i"),
    OTHER("Squeeze", lower_squeeze, 1, 2, "axes:I", .takes_repeats = true),
    OTHER("Tile", lower_tile, 2, 2, ""),
    OTHER("Transpose", lower_transpose, 1, 1, "perm:I", .takes_repeats = true),
    OTHER("Unsqueeze", lower_unsqueeze, 1, 2, "axes:I", .takes_repeats = true),

    OTHER("Gemm", lower_gemm, 2, 3, "alpha:f beta:f transA:i=0|1 transB:i=0|1"),
    OTHER("CumSum", lower_running_sum, 2, 2, "exclusive:i=0|1 reverse:i=0|1"),
    OTHER("Einsum", lower_einsum, 2, 2, "equation:s"),
    OTHER("MatMul", lower_matmul, 2, 2, ""),
    OTHER("GRU", lower_recurrence, 3, 6, RECURRENT "activations:S=Sigmoid|Tanh linear_before_reset:i=1"),
    OTHER("LSTM", lower_recurrence, 3, 8, RECURRENT "activations:S=Sigmoid|Tanh input_forget:i=0"),
    OTHER("RNN", lower_recurrence, 3, 6, RECURRENT "activations:S=Tanh|Relu"),

    OTHER("AveragePool", lower_pool, 1, 1, WINDOW "dilations:I=1 ceil_mode:i=0|1 count_include_pad:i=0|1", .reduce = "mean"),
    OTHER("MaxPool", lower_pool, 1, 1, WINDOW "dilations:I=1 ceil_mode:i=0|1 storage_order:i", .reduce = "max"),
    OTHER("Conv", lower_conv, 2, 3, WINDOW "dilations:I group:i"),
    OTHER("ConvTranspose", lower_conv_transpose, 2, 3, WINDOW "dilations:I group:i output_padding:I output_shape:I"),
    OTHER("DepthToSpace", lower_depth_to_space, 1, 1, "blocksize:i mode:s=DCR|CRD"),
    OTHER("SpaceToDepth", lower_space_to_depth, 1, 1, "blocksize:i mode:s=DCR|CRD"),
    OTHER("Pad", lower_pad, 2, 4, "mode:s=constant|reflect|edge|wrap"),
    OTHER("Resize", lower_resize, 1, 4,
          "mode:s=nearest|linear antialias:i=0 axes:I keep_aspect_ratio_policy:s=stretch exclude_outside:i=0 "
          "coordinate_transformation_mode:s=half_pixel|pytorch_half_pixel|align_corners|asymmetric "
          "nearest_mode:s=floor|round_prefer_floor|round_prefer_ceil cubic_coeff_a:f extrapolation_value:f"),

    REDUCTION("ReduceL1", "sum", .before = "abs(A)", .fold = fold_add_abs),
    REDUCTION("ReduceL2", "sum", .before = "square(A)", .after = "sqrt(A)", .fold = fold_add_square),
    REDUCTION("ReduceLogSum", "sum", .after = "log(A)"),
    REDUCTION("ReduceMax", "max", .fold = fold_max, .usual = {-INFINITY}),
    REDUCTION("ReduceMean", "mean", .fold = fold_add),
    REDUCTION("ReduceMin", "max", .before = "neg(A)", .after = "neg(A)", .fold = fold_min, .usual = {INFINITY}),
    REDUCTION("ReduceProd", NULL, .fold = fold_mul, .usual = {1}),
    REDUCTION("ReduceSum", "sum", .fold = fold_add),
    REDUCTION("ReduceSumSquare", "sum", .before = "square(A)", .fold = fold_add_square),
    OTHER("ReduceLogSumExp", lower_log_sum_exp, 1, 2, "axes:I keepdims:i noop_with_empty_axes:i"),
    OTHER("ArgMax", lower_arg_extreme, 1, 1, "axis:i keepdims:i select_last_index:i=0|1"),
    OTHER("ArgMin", lower_arg_extreme, 1, 1, "axis:i keepdims:i select_last_index:i=0|1", .before = "neg(A)"),
    OTHER("GlobalAveragePool", lower_global_pool, 1, 1, "", .reduce = "mean"),
    OTHER("GlobalMaxPool", lower_global_pool, 1, 1, "", .reduce = "max"),
    OTHER("LogSoftmax", lower_softmax, 1, 1, "axis:i", .reduce = "log_softmax"),
    OTHER("Softmax", lower_softmax, 1, 1, "axis:i", .reduce = "softmax"),
    OTHER("LpNormalization", lower_lp_norm, 1, 1, "axis:i p:i=1|2"),

    OTHER("BatchNormalization", lower_batch_norm, 5, 5, "epsilon:f momentum:f training_mode:i=0"),
    OTHER("GroupNormalization", lower_group_norm, 3, 3, "epsilon:f num_groups:i stash_type:i"),
    OTHER("InstanceNormalization", lower_instance_norm, 3, 3, "epsilon:f"),
    OTHER("LayerNormalization", lower_layer_norm, 2, 3, "axis:i epsilon:f stash_type:i"),
    OTHER("RMSNormalization", lower_rms_norm, 2, 2, "axis:i epsilon:f stash_type:i"),
};
// clang-format on

const operator_row *operator_find(const char *name) {
  for (int i = 0; i < COUNT(rows); i++)
    if (strcmp(rows[i].name, name) == 0) return &rows[i];
  return NULL;
}
