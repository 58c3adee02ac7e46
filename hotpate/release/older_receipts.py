"""Reads a receipt in format 1 as one in today's. The file itself stays as it is."""

from typing import Any

from hotpate.accounting.cost import gaussian_cost

Json = dict[str, Any]

_WRITING = ("teachers", "training", "selection")


def from_format_1(stored: Json) -> Json:
    count, clustering = stored["count"], stored.get("clustering")
    stages = [stage for stage in stored.get("stages", ()) if stage["name"] != "clustering"]
    if stored.get("teachers_records") is None and not stages:  # from before stages were listed
        stages = [{"name": "count", "sigma": count["sigma"]}] if count else []
        stages.append({"name": "teachers", "sigma": None})
    groups = stored["groups"]
    if clustering:  # its rounds add up to one Gaussian release, and its clusters are not labels
        sigma = clustering["sigma"] / clustering["rounds"] ** 0.5
        stages.insert(0, {"name": "clustering", "sigma": sigma})
        groups = [group | {"label": None, "topic": n} for n, group in enumerate(groups)]
    stages = [stage | {"rho": stage.get("rho") or _rho(stage["sigma"])} for stage in stages]
    paid = _rho(count["sigma"]) if count else 0.0
    if count and paid:
        paid += count.get("earlier_rho", 0)
        listed = sum(stage["rho"] for stage in stages if stage["name"] not in _WRITING)
        if paid - listed > 1e-6 * paid:  # format 1 did not list what a crash lost
            stages.append({"name": "lost", "sigma": None, "rho": paid - listed})
    return stored | {"stages": stages, "groups": groups, "statistics_rho": paid}


def _rho(sigma: float | None) -> float | None:
    return gaussian_cost(sigma, 1).rho if sigma else None
