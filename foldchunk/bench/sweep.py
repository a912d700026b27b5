"""Run each implementation on each subject, length and precision."""

import gc
import logging
import math
import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch

from foldchunk.base.errors import DoesNotFitError, FoldchunkError, InputError
from foldchunk.base.units import format_size
from foldchunk.base.version import versions_of
from foldchunk.bench.correctness import DECLINED, first_fault
from foldchunk.bench.kernel_trials import KernelTrials, kernel_of, samples_of
from foldchunk.bench.measuring import allocated_peak, clocked_seconds, held_bytes, measure_ceilings, repeated_seconds
from foldchunk.bench.network_trials import ATTENTION, BLOCK, MULTIPLICATION, NETWORK_SUBJECTS, PASS, NetworkTrials
from foldchunk.bench.peers import PEERS
from foldchunk.bench.plugin import Plugin, load_plugin
from foldchunk.bench.results import Ceilings, Row, Run, Status
from foldchunk.bench.traffic import real_bytes
from foldchunk.bench.trial import Implementation, Trial
from foldchunk.bench.whole_multiplication import UPDATE, update_work
from foldchunk.device.setup import choose_device, live_hardware, writable_kernel_cache
from foldchunk.kernels import TORCH, TRITON
from foldchunk.kernels.language import interpreting, triton
from foldchunk.kernels.samples import SAMPLES, make_sample
from foldchunk.planning.hardware import Card, Hardware
from foldchunk.planning.trace import META
from foldchunk.protein.limits import MAX_RESIDUES
from foldchunk.runtime.memory import host_free_bytes
from foldchunk.runtime.precision import PRECISIONS, full_precision_products
from foldchunk.runtime.sizes import PAIR
from foldchunk.runtime.workspace import is_out_of_memory
from foldchunk.settings.fold import Settings

log = logging.getLogger(__name__)

SUBJECTS = (*SAMPLES, *NETWORK_SUBJECTS)
OURS = (Implementation("triton", TRITON, fused=True), Implementation("torch", TORCH))
IMPLEMENTATIONS = tuple(implementation.name for implementation in (*OURS, *PEERS))
_DEFAULT_SUBJECTS = ("triangle_attention", MULTIPLICATION)
_ALWAYS_FITS = 128
_HOST_COPIES = 8  # The hungriest twin, the transition, holds about this many fp32 copies of its input.


@dataclass(frozen=True)
class Sweep:
    """A sweep says what to measure. A field that is left empty gets a default that suits the device."""

    subjects: tuple[str, ...] = ()
    lengths: tuple[int, ...] = ()
    precisions: tuple[str, ...] = ()
    implementations: tuple[str, ...] = ()  # A plug-in runs whether or not any is named.
    plugin: Path | None = None
    rows: int | None = None  # of a kernel's sample; None for as many as its length
    blocks: int | None = None  # in each stack of a pass; None for all
    seconds: float = 0.5  # of repeats for each row
    settings: Settings = field(default_factory=Settings)

    def __post_init__(self) -> None:
        require_known("subject", self.subjects, SUBJECTS)
        require_known("precision", self.precisions, tuple(PRECISIONS))
        require_known("implementation", self.implementations, IMPLEMENTATIONS)
        for flag, value in ("--rows", self.rows), ("--blocks", self.blocks), *(("--lengths", n) for n in self.lengths):
            if value is not None and not 1 <= value <= MAX_RESIDUES:
                raise InputError(f"{flag} must be from 1 to {MAX_RESIDUES:,}; got {value}.")
        if not 0 <= self.seconds < math.inf:
            raise InputError(f"--seconds must be at least 0; got {self.seconds}.")
        if self.settings.gpus > 1:
            raise InputError("A sweep runs on one device. benchmarks/scaling.py measures several.")


def require_known(kind: str, names: tuple[str, ...], known: tuple[str, ...]) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"There is no {kind} {name!r}. Choose from {', '.join(known)}.")


