"""What `generate` enforces of real schemas: MaskBench's documents, byte by byte through the matcher."""

import collections
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema_rs

from benchmarks.table import Table
from torch_specops.integrations.xgrammar import JsonSchema

# The most keys that the search for a document's order may try.
TRIES = 20_000
BYTES = [*(bytes([byte]) for byte in range(256)), b""]
OUTCOMES = {
    "refused": "Refused",
    "undeclared": "Bans an undeclared key",
    "order": "Wants another order of keys",
    "banned": "Bans another valid document",
    "caught": "Admits an invalid one, as an error",
    "passed": "Returns an invalid one",
}


def admits(language: JsonSchema, text: str) -> bool:
    matcher = language.grammar.fork()
    return all(map(matcher.accept_token, [*text.encode(errors="surrogatepass"), 256]))


def admits_in_some_order(language: JsonSchema, document: Any) -> bool:
    """Searches the orders of each object's keys, and keeps the first in which that object can be written."""
    matcher, tries = language.grammar.fork(), itertools.count()

    def feed(text: str) -> bool:
        return all(matcher.accept_token(byte) and not fed.append(byte) for byte in text.encode())

    def write(value: Any) -> bool:
        if isinstance(value, list):
            return (
                feed("[") and all(feed(", " * bool(at)) and write(each) for at, each in enumerate(value)) and feed("]")
            )
        return feed("{") and rest(value, "") if isinstance(value, dict) else feed(json.dumps(value, ensure_ascii=False))

    def rest(members: dict[str, Any], comma: str) -> bool:
        for key, value in members.items():
            before, others = len(fed), {name: each for name, each in members.items() if name != key}
            if (
                next(tries) < TRIES
                and feed(comma)
                and write(key)
                and feed(": ")
                and write(value)
                and rest(others, ", ")
            ):
                return True
            matcher.rollback(len(fed) - before)
            del fed[before:]
        return not members and feed("}")

    fed: list[int] = []
    return write(document) and matcher.accept_token(256)


def _succeeds(language: JsonSchema, text: str) -> bool:
    try:
        language.check(text)
    except ValueError:
        return False
    return True


def _has_undeclared_key(schema: Any, document: Any) -> bool:
    """By the standard's annotations: an object's keys are listed, and one of them is evaluated by no keyword."""
    evaluated = collections.defaultdict(set)
    try:
        notes = jsonschema_rs.evaluate(schema, document, validate_formats=False, offline=True).annotations()
    except ValueError:
        return False
    for note in notes:
        if note["schemaLocation"].endswith(("/properties", "Properties")) and isinstance(note["annotations"], list):
            evaluated[note["instanceLocation"]].update(note["annotations"])

    def undeclared(value: Any, pointer: str) -> bool:
        if isinstance(value, dict) and pointer in evaluated and value.keys() - evaluated[pointer]:
            return True
        children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        return any(
            undeclared(child, f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}") for key, child in children
        )

    return undeclared(document, "")


def outcomes(case: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """What is amiss with one schema, each with its document or message. Validity is the data set's label."""
    try:
        language = JsonSchema(case["schema"], BYTES, len(BYTES), [256])
    except ValueError as error:
        yield "refused", str(error)
        return
    for test in case.get("tests", ()):
        text = json.dumps(test["data"], ensure_ascii=False)
        admitted = admits(language, text)
        if test["valid"] and not _succeeds(language, text):
            yield "banned", text
        elif test["valid"] and not admitted:
            if _has_undeclared_key(case["schema"], test["data"]):
                yield "undeclared", text
            else:
                yield "order" if admits_in_some_order(language, test["data"]) else "banned", text
        elif admitted and not test["valid"]:
            yield "passed" if _succeeds(language, text) else "caught", text


def real_schemas(folder: Path) -> Table:
    if not (files := sorted(folder.glob("*.json"))):
        raise SystemExit(f"{folder} holds no .json files: give the folder maskbench/data")
    counts: collections.Counter[str] = collections.Counter()
    for file in files:
        case = json.loads(file.read_bytes())
        counts.update({outcome for outcome, _ in outcomes(case)} | ({"tested"} if case.get("tests") else set()))
    table = Table("Schemas", "With documents", *OUTCOMES.values())
    table.add(f"{len(files):,}", f"{counts['tested']:,}", *(counts[outcome] for outcome in OUTCOMES))
    return table
