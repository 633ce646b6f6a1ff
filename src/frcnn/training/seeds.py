"""Randomness as a function of the seed and the step, which leaves the host's own alone."""

from contextlib import AbstractContextManager

import numpy as np
import torch


def seed_torch(device: torch.device, *numbers: int) -> None:
    """Seed the CPU and `device`, which must be current. `torch.manual_seed` seeds every GPU."""
    seed = int(np.random.SeedSequence(numbers).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def own_randomness(device: torch.device) -> AbstractContextManager[None]:
    """Afterwards, put back the generators that `seed_torch` sets."""
    if device.type == "cpu":
        return torch.random.fork_rng(devices=[])
    return torch.random.fork_rng([device], device_type=device.type)
