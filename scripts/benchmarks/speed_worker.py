"""Runs one job for speed.py, and takes a step each time that a line comes on standard input.

The first line holds the job's options. It prints each step's seconds, and at the end a summary.
"""

import json
import sys
import tempfile
import time
import warnings
from pathlib import Path

import psutil

import hotpate


class StepTimer:
    def __init__(self) -> None:
        self._began, self.peak_bytes = time.perf_counter(), 0

    def pause(self, stage: str, share: float) -> None:
        """Prints the seconds since the last pause, and waits for the next line."""
        print(json.dumps(time.perf_counter() - self._began), flush=True)
        # The system's figure for the peak would start at that of the parent process.
        self.peak_bytes = max(self.peak_bytes, psutil.Process().memory_info().rss)
        if not sys.stdin.readline():
            raise SystemExit
        self._began = time.perf_counter()


def main() -> None:
    timer, options = StepTimer(), json.loads(sys.stdin.readline())
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        receipt = hotpate.generate(**options, out=Path(folder, "out"), progress=timer.pause).receipt
    summary = {
        "tokens": sum(receipt["groups"][0]["yields"]),
        "records": receipt["records"],
        "blocks": receipt["groups"][0]["blocks"],
        "peak_gb": timer.peak_bytes / 1e9,
    }
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
