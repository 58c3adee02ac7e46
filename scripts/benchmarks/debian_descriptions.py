"""Data for quality.py that is unlike BANKING77: Debian's one-line package descriptions.

    apt-cache dumpavail | python scripts/benchmarks/debian_descriptions.py DIR [--french FILE]

The label is the package's section. Each source package gives one text, since its binaries often
share a wording, and each section has about as many as a BANKING77 intent. FILE is the archive's
Translation-fr, which `apt-get update -o Acquire::Languages=fr` fetches. Its texts go in DIR/fr.
quality.py finds DIR if it is named debian and lies in its --data.
"""

import argparse
import csv
import email
import random
import sys
from collections import defaultdict
from email.message import Message
from pathlib import Path

SIZES = {"train.csv": 130, "test.csv": 40}


def _stanzas(text: str) -> list[Message]:
    return [*map(email.message_from_string, text.strip().split("\n\n"))]


def _write(packages: list[Message], descriptions: dict[str, str], out: Path) -> None:
    sections: dict[str, dict[str, str]] = defaultdict(dict)
    for package in packages:
        if text := descriptions.get(package["Package"]):
            source = (package["Source"] or package["Package"]).split()[0]
            sections[package["Section"]].setdefault(source, text.splitlines()[0])
    rng, needed = random.Random(0), sum(SIZES.values())
    chosen = {
        section: iter(rng.sample(sorted(texts.values()), needed))
        for section, texts in sorted(sections.items())
        if len(texts) >= needed
    }
    out.mkdir(parents=True, exist_ok=True)
    for name, size in SIZES.items():
        with (out / name).open("w", newline="", encoding="utf-8") as file:
            rows = [(next(texts), label) for label, texts in chosen.items() for _ in range(size)]
            csv.writer(file).writerows([("text", "category"), *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--french", type=Path)
    arguments, packages = parser.parse_args(), _stanzas(sys.stdin.read())
    english = {package["Package"]: package["Description"] for package in packages}
    _write(packages, english, arguments.out)
    if arguments.french:
        stanzas = _stanzas(arguments.french.read_text(encoding="utf-8"))
        french = {stanza["Package"]: stanza["Description-fr"] for stanza in stanzas}
        _write(packages, french, arguments.out / "fr")


if __name__ == "__main__":
    main()
