"""Audits every private aggregator, as it is and with each planted fault, and prints a table.

python scripts/checks/audit_all.py [FLAGS FOR hotpate audit]
"""

import json
import subprocess
import sys

AGGREGATORS = ["guided", "blend", "argmax", "weighted", "gnmax", "between", "sparse"]
CASES = {
    "solo": "--layout solo",
    "pooled": "--layout pooled",
    "a quarter of the noise": "--layout pooled --fault quarter-noise",
    "noise on voted tokens only": "--layout solo --fault voted-only",
    "pooled, priced as solo": "--layout pooled --fault priced-as-solo",
}
SAMPLE_FAULTS = ["reused-sample", "hashed-sample", "released-size"]


def cell(flags: str) -> str:
    command = [sys.executable, "-m", "hotpate", "audit", "--json", *flags.split(), *sys.argv[1:]]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    epsilon, ratio = result["epsilon_lower_bound"], result["rho_lower_bound"] / result["rho"]
    bounds = [_bold_if_above(epsilon, result["epsilon"]), _bold_if_above(ratio, 1)]
    if result["epsilon0"]:
        bounds.append(_bold_if_above(result["epsilon0_lower_bound"] / result["epsilon0"], 1))
    return " / ".join(bounds)


def _bold_if_above(bound: float, claim: float) -> str:
    return f"**{bound:.2f}**" if bound > claim else f"{bound:.2f}"


def print_sampled_teachers() -> None:
    print("\n--attack sampled-teachers:", cell("--attack sampled-teachers"), flush=True)
    for fault in SAMPLE_FAULTS:
        print(f"  with {fault}", cell(f"--attack sampled-teachers --fault {fault}"), flush=True)


def main() -> None:
    print("| aggregator |", " | ".join(CASES), "|")
    print("|---" * (1 + len(CASES)) + "|")
    for name in AGGREGATORS:
        cells = [cell(f"--aggregator {name} {flags}") for flags in CASES.values()]
        print(f"| `{name}` |", " | ".join(cells), "|", flush=True)
    individual = "--aggregator sparse --individual-charging"
    honest, quarter = cell(individual), cell(f"{individual} --fault quarter-noise")
    print(f"| `sparse`, individual | {honest} | | {quarter} | | |")
    honest, broken = cell("--attack looks"), cell("--attack looks --fault free-looks")
    print(f"\n--attack looks: {honest}, and with free-looks {broken}")
    print_sampled_teachers()


if __name__ == "__main__":
    main()
