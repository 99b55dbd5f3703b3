"""The devices' default generators. For one seed they give the same numbers as the CPU's."""

from __future__ import annotations

from collections.abc import Iterable

import torch

from tilewright._npu.missing import refusing

from .._backend import backend
from .devices import Device, current_device, device_count, index_of

__getattr__ = refusing("torch.npu.random")

default_generators: list[torch.Generator] = []


def create_default_generators() -> None:
    for index in range(device_count()):
        generator = torch.Generator(f"npu:{index}")
        generator.seed()
        backend.set_default_generator(index, generator._cdata)
        default_generators.append(generator)


def manual_seed(seed: int) -> None:
    default_generators[current_device()].manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for generator in default_generators:
        generator.manual_seed(int(seed))


def seed() -> None:
    default_generators[current_device()].seed()


def seed_all() -> None:
    manual_seed_all(default_generators[0].seed())


def initial_seed() -> int:
    return int(default_generators[current_device()].initial_seed())


def get_rng_state(device: Device = "npu") -> torch.Tensor:
    return default_generators[index_of(device)].get_state()


def get_rng_state_all() -> list[torch.Tensor]:
    return [generator.get_state() for generator in default_generators]


def set_rng_state(new_state: torch.Tensor, device: Device = "npu") -> None:
    default_generators[index_of(device)].set_state(new_state)


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for generator, state in zip(default_generators, new_states):
        generator.set_state(state)
