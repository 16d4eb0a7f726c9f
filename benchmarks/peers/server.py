"""Takes a peer's turns, in a process of its own, so that several builds of PyTorch can meet in one race.

Each line of its input is a JSON list: the threads, a module, a function that makes a contestant, and its arguments.
"""

import importlib
import json
import sys
import warnings

import torch

from peers.race import Contestant

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    known: dict[str, Contestant] = {}
    for line in sys.stdin:
        threads, module, function, *arguments = json.loads(line)
        torch.set_num_threads(threads)
        if line not in known:
            known[line] = getattr(importlib.import_module(module), function)(*arguments)
        print(known[line](), flush=True)
