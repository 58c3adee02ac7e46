"""The datasets of compare.py. Their subsets and sizes were fixed before each was run."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from quality_data import INTENTS, Records, read_rows

SECTIONS = ["editors", "fonts", "games", "graphics", "mail", "math", "net", "sound"]
MAJORITY, MINORITY = "restaurants", "banking"


@dataclass(frozen=True)
class Dataset:
    """The judge of topics learns from all of `train`. The rows under `labels` are private."""

    describe: str
    train: Records
    test: Records
    labels: list[str]
    num_records: int
    max_tokens: int
    epsilons: tuple[int, ...] = (4, 1)
    is_labelled: bool = True  # if not, the writers get texts alone
    fewer: dict[str, int] = field(default_factory=dict)  # records, for the slowest writers

    @property
    def private(self) -> Records:
        return [row for row in self.train if row["label"] in self.labels]

    @property
    def held_out(self) -> Records:
        return [row for row in self.test if row["label"] in self.labels]


def _files(folder: Path, column: str = "label") -> tuple[Records, Records]:
    return read_rows(folder / "train.csv", column), read_rows(folder / "test.csv", column)


def _labelled(rows: Records, label: str) -> Records:
    return [row | {"label": label} for row in rows]


def datasets(data: Path, debian: Path | None) -> dict[str, Dataset]:
    articles, venues, notes = (_files(data / name) for name in ("dbpedia", "e2e", "mts_notes"))
    queries = _files(data / "banking77", "category")
    classes = sorted({row["label"] for row in articles[0]})
    dbpedia = Dataset("Opening sentences of encyclopedia articles", *articles, classes, 56, 32)
    halved = dict.fromkeys(("hot", "hot_no_topics", "blend_no_topics", "invink", "dpsda"), 28)
    # BANKING77 is in order of its intents, so a file's first rows are of one kind.
    train, test = (
        _labelled(many[: 19 * size], MAJORITY) + _labelled(few[:size], MINORITY)
        for many, few, size in zip(venues, queries, (100, 40), strict=True)
    )
    kinds, sections = ["coffee shop", "pub", "restaurant"], ["GENHX", "FAM/SOCHX", "PASTMEDICALHX"]
    batches = {"invink": 16}  # so that each record has the 16 to 32 references that it asks for
    found = {
        "dbpedia": replace(dbpedia, fewer=halved | {"cold": 14}),
        "dbpedia_long": replace(dbpedia, max_tokens=64, epsilons=(4,)),
        "e2e": Dataset(
            "Descriptions of places to eat and drink", *venues, kinds, 24, 32, fewer={"cold": 12}
        ),
        "mts_notes": Dataset("Sections of clinical notes", *notes, sections, 18, 32),
        "banking77": Dataset(
            "Customer support messages", *queries, INTENTS, 48, 32, (8, 4, 1), fewer=batches
        ),
        "unlabelled": replace(dbpedia, max_tokens=16, epsilons=(4,), is_labelled=False),
        "unlabelled_long": replace(dbpedia, num_records=112, epsilons=(4,), is_labelled=False),
        "minority": Dataset("Short texts", train, test, [MAJORITY, MINORITY], 40, 16, (4,), False),
    }
    if debian:
        files = _files(debian, "category")
        found["debian"] = Dataset(
            "Descriptions of software packages", *files, SECTIONS, 48, 32, (8, 4, 1), fewer=batches
        )
    if debian and (debian / "fr").exists():
        files = _files(debian / "fr", "category")
        # Too few descriptions of fonts are translated.
        translated = [name.replace("fonts", "science") for name in SECTIONS]
        found["french"] = Dataset(
            "Descriptions de paquets logiciels", *files, translated, 48, 32, (8,)
        )
    return found
