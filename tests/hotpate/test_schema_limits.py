"""A schema that is ill-typed, or would exhaust time or memory, is refused in one line."""

import json
import subprocess
import sys

import pytest

from hotpate.config.schemas import load_schema
from hotpate.errors import SettingsError

TEXT = {"type": "string"}
DRAFTS = [f"http://json-schema.org/draft-0{number}/schema#" for number in (3, 4, 7)]
KEYWORDS = "$schema $id id $ref $defs definitions $anchor type properties required items "
KEYWORDS += "prefixItems allOf anyOf enum const minItems minLength pattern additionalProperties"
UNDER_A_CAP = """
import json, resource, sys
import jsonschema, llguidance, psutil
from hotpate.config.schemas import load_schema
from hotpate.errors import SettingsError

cap = psutil.Process().memory_info().vms + 500_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for schema in json.load(sys.stdin):
    try:
        load_schema(schema)
        print("accepted")
    except SettingsError as error:
        print(error)
"""


def record(part):
    return {"type": "object", "properties": {"a": part}, "required": ["a"]}


def nested(depth, wrap):
    return wrap(nested(depth - 1, wrap)) if depth else TEXT


def chained(length, wrap):
    parts = {f"d{n}": wrap({"$ref": f"#/$defs/d{n + 1}"}) for n in range(length)}
    return record({"$ref": "#/$defs/d0"}) | {"$defs": parts | {f"d{length}": TEXT}}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_costly_schemas_are_refused_in_little_memory():
    lists = {f"p{n}": {"type": "array", "maxItems": 10_000} for n in range(1000)}
    cases = {
        "deep": [
            nested(200, record),
            chained(100, lambda ref: ref),
            chained(300, lambda ref: {"items": ref}),
            record({"$ref": "#/properties/a"}),
        ],
        "minItems and maxItems": [
            record({"type": "array", "minItems": 2**31 - 1}),
            record({"type": "array", "maxItems": 10**6}),
            record({"$ref": "#/components/a"}) | {"components": {"a": {"minItems": 10**9}}},
            {"properties": lists},
        ],
        "100,000 characters": [
            record(nested(5, lambda part: {"type": "array", "minItems": 100, "items": part})),
            record(TEXT | {"minLength": 10**9}),
            chained(30, lambda ref: {"properties": {"a": ref, "b": ref}, "required": ["a", "b"]}),
        ],
        "$ref written out": [
            chained(25, lambda ref: {"anyOf": [ref, ref]}),
            chained(30, lambda ref: {"properties": dict.fromkeys("ab", ref | {"type": "object"})}),
        ],
        "20,000 keys": [{"properties": {f"p{n}": True for n in range(90_000)}}],
    }
    schemas = json.dumps([schema for group in cases.values() for schema in group])
    command = [sys.executable, "-c", UNDER_A_CAP]
    done = subprocess.run(command, input=schemas, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    causes = [cause for cause, group in cases.items() for _ in group]
    for cause, line in zip(causes, done.stdout.splitlines(), strict=True):
        assert cause in line


def test_large_and_recursive_schemas_are_accepted():
    kinds = [{"$ref": f"#/$defs/k{n}", "description": "A kind"} for n in range(25)]
    tree = {"$defs": {f"k{n}": record({"anyOf": [TEXT, *kinds]}) for n in range(25)}}
    for schema in (
        nested(30, record),
        record(kinds[0]) | tree,
        record({"type": "array", "minItems": 1536, "maxItems": 10_000}),
        record(TEXT | {"maxLength": 2**31 - 1}),
        record({"enum": [f"code {n}" for n in range(20_000)]}),
    ):
        assert load_schema(schema) == schema


@pytest.mark.parametrize("text", ["5", '[["properties", {"a": {}}]]', "[" * 100_000], ids=len)
def test_a_file_must_hold_an_object(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(SettingsError, match=r"JSON object|deep"):
        load_schema(tmp_path / "a.json")


def test_the_draft_must_be_a_text():
    with pytest.raises(SettingsError, match=r"\$schema must be a text"):
        load_schema(record(TEXT) | {"$schema": 5})


@pytest.mark.filterwarnings("ignore:The metaschema specified")
@pytest.mark.parametrize("draft", [{}, *({"$schema": draft} for draft in DRAFTS)], ids=str)
def test_no_ill_typed_keyword_gives_a_traceback(draft):
    for keyword in KEYWORDS.split():
        for value in (5, None, True, "(\n", "#/required/0", [5], [[]], {"a": 5}):
            wrong = {keyword: value}
            elsewhere = record({"$ref": "#/components/a"}) | {"components": {"a": wrong}}
            for schema in (record(TEXT) | wrong, record(wrong), elsewhere):
                assert "\n" not in refusal(draft | schema)


def refusal(schema):
    try:
        load_schema(schema)
    except SettingsError as error:
        return str(error)
    return ""
