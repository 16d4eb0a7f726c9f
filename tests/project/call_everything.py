"""call_everything.py LIBRARY: calls each function of the public headers, on every rank, with traps on.

It takes the functions from the headers, so a new one is covered as it is added, or stops this script for lack of
arguments. Each is called with sound arguments, NaN among the values, and then with each pointer NULL. The last line
that is printed names the call that crashed.
"""

import ctypes
import os
import sys
from ctypes import byref, c_double, c_int, c_int64, c_void_p
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "scripts/api"))
from headers import functions

SHALE = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
MATHS = ctypes.CDLL("libm.so.6")
ALL_EXCEPTIONS = 0x3D if os.uname().machine == "x86_64" else 0x1F
INPUT_ERROR = 1
NAN = float("nan")
FUNCTIONS = {function.name.removeprefix("shale_"): function for function in functions()}
NUMBERS = {"int64_t": c_int64, "double": c_double}

# The pointers that may be NULL. Any other must be refused.
OPTIONAL = {
    *((name, "options") for name in FUNCTIONS),
    *((name, "graph") for name in FUNCTIONS if not name.startswith("graph")),
    ("error_set", "message"),
    ("layer_register", "backward"),
    ("layer_register", "user"),
    ("trainer_forward", "targets"),
    ("trainer_forward", "outputs"),
    ("trainer_backward", "output_gradients"),
    ("model_set_mask", "mask"),
    ("model_set_lengths", "lengths"),
    *((name, parameter) for name in ("field_put", "field_get") for parameter in ("ghosts", "strides")),
    ("matrix_wrap_scalapack", "data"),  # where a rank has no entry
}
RESULTS = {"result", "value"}


def c_type(declared):
    return c_void_p if "*" in declared else NUMBERS.get(declared, c_int)


def call(name, *arguments):
    """The caller's traps must be on afterwards as before, and no flag raised."""
    function, declared = getattr(SHALE, f"shale_{name}"), FUNCTIONS[name]
    function.argtypes = [c_type(parameter.type) for parameter in declared.parameters]
    function.restype = c_type(declared.result)
    MATHS.feclearexcept(ALL_EXCEPTIONS)
    MATHS.feenableexcept(ALL_EXCEPTIONS)
    traps = MATHS.fegetexcept()
    result = function(*arguments)
    flags, traps_after = MATHS.fetestexcept(ALL_EXCEPTIONS), MATHS.fedisableexcept(ALL_EXCEPTIONS)
    assert (flags, traps_after) == (0, traps), name
    return result


def succeed(name, *arguments):
    assert call(name, *arguments) == 0, ctypes.string_at(call("error_message"))


def make(name, *arguments):
    made = c_void_p()
    succeed(name, *arguments, byref(made))
    return made.value


def array(kind, *values):
    return (kind * len(values))(*values)


