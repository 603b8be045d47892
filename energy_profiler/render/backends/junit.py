"""Verdicts as JUnit XML, which CI systems show as tests."""

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from energy_profiler.errors import ProfileError
from energy_profiler.render.text import printable


class Case(NamedTuple):
    group: str
    name: str
    kind: str | None  # "failure", "error", or None for a pass
    message: str
    details: str
    notes: Sequence[str]  # shown for a pass too


def no_cases() -> NoReturn:
    raise ProfileError("JUnit XML is for the verdicts of check; give another format")


def write(cases: Sequence[Case]) -> str:
    from xml.etree import ElementTree

    counts = {f"{kind}s": str(sum(case.kind == kind for case in cases)) for kind in ("failure", "error")}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", counts, name="energy-profile", tests=str(len(cases)))
    for case in cases:
        element = ElementTree.SubElement(suite, "testcase", classname=printable(case.group), name=printable(case.name))
        if case.kind:
            ElementTree.SubElement(element, case.kind, message=printable(case.message)).text = case.details
        if case.notes:
            ElementTree.SubElement(element, "system-out").text = "\n".join(map(printable, case.notes))
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"