def run_sweep(sweep: Sweep, on_row: Callable[[Run], None]) -> Run:
    """Measure every row. `on_row` sees the run each time that it has grown."""
    device = choose_device(sweep.settings)
    hardware = live_hardware(sweep.settings, device, 1, 1)
    plugin = load_plugin(sweep.plugin) if sweep.plugin else None
    named_precisions = sweep.precisions
    sweep = _with_defaults(sweep, hardware, plugin)
    for precision in sweep.precisions:
        Hardware.of(hardware.card, replace(sweep.settings, precision=precision))  # Refuses what the card lacks.
    if triton is not None:
        writable_kernel_cache()
    date = datetime.now(UTC).isoformat(timespec="seconds")
    name = hardware.card.name if hardware.card.gpu else f"{platform.machine()} CPU, threads: {torch.get_num_threads()}"
    run = Run(name, _versions(), date, interpreting())
    bench = _Bench(sweep, device, hardware.card, plugin)
    with torch.no_grad(), full_precision_products():
        bench.check_plugin(named_precisions)
        for precision in sweep.precisions:
            run.ceilings[precision] = measure_ceilings(device, PRECISIONS[precision].dtype, sweep.seconds)
        for row in bench.rows(run.ceilings):
            log.info("%s, %s, %d, %s: %s", *row.case, row.implementation, row.status)
            run.rows.append(row)
            run.rows.sort(key=lambda row: (sweep.subjects.index(row.subject), row.precision, row.length))
            on_row(run)
    if not run.rows:
        raise InputError(f"{', '.join(sweep.implementations)} cannot run {', '.join(sweep.subjects)}.")
    return run


def own_failures(run: Run) -> list[Row]:
    """Return the rows in which our kernels or a plug-in went wrong. A peer's trouble is only reported."""
    peers = [peer.name for peer in PEERS]
    return [row for row in run.rows if row.status in (Status.WRONG, Status.FAILED) and row.implementation not in peers]


def _with_defaults(sweep: Sweep, hardware: Hardware, plugin: Plugin | None) -> Sweep:
    subjects: tuple[str, ...] = _DEFAULT_SUBJECTS
    if plugin:
        subjects = tuple(MULTIPLICATION if name == UPDATE else samples_of(name)[0] for name in plugin.functions)
    # On a CPU, flex_attention first spends long in a C++ compiler, so there it must be asked for.
    names = tuple(name for name in IMPLEMENTATIONS if name != "flex" or hardware.card.gpu)
    lengths = (24,) if interpreting() else (512, 1024) if hardware.card.gpu else (64, 128)
    return replace(
        sweep,
        subjects=sweep.subjects or subjects,
        lengths=sweep.lengths or lengths,
        precisions=sweep.precisions or (hardware.precision.name,),
        implementations=sweep.implementations or names,
    )


def _versions() -> dict[str, str]:
    cuda = {"cuda": torch.version.cuda} if torch.version.cuda else {}
    return {**versions_of("triton", "cuequivariance-torch", "trifast"), "torch": str(torch.__version__), **cuda}


