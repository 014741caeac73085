"""Selects the torch device, seeds its generator, and divides CPU threads among tasks."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Barrier

import torch

from learning.training.torch_compat import cpu_supports_bfloat16


def select_torch_device(name: str) -> torch.device:
    """Return the device for `auto`, `cpu` or `cuda`. A GPU is configured for deterministic, full float32 results."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise ValueError("processor is cuda, but torch finds no CUDA GPU")
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda")


def has_bfloat16(torch_device: torch.device) -> bool:
    """Return whether the hardware supports bfloat16. Emulated bfloat16 is slower than float32."""
    if torch_device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return cpu_supports_bfloat16()


@contextmanager
def use_torch_seed(seed: int, torch_device: torch.device) -> Iterator[None]:
    """Seed torch's global generators for the CPU and `torch_device`, and restore their states on exit."""
    is_cuda = torch_device.type == "cuda"
    with torch.random.fork_rng(devices=[torch_device] if is_cuda else []):
        torch.default_generator.manual_seed(seed)
        if is_cuda:
            torch.cuda.manual_seed(seed)
        yield


def get_thread_count(torch_device: torch.device) -> int:
    return torch.get_num_threads() if torch_device.type == "cpu" else 1


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], torch_device: torch.device
) -> Iterator[Result]:
    """Apply `function` to `items` concurrently, with torch's CPU threads divided among them. Results are in order.

    For small networks, one core per item is faster than all cores per operation, and it does not stall when another
    process occupies a core.
    """
    thread_count = get_thread_count(torch_device)
    worker_count = min(thread_count, len(items))
    if worker_count <= 1:
        return map(function, items)
    return _get_thread_pool(worker_count, thread_count).map(function, items)


@cache
def _get_thread_pool(worker_count: int, thread_count: int) -> ThreadPoolExecutor:
    """Return a pool whose workers each use an equal fraction of torch's `thread_count` threads."""
    start_barrier = Barrier(worker_count)

    def initialise_worker(_: int) -> None:
        torch.get_num_threads()  # a thread's first call copies the process's count, which would undo the next line
        torch.set_num_threads(thread_count // worker_count)
        start_barrier.wait()

    pool = ThreadPoolExecutor(worker_count)
    list(pool.map(initialise_worker, range(worker_count)))
    torch.set_num_threads(thread_count)  # the workers also changed the count that later threads start with
    return pool
