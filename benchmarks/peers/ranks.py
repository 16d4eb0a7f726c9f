"""Data-parallel training on two ranks of one thread, beside PyTorch's DDP on gloo, and beside two threads."""

import torch
import torch.distributed
import torch.multiprocessing

from peers import pytorch
from peers.dense import LARGE, samples
from peers.race import Race, seconds_of


def ddp_rank(
    rank: int, meeting_place: str, turns: "torch.multiprocessing.Queue", times: "torch.multiprocessing.Queue"
) -> None:
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{meeting_place}", rank=rank, world_size=2)
    x, y = (torch.tensor(array[rank::2]) for array in samples())
    model = pytorch.network(LARGE.widths, torch.nn.ReLU(inplace=True))
    model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True, static_graph=True)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    while turns.get():
        torch.distributed.barrier()
        times.put(seconds_of(lambda: pytorch.train_epoch(model, optimizer, x, y, LARGE.batch // 2)))
    torch.distributed.destroy_process_group()


def run(race: Race) -> None:
    spawn = torch.multiprocessing.get_context("spawn")
    turns, times = spawn.Queue(), spawn.Queue()
    ranks = torch.multiprocessing.spawn(ddp_rank, (str(race.folder / "gloo"), turns, times), nprocs=2, join=False)

    def ddp() -> float:
        turns.put(True)
        turns.put(True)
        return max(times.get(timeout=600), times.get(timeout=600))

    ddp()
    results = race.take_turns(
        {
            "ranks": LARGE.shale(race, "--threads", 1, ranks=2),
            "overlapped": LARGE.shale(race, "--threads", 1, "--set", "overlap=true", ranks=2),
            "threads": LARGE.shale(race, "--threads", 2),
            "DDP": ddp,
        }
    )
    turns.put(False)
    turns.put(False)
    ranks.join()
    race.report(f"epoch of {LARGE}, 2 ranks", results["ranks"], {"DDP": results["DDP"]})
    race.report("  the same", results["ranks"], {"Shale on 2 threads": results["threads"]})
    race.report("  the same", results["ranks"], {"Shale with `overlap: true`": results["overlapped"]})
