/* All of Shale. */
#ifndef SHALE_SHALE_H
#define SHALE_SHALE_H

#include <shale/base.h>
#include <shale/context.h>
#include <shale/field.h>
#include <shale/graph.h>
#include <shale/io.h>
#include <shale/job.h>
#include <shale/layer.h>
#include <shale/matrix.h>
#include <shale/model.h>
#include <shale/operator.h>
#include <shale/trainer.h>

#endif
