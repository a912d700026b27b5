"""Describe the devices that a plan is for: a card profile, the live GPU, or the CPU."""

import math
import os
import platform
import re
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path

import platformdirs
import yaml

from foldchunk.base.errors import InputError
from foldchunk.base.units import GIB, MIB
from foldchunk.runtime.memory import free_bytes, host_free_bytes
from foldchunk.runtime.precision import PRECISIONS, Precision
from foldchunk.runtime.processors import cpu_cores, visible_gpus
from foldchunk.settings.fold import Settings
from foldchunk.settings.models import load_yaml

# Allowances, not measurements: the CUDA context with loaded kernels and cuBLAS's workspace, and NCCL's own.
CUDA_CONTEXT_BYTES, NCCL_BYTES = 3 * GIB // 2, GIB // 2
# NCCL's buffers for each other card of the node: a seventh of the 3.28 GB that the first all-to-all took on each of
# eight H100s in github.com/NVIDIA/nccl/issues/1685. A card of another node has fewer channels; that figure is assumed.
_NEAR_PEER_BYTES, _FAR_PEER_BYTES = 448 * MIB, 64 * MIB
GPUS_IN_A_NODE = 8
_AMPERE = 80
# Of one CPU core. The first gives the 90 GFLOP/s of products that were measured on a 2 GHz Xeon; the second is assumed.
_CORE_TFLOPS, _CORE_GBS = 0.125, 10


@dataclass(frozen=True)
class Card:
    name: str
    memory_gib: float
    capability: int  # 80 for compute capability 8.0; 0 for a CPU
    half_tflops: float = 312.0  # Unless a profile says otherwise, time estimates assume an A100.
    fp32_tflops: float = 19.5
    link_gbs: float = 25.0
    memory_gbs: float = 1555.0
    alias: str = ""  # of a live device: its profile's name, or what tells one CPU from another

    @property
    def kind(self) -> str:
        """Return the name that is shared by cards that take the same time for a pass."""
        return self.alias or self.name

    @property
    def gpu(self) -> bool:
        return self.capability > 0

    @property
    def pcie(self) -> bool:
        """Return whether this is the PCIe form of a model that also comes with NVLink."""
        return "pcie" in re.findall(r"[a-z0-9]+", self.name.lower())

    @property
    def modern(self) -> bool:
        """Return whether the card has bf16, and tensor cores that Triton 3 can use."""
        return self.capability >= _AMPERE


def user_cards_path() -> Path:
    return Path(os.environ.get("FOLDCHUNK_CARDS") or platformdirs.user_config_path("foldchunk") / "cards.yaml")


def cards() -> dict[str, Card]:
    known = {name: Card(name, **facts) for name, facts in load_yaml("cards.yaml").items()}
    path = user_cards_path()
    if not path.exists() and "FOLDCHUNK_CARDS" not in os.environ:
        return known
    try:
        for name, facts in (yaml.safe_load(path.read_bytes()) or {}).items():
            if not all(type(value) in (int, float) and value > 0 for value in facts.values()):
                raise ValueError(f"every value of {name} must be a positive number")
            if facts.get("capability", _AMPERE) < 50:
                raise ValueError(f"write the capability of {name} without its point: 80 for 8.0")
            known[str(name).lower()] = Card(str(name).lower(), **facts)
    except (OSError, yaml.YAMLError, AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot read the types of GPU in {path}: {error}. "
            f"An entry looks like `my-gpu: {{memory_gib: 23.5, capability: 86}}`."
        ) from error
    return known


def card_named(name: str) -> Card:
    known = cards()
    matches = [card for key, card in known.items() if key == name.lower()]
    matches = matches or [card for key, card in known.items() if key.split("-")[0] == name.lower() and not card.pcie]
    if len(matches) != 1:
        choices = ", ".join(card.name for card in matches or known.values())
        raise InputError(
            f"--gpu {name} names no single type of GPU. Choose from {choices}, or add it to {user_cards_path()}."
        )
    return matches[0]


@cache
def _cpu_model() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.machine()


def cpu_card(sharing: int = 1) -> Card:
    """Return the share of this host that one of `sharing` ranks has."""
    threads = os.environ.get("OMP_NUM_THREADS", "")
    cores = min(cpu_cores() / sharing, max(1, int(threads)) if threads.isdecimal() else math.inf)
    tflops, kind = _CORE_TFLOPS * cores, f"{_cpu_model()} x {cores:.3g}"
    return Card("cpu", host_free_bytes() / sharing / GIB, 0, tflops, tflops, 1, _CORE_GBS * cores, kind)