class World:
    """Fresh objects of every kind, and the arguments that suit each function."""

    def __init__(self):
        self.context = make("context_create_fortran", 0, b"threads: 1")
        self.x, self.y = (make("matrix_create", self.context, 2, 2, b"dtype: float64") for _ in "xy")
        self.data = array(c_double, 1, 2, 3, 4)
        self.model = make("model_create", self.context, None)
        self.tensor = call("input", self.model, 1, array(c_int64, 2), None)
        call("dense", self.tensor, 2, None)
        self.trainer = make("trainer_create", self.model, b"loss: mse, schedule: {type: cosine, epochs: 3}")

    def handle(self, kind, name, parameter):
        context = self.context
        if kind == "shale_matrix" and name == "matrix_rebind":
            return make("matrix_wrap_columns", context, 1, 2, 2, self.data, 2, None)
        if kind == "shale_matrix" and name == "matrix_reduce_each" and parameter == "result":
            return make("matrix_create", context, 1, 2, None)
        if kind == "shale_matrix" and name == "matrix_gemm":
            return make("matrix_create_like", self.x, None)
        if kind == "shale_matrix" and parameter in ("field", "mask"):
            return make("field_create", self.handle("shale_grid", name, "grid"), 1, 1, None)
        makers = {
            "shale_grid": lambda: make("grid_create", context, 1, array(c_int64, RANKS), None, None),
            "shale_context": lambda: context,
            "shale_matrix": lambda: self.y if parameter in ("to", "y", "output") else self.x,
            "shale_model": lambda: self.model,
            "shale_tensor": lambda: self.tensor,
            "shale_trainer": lambda: self.trainer,
            "shale_transfer": lambda: make("transfer_create", self.x, self.y, None),
            "shale_workspace": lambda: make("workspace_create", self.model, b"dtype: float64"),
            "shale_job": lambda: make("job_load", context, b"job.yaml", None),
            "shale_graph": lambda: make("graph_read", context, b"edges.txt", 2 * RANKS, None),
        }
        return makers[kind]() if kind != "shale_graph" or name.startswith("graph") else None

    def argument(self, name, parameter):
        kind, label = parameter.type.removeprefix("const ").split()[0], parameter.name
        special = SPECIAL.get(name, {})
        if label in special:
            return special[label]
        if "*" not in parameter.type:
            return {"double": 0.3, "shale_dtype": 1, "int64_t": 2, "MPI_Fint": 0}.get(kind, 1)
        if label in ("options", "user", "observer", "handler", "stream") or kind == "shale_layer":
            return None
        if parameter.type.endswith("**"):
            return byref(c_void_p())
        if parameter.type.endswith("*const *"):
            return array(c_void_p, ctypes.addressof(self.data) if kind == "void" else self.handle(kind, name, label))
        if kind in ("void", "double", "int"):
            return array(c_double, 1, 2, 3, 4)
        if kind == "int64_t":
            return array(c_int64, 0, 1, 2)
        return self.handle(kind, name, label)

    def prepare(self, name):
        """Takes the earlier parts of a step, and makes scores that are NaN."""
        x = array(c_void_p, self.x)
        if name in ("trainer_backward", "trainer_update", "trainer_gradient"):
            succeed("trainer_forward", self.trainer, None, x, None, None)
        if name in ("trainer_update", "trainer_gradient"):
            succeed("trainer_backward", self.trainer, x)
        if name in ("trainer_evaluate", "model_predict", "matrix_reduce", "matrix_write", "matrix_apply"):
            succeed("matrix_set", self.x, 0, 0, NAN)


SHALE.MPI_Init(None, None)
RANKS = call("context_ranks", make("context_create_fortran", 0, None))
RANK = call("context_rank", make("context_create_fortran", 0, None))
if RANK == 0:
    Path("edges.txt").write_text("0 1\n1 0\n")
    Path("x.csv").write_text("0.1,1e-320\n3,4e30\n")
    Path("job.yaml").write_text(
        "data: {generate: mesh, size: 27, features: 2, classes: 2, normalize: standard}\n"
        "model: [{type: gcn, units: 2}]\nloss: mse\nepochs: 2\n"
    )
first = World()
succeed("model_save", first.model, b"model.safetensors")
succeed("job_train", make("job_load", first.context, b"job.yaml", None), b"run", b"force: true")
succeed("trainer_save", first.trainer, b"checkpoint.safetensors")

