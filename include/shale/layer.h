/* Layers of the caller's own. Such a layer runs in `column` layout, and sees each rank's samples as plain arrays.
 * Its functions can give the reason for a failure with shale_error_set. On a GPU, the model's is current in them. */
#ifndef SHALE_LAYER_H
#define SHALE_LAYER_H

#include <shale/context.h>

typedef struct shale_layer shale_layer;

/* Called once, when the layer is added to a model: sets its width and adds its weights. */
typedef shale_status shale_layer_setup(shale_layer *layer, void *user);

/* The arrays are contiguous and column-major, in the model's dtype and on its device; `count` samples may be 0. Threads
 * may call it at once, for different samples, when the model predicts. */
typedef shale_status shale_layer_forward(const shale_layer *layer, void *user, int64_t count, const void *const *inputs,
                                         const void *const *weights, void *output);

/* Overwrites every gradient that is not NULL. Those of the weights are sums over these samples only. */
typedef shale_status shale_layer_backward(const shale_layer *layer, void *user, int64_t count,
                                          const void *const *inputs, const void *const *weights,
                                          const void *output_gradient, void *const *input_gradients,
                                          void *const *weight_gradients);

/* Makes `type` a layer type for this context's models, those it loads included. `backward` may be NULL if the layer is
 * never trained through. The name is copied. Collective. */
SHALE_API shale_status shale_layer_register(shale_context *context, const char *type, shale_layer_setup *setup,
                                            shale_layer_forward *forward, shale_layer_backward *backward, void *user);

/* An input's width, or 0 past the last input; and the output's. Local. */
SHALE_API int64_t shale_layer_input_width(const shale_layer *layer, int index);
SHALE_API int64_t shale_layer_width(const shale_layer *layer);

/* What its arrays hold, and where they lie: "cpu" or "cuda". Setup should refuse what it cannot serve. Local. */
SHALE_API shale_dtype shale_layer_dtype(const shale_layer *layer);
SHALE_API const char *shale_layer_device(const shale_layer *layer);

/* A number among the layer's options. A key that setup did not ask for is refused as unknown. Local. */
SHALE_API double shale_layer_option(const shale_layer *layer, const char *key, double fallback);

/* For setup: the output's width (default: the first input's). Local. */
SHALE_API void shale_layer_set_width(shale_layer *layer, int64_t width);

/* For setup: a weight stored as "<layer's name>.<key>"; one of a single column is a vector. Options:
 *   init: I        as in a job file (default: the layer's `init`, or uniform within 1 / sqrt(the first input's width))
 *   frozen: true   it is not trained, and its gradient is NULL
 * Local. */
SHALE_API void shale_layer_add_weight(shale_layer *layer, const char *key, int64_t rows, int64_t columns,
                                      const char *options);

#endif