def gpu_card(index: int) -> Card:
    """Describe a live GPU, with the memory that other processes leave."""
    import torch

    from foldchunk.kernels.launch import capability_of

    properties, capability = torch.cuda.get_device_properties(index), capability_of(index)
    # Asking has already created part of the context, for which plans make their own allowance.
    memory = min(properties.total_memory, free_bytes(torch.device("cuda", index)) + GIB // 2) / GIB
    alike = [card for card in cards().values() if card.capability == capability]
    profile = min(alike, key=lambda card: abs(card.memory_gib * GIB - properties.total_memory), default=Card("", 0, 0))
    profile = replace(profile, link_gbs=Card.link_gbs)  # A card with no profile of its own is taken to be on PCIe.
    exact = profile_of(properties.name, properties.total_memory)
    alias = exact.name if exact else ""
    return replace(exact or profile, name=properties.name, memory_gib=memory, capability=capability, alias=alias)


def profile_of(device_name: str, total_bytes: int) -> Card | None:
    """Return the profile of that model with that memory. A MIG slice has none."""
    words = re.findall(r"[a-z0-9]+", device_name.lower())
    models = {*words, *map("".join, pairwise(words))}  # "RTX 4090" is rtx4090.
    named = [card for card in cards().values() if card.name.split("-")[0] in models and "mig" not in words]
    sized = [card for card in named if abs(card.memory_gib * GIB / total_bytes - 1) < 0.1]
    profile = min(sized, key=lambda card: card.pcie != ("pcie" in words), default=None)
    if profile and "pcie" in words and not profile.pcie:
        return replace(profile, link_gbs=min(profile.link_gbs, Card.link_gbs))
    return profile


def card_for(settings: Settings, gpu: str | None) -> Card:
    """Return the card that `gpu` names, or else this machine's device."""
    if gpu is not None and settings.device == "cpu":
        raise InputError("--gpu plans for a GPU, and --device cpu for the CPU. Give one of them.")
    if gpu is not None:
        return card_named(gpu)
    return gpu_card(0) if uses_gpu(settings) else cpu_card(settings.gpus)


def uses_gpu(settings: Settings) -> bool:
    if settings.device == "cuda" and not visible_gpus():
        raise InputError(
            "--device cuda, but PyTorch sees no GPU. `foldchunk doctor` says why; `plan --gpu NAME` needs none."
        )
    return settings.device != "cpu" and visible_gpus() > 0


@dataclass(frozen=True)
class Hardware:
    """Hardware is `ranks` equal devices, with the precision and kernels that they use."""

    card: Card
    ranks: int
    capacity: int  # bytes on each
    precision: Precision
    fused: bool  # Triton kernels

    @classmethod
    def of(cls, card: Card, settings: Settings, ranks: int | None = None) -> "Hardware":
        precision = settings.precision or ("bf16" if card.modern else "fp16" if card.gpu else "fp32")
        if card.gpu and not card.modern:
            if precision == "bf16":
                raise InputError(f"{card.name} has no bf16. Use --precision fp16 or fp32.")
            if settings.kernels == "triton":
                raise InputError(
                    f"The Triton kernels need compute capability 8.0, which {card.name} lacks. Use --kernels torch."
                )
        capacity = int(card.memory_gib * GIB)
        fused = settings.kernels == "triton" or (settings.kernels == "auto" and card.modern)
        return cls(
            card,
            ranks or settings.gpus,
            min(capacity, settings.memory_limit or capacity),
            PRECISIONS[precision],
            fused,
        )

    def with_ranks(self, ranks: int) -> "Hardware":
        """Return this hardware with so many ranks. On GPUs each has a card; on a CPU they divide cores and memory."""
        if self.card.gpu or ranks == self.ranks:
            return replace(self, ranks=ranks)
        card, share = self.card, self.ranks / ranks
        shared = ("memory_gib", "half_tflops", "fp32_tflops", "memory_gbs")
        card = replace(card, **{name: getattr(card, name) * share for name in shared})
        capacity, limited = int(card.memory_gib * GIB), self.capacity < int(self.card.memory_gib * GIB)
        return replace(self, card=card, ranks=ranks, capacity=min(self.capacity, capacity) if limited else capacity)

    @property
    def link_bytes(self) -> int:
        """Return NCCL's memory on each card."""
        near = min(self.ranks, GPUS_IN_A_NODE) - 1
        return NCCL_BYTES + near * _NEAR_PEER_BYTES + (self.ranks - 1 - near) * _FAR_PEER_BYTES if near else 0

    @property
    def context_bytes(self) -> int:
        return CUDA_CONTEXT_BYTES + self.link_bytes if self.card.gpu else 0

    @property
    def label(self) -> str:
        return f"{self.ranks} x {self.card.name}"