NOTHING = ctypes.CFUNCTYPE(c_int)(lambda: 0)
FIELD = {"dimensions": 1, "extents": array(c_int64, 2), "strides": array(c_int64, 1)}
SPECIAL = {
    "error_set": {"status": 0, "message": b"text"},
    "context_agree": {"status": 0},
    "context_property": {"key": b"blas"},
    "context_counter": {"key": b"peak_memory"},
    "matrix_wrap_scalapack": {"descriptor": array(c_int, 1, 0, 2, 2, 2, 2, 0, 0, 2)},
    "matrix_view": {"first_row": 0, "first_column": 0},
    "matrix_get": {"row": 0, "column": 0},
    "matrix_set": {"row": 0, "column": 0},
    "matrix_gather": {"root": -1},
    "matrix_scatter": {"root": -1},
    "matrix_fill_uniform": {"high": 1e300},
    "matrix_apply": {"expression": b"log(a) / 0.1"},
    "matrix_read": {"path": b"x.csv", "options": b"dtype: float32"},
    "matrix_write": {"path": b"written.csv"},
    "file_describe": {"path": b"x.csv"},
    "grid_create": {"sizes": array(c_int64, RANKS), "first": array(c_int64, RANK), "count": array(c_int64, 1)},
    "grid_resize": {"sizes": array(c_int64, 5)},
    "field_put": {"sample": 0, "channel": 0},
    "field_get": {"sample": 0, "channel": 0},
    "pack": FIELD | {"feature_dtype": 0},
    "unpack": FIELD | {"field_dtype": 0},
    "model_load": {"path": b"model.safetensors"},
    "model_load_weights": {"path": b"model.safetensors"},
    "model_save": {"path": b"saved.safetensors"},
    "model_tensor": {"name": b"input"},
    "model_weight": {"name": b"0.bias"},
    "model_set_normalization": {"name": b"input", "deviation": array(c_double, 1e-300, 0.1)},
    "model_fit_normalization": {"name": b"input"},
    "layer_add": {"type": b"elu"},
    "graph_create": {"sources": array(c_int64, 0, 1), "targets": array(c_int64, 1, 0)},
    "graph_create_partitioned": dict.fromkeys(["ids", "sources", "targets"], array(c_int64, 2 * RANK, 2 * RANK + 1)),
    "graph_read": {"path": b"edges.txt"},
    "job_load": {"path": b"job.yaml"},
    "job_set": {"key": b"optimizer.lr", "value": b"0.1"},
    "job_train": {"folder": b"run", "options": b"force: true"},
    "job_evaluate": {"model": b"run/model.safetensors"},
    "job_metric": {"key": b"epoch"},
    "job_partition": {"parts": 2, "path": b"parts.txt"},
    "predict_file": {"model": b"model.safetensors", "features": b"x.csv", "output": b"y.csv"},
    "layer_register": {"type": b"own", "setup": NOTHING, "forward": NOTHING, "backward": NOTHING},
    "layer_option": {"key": b"gain"},
    "layer_add_weight": {"key": b"weight"},
    "operator_check": {"name": b"log"},
    "operator_arity": {"name": b"log"},
    "operator_register": {"descriptor": None},
    "trainer_create": {"options": b"loss: huber, optimizer: {type: adam, lr: 0.1}"},
    "trainer_metric": {"key": b"learning_rate"},
    "trainer_gradient": {"name": b"0.bias"},
    "trainer_save": {"path": b"saved.safetensors"},
    "trainer_load": {"path": b"checkpoint.safetensors"},
    "text_destroy": {"text": None},
}
# These cannot succeed here: there is no GPU, no descriptor of an operator, and no MPI_Comm that ctypes could pass.
FAILING = {"context_set_stream", "operator_register"}


def try_call(name, missing=None, only_here=False):
    function = FUNCTIONS[name]
    print(name, missing, flush=True)
    world = World()
    world.prepare(name)
    arguments = [world.argument(name, parameter) for parameter in function.parameters]
    if missing and (not only_here or RANK == RANKS - 1):
        arguments[[parameter.name for parameter in function.parameters].index(missing)] = None
    status = call(name, *arguments)
    if function.result != "shale_status" or name in FAILING:
        return
    if not missing:
        assert status == 0, ctypes.string_at(call("error_message"))
    elif (name, missing) not in OPTIONAL:
        assert status == INPUT_ERROR


# These send no message, so they cannot tell the other ranks.
SILENT = {"model_weight", "trainer_metric"}
for name, function in FUNCTIONS.items():
    if name == "context_create":
        continue
    try_call(name)
    for parameter in function.parameters:
        if "*" not in parameter.type or parameter.name == "options":
            continue
        try_call(name, parameter.name)
        is_result = parameter.type.endswith("**") or (parameter.type == "double *" and parameter.name in RESULTS)
        if is_result and "Collective" in function.comment and name not in SILENT and RANKS > 1:
            try_call(name, parameter.name, only_here=True)
print("all called", flush=True)
SHALE.MPI_Finalize()
