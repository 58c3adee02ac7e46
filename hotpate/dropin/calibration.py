"""Checks an aggregator's options, and sets its noise. It sees only public values."""

from dataclasses import replace
from typing import NamedTuple

from hotpate.accounting.cost import UNLIMITED, Cost, affordable
from hotpate.config.kinds import COUNT, PENALTY, POSITIVE, SHARE, checked, whole
from hotpate.config.settings import Settings
from hotpate.dropin.sampled import PooledSampling, widest_blocks
from hotpate.errors import SettingsError
from hotpate.mechanisms.aggregators.gaussian import Gaussian
from hotpate.mechanisms.aggregators.gnmax import GNMax
from hotpate.mechanisms.blocks import TeacherSampling
from hotpate.mechanisms.protocol import BuiltIn, Mechanism, Sizing
from hotpate.mechanisms.registry import is_built_in, name_of
from hotpate.teachers.prompts.partition import Layout

_RATE = replace(
    SHARE, wanted="a number from 1e-9 to 1", accepts=lambda x: SHARE.accepts(x) and x >= 1e-9
)
_ROUNDING = 1 + 1e-9


class SampledQueries(NamedTuple):
    rate: float
    queries: int | None  # None: as many as the budget pays for


def checked_test(
    kind: type[Mechanism], test_sigma: float | None, threshold: float | None
) -> tuple[float | None, float | None]:
    """Checks and returns σ₁ and T. Only gnmax allows T = 0, which turns its test off."""
    if threshold is not None:
        threshold = checked(
            "threshold", PENALTY if issubclass(kind, GNMax) else POSITIVE, threshold
        )
    if test_sigma is None:
        return None, threshold
    if "test_sigma" not in kind.options:
        raise SettingsError(f"{name_of(kind)} does not take `test_sigma`; leave it out")
    if threshold == 0:
        raise SettingsError("threshold=0 is plain GNMax, which has no test; leave out `test_sigma`")
    return checked("test_sigma", POSITIVE, test_sigma), threshold


def gnmax_cost(
    queries: int,
    answers: int | None,
    sigma: float,
    test_sigma: float | None,
    threshold: float | None,
    layout: Layout,
) -> Cost:
    queries = checked("queries", COUNT, queries)
    answers = queries if answers is None else checked("answers", whole(1, queries), answers)
    test_sigma, threshold = checked_test(GNMax, test_sigma, threshold)
    if threshold == 0 and answers < queries:
        raise SettingsError("plain GNMax answers every query; leave out `answers`")
    sigma = checked("sigma", POSITIVE, sigma)
    sizing = Sizing(layout, 1, UNLIMITED, sigma=sigma, test_sigma=test_sigma, threshold=threshold)
    return GNMax.calibrate(sizing).least_cost(queries, answers)


def checked_sampling(
    rate: float | None, queries: int | None, settings: Settings, threshold: float | None
) -> SampledQueries | None:
    """Checks `sampling_rate` and `max_attempts`, and refuses a sample that has no proven price."""
    if rate is None:
        return None
    kind, name = settings.aggregation.aggregator, settings.aggregation.name
    if kind.spends_delta or not kind.is_private:
        raise SettingsError(
            f"`sampling_rate` needs an aggregator that costs ρ alone, and {name} does not; "
            "use argmax, guided, weighted or gnmax"
        )
    if not settings.budget().is_finite:
        raise SettingsError("`sampling_rate` needs a finite ε; give one, or leave the rate out")
    reads_once = issubclass(kind, Gaussian) or (kind is GNMax and threshold == 0)
    if settings.aggregation.layout == "pooled" and not (is_built_in(kind) and reads_once):
        raise SettingsError(
            f"{name} has no price for a sample of pooled teachers; use argmax, guided, weighted, "
            'or gnmax with threshold=0, or give layout="solo" if each teacher is one person'
        )
    if queries is not None:
        queries = checked("max_attempts", COUNT, queries)
    elif not is_built_in(kind):
        raise SettingsError(f"with `sampling_rate`, {name} needs `max_attempts`")
    return SampledQueries(checked("sampling_rate", _RATE, rate), queries)


def calibrate_sampled(
    kind: type[Mechanism], ensemble: Sizing, wanted: SampledQueries, orders: tuple[float, ...]
) -> tuple[Mechanism, TeacherSampling]:
    """The mechanism for one query's sample, and the blocks that fit in the cap of `ensemble`."""
    priced = PooledSampling if ensemble.layout == "pooled" else TeacherSampling
    rho, (rate, queries) = ensemble.cap.rho, wanted
    sizing = replace(ensemble, teachers=max(1, round(rate * ensemble.teachers)))
    if queries and not (ensemble.sigma and is_built_in(kind)):
        sampling = widest_blocks(priced, rho, rate, queries, orders)
        sizing = replace(sizing, max_attempts=1 if "max_attempts" in kind.options else None)
    else:
        usual = kind.calibrate(sizing)
        assert isinstance(usual, BuiltIn)
        sampling = priced(rate, usual.least_cost(1, 1).rho * _ROUNDING, 1, orders)
        paid = affordable(sampling.block_cost, rho)
        sampling = replace(sampling, blocks=min(paid, queries or paid))
    return kind.calibrate(replace(sizing, cap=Cost(sampling.block_rho))), sampling
