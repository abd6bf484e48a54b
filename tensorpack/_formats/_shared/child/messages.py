"""What the parent and the child tell each other. Each message is one line of JSON."""

import json
from dataclasses import asdict, dataclass

from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._base.notes import Topic
from tensorpack._source.source import Source


@dataclass(frozen=True)
class Job:
    """What the child is to do: call `function` of `module` on a source with these options."""

    module: str
    function: str
    file_name: str
    keep_scratch: bool
    no_limit: bool
    tree: bool


def report_of_notes(source: Source) -> str:
    """The report of a child that has written its .tpk."""
    names_by_topic: dict[Topic, list[str]] = {}
    for topic, name in source.log.entries():
        names_by_topic.setdefault(topic, []).append(name)
    notes = [{"topic": asdict(topic), "names": names} for topic, names in names_by_topic.items()]
    return json.dumps({"notes": notes, "has_structure": source.has_structure})


def report_of_error(error: TensorPackError) -> str:
    """The report of a child that refuses its file."""
    fields = {"code": error.code, "file": error.file, "cause": error.cause, "advice": error.advice}
    return json.dumps({"error": fields})


def receive_report(line: str, source: Source) -> None:
    """Raise the child's error, or add the child's notes to the source's."""
    report = json.loads(line)
    if "error" in report:
        raise refusal(**report["error"])
    for note in report["notes"]:
        source.log.extend(Topic(**note["topic"]), note["names"])
    source.has_structure = report["has_structure"]