class _Bench:
    def __init__(self, sweep: Sweep, device: torch.device, card: Card, plugin: Plugin | None) -> None:
        self._sweep, self._device, self._plugin = sweep, device, plugin
        self._kernel_trials = KernelTrials(device)
        self._network_trials = NetworkTrials(device, card, sweep.settings, sweep.blocks)
        self._triton_runs = triton is not None and (card.modern or (interpreting() and not card.gpu))

    def check_plugin(self, named: tuple[str, ...]) -> None:
        """Raise unless each function is right, and takes a case in each `named` precision, or else in any one."""
        if self._plugin is None:
            return
        if not any(self._plugged_in(subject) for subject in self._sweep.subjects):
            raise InputError(
                f"{self._sweep.plugin} defines {', '.join(self._plugin.functions)}, "
                f"which {', '.join(self._sweep.subjects)} does not call."
            )
        # A CPU's own precision is fp32, but a plug-in is meant for a GPU, where it will run in bf16.
        precisions = named or (self._sweep.precisions if self._device.type == "cuda" else ("fp32", "bf16"))
        for kernel, function in self._plugin.functions.items():
            declined = 0
            for precision in precisions:
                fault = first_fault(kernel, function, self._device, PRECISIONS[precision].dtype)
                declined += fault == DECLINED
                if fault is None:
                    log.info("%s in %s passed its checks in %s.", kernel, self._sweep.plugin, precision)
                elif fault == DECLINED and not named and declined < len(precisions):
                    log.warning("%s in %s declines every case in %s.", kernel, self._sweep.plugin, precision)
                else:
                    advice = "" if self._triton_runs else " Without a GPU, a Triton kernel needs TRITON_INTERPRET=1."
                    raise FoldchunkError(
                        f"{kernel} in {self._sweep.plugin} failed its check in {precision}, so nothing was timed: "
                        f"{fault.rstrip('.')}.{advice if ' raised ' in fault else ''}"
                    )

    def rows(self, ceilings: dict[str, Ceilings]) -> Iterator[Row]:
        """Yield each row as it is measured. Peers go last, since one illegal access ends all use of the GPU."""
        sweep = self._sweep
        for implementations_for in self._ours, self._plugged_in, self._peers:
            for subject, precision, length in product(sweep.subjects, sweep.precisions, sweep.lengths):
                for implementation in implementations_for(subject):
                    row = Row(subject, precision, length, implementation.name, Status.OK)
                    yield self._row_for(row, implementation, ceilings[precision])

    def _ours(self, subject: str) -> list[Implementation]:
        return [ours for ours in OURS if ours.name in self._sweep.implementations]

    def _plugged_in(self, subject: str) -> list[Implementation]:
        plugin, ours = self._plugin, TRITON if self._triton_runs else TORCH
        if plugin is None or (subject in SAMPLES and kernel_of(subject) not in plugin.functions):
            return []
        if subject == ATTENTION and not plugin.kernels:
            return []
        if subject == MULTIPLICATION and UPDATE in plugin.functions:
            return [Implementation(plugin.name, multiplication=partial(update_work, plugin.functions[UPDATE]))]
        kernels = replace(ours, **plugin.kernels) if subject in SAMPLES else plugin.backed_by(ours)
        return [Implementation(plugin.name, kernels, fused=self._triton_runs)]

    def _peers(self, subject: str) -> list[Implementation]:
        attends = subject in SAMPLES and kernel_of(subject) == "attention"
        named = [peer for peer in PEERS if peer.name in self._sweep.implementations]
        return [peer for peer in named if attends or (subject == MULTIPLICATION and peer.multiplication)]

    def _row_for(self, row: Row, implementation: Implementation, ceilings: Ceilings) -> Row:
        try:
            if self._device.type == "cuda":
                gc.collect()  # The last row's tensors may be held by a cycle.
                torch.cuda.empty_cache()
            return self._measured(row, self._trial(row, implementation), ceilings)
        except NotImplementedError as error:  # It is not installed, or is not made for this case.
            return replace(row, status=Status.UNAVAILABLE, note=_short_message(error) or "it declines this case")
        except Exception as error:  # Peers, plug-ins and compilers raise anything, and the other rows still count.
            if isinstance(error, MemoryError | DoesNotFitError) or is_out_of_memory(error):
                return replace(row, status=Status.OUT_OF_MEMORY, note=_short_message(error).partition(". GPU")[0])
            log.debug("%s failed", implementation.name, exc_info=True)
            return replace(row, status=Status.FAILED, note=f"{type(error).__name__}: {_short_message(error)}")

    def _trial(self, row: Row, implementation: Implementation) -> Trial:
        if implementation.fused and not self._triton_runs:
            raise NotImplementedError("it needs Triton and a GPU of sm_80 or later, or TRITON_INTERPRET=1 on a CPU")
        if row.subject in NETWORK_SUBJECTS:
            return self._network_trials.trial(row.subject, row.length, row.precision, implementation)
        case = row.subject, self._sweep.rows or row.length, row.length, PRECISIONS[row.precision].dtype
        if self._device.type == "cpu":
            _require_host_memory(*case)
        return self._kernel_trials.trial(*case, implementation)

    def _measured(self, row: Row, trial: Trial, ceilings: Ceilings) -> Row:
        error = trial.error if math.isfinite(trial.error) else None
        row = replace(row, size=trial.size, error=error, error_basis=trial.error_basis)
        if error is None or error > trial.error_limit:
            note = "a NaN or infinity" if error is None else f"the error may be at most {trial.error_limit:.1e}"
            return replace(row, status=Status.WRONG, note=note)
        warm_up = trial.work.warm_up or trial.work.run
        warm_up()
        peak = held_bytes(trial.work.operands) + allocated_peak(warm_up, self._device)
        timer = clocked_seconds if row.subject in (BLOCK, PASS) else repeated_seconds
        times = timer(trial.work.run, self._device, self._sweep.seconds)
        low, median, high = map(float, np.quantile(times, [0.25, 0.5, 0.75]))
        return replace(
            row,
            seconds=median,
            spread=(high - low) / median if len(times) > 1 else None,
            repeats=len(times),
            peak_bytes=peak,
            peak_z=peak / (row.length**2 * PAIR * PRECISIONS[row.precision].itemsize),
            flops=trial.flops,
            least_bytes=trial.least_bytes,
            compute_share=trial.flops / median / ceilings.flops_per_second,
            bandwidth_share=trial.least_bytes / median / ceilings.bytes_per_second,
        )


def _require_host_memory(name: str, rows: int, length: int, dtype: torch.dtype) -> None:
    """Refuse a sample that would not fit with the twin's copies, since the host would kill the process."""
    if max(rows, length) <= _ALWAYS_FITS:  # The first use of meta tensors costs over a second of imports.
        return
    sample = make_sample(name, rows, length, dtype, META)
    if (needed := _HOST_COPIES * real_bytes(sample.args) * 4 // dtype.itemsize) > host_free_bytes():
        raise DoesNotFitError(f"it may need {format_size(needed)}; try fewer --rows")


def _short_message(error: Exception) -> str:
    return " ".join(str(error).split())[:200]
