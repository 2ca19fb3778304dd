"""Keeps docs/operator-table.md true. Running this file writes it."""

from __future__ import annotations

import collections
from pathlib import Path

import onnx
import pytest
from node_cases import Failure, all_cases, expected_failures

import tiercel

PAGE = Path(__file__).parents[2] / "docs" / "operator-table.md"
MARKER = "<!-- Written by tests/models/test_operator_table.py. -->"


def has_importer(schema: onnx.defs.OpSchema) -> bool:
    """A node with no inputs is refused either way, but for another reason where the operator is known."""
    node = onnx.helper.make_node(schema.name, [], ["y"], domain=schema.domain)
    graph = onnx.helper.make_graph([node], "probe", [], [onnx.helper.make_empty_tensor_value_info("y")])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid(schema.domain, schema.since_version)])
    try:
        tiercel.build(model.SerializeToString(), device="cpu")
    except tiercel.Error as error:
        return "the operator is not supported" not in str(error)
    return True


def outcome_text(outcomes: list[Failure | None]) -> str:
    reasons = " ".join(dict.fromkeys(failure.reason for failure in outcomes if failure))
    if None in outcomes:
        return f"{outcomes.count(None)} of {len(outcomes)} | {reasons}".rstrip()
    return f"own tests | {reasons or 'ONNX has no test of it alone.'}"


def generated_text() -> str:
    cases = all_cases()
    failures = [expected_failures()[case.name].reason for case in cases if case.name in expected_failures()]
    passed = len(cases) - len(failures)
    lines = [
        "# Operator table",
        "",
        MARKER,
        "",
        "[ONNX coverage](operators.md) has the types, the limits and the operators outside the standard.",
        "",
        "## ONNX's node tests",
        "",
        f"{passed} of the {len(cases)} node tests of onnx {onnx.__version__.rpartition('.')[0]} pass on the CPU "
        f"({passed / len(cases):.1%}): `pytest tests/models/test_node_cases.py -k published`.",
        "",
        "| Fail | Why |",
        "|--:|---|",
        *(f"| {count} | {reason} |" for reason, count in collections.Counter(failures).most_common()),
    ]
    schemas = sorted((s for s in onnx.defs.get_all_schemas() if s.domain == ""), key=lambda schema: schema.name)
    missing = [schema.name for schema in schemas if not has_importer(schema)]
    lines += [
        "",
        "## The default domain",
        "",
        f"Of {len(schemas)} operators, these {len(missing)} are refused: {', '.join(missing)}.",
        "",
        "The others are imported. The counts are of the tests that hold that operator alone. Where none of those can",
        'apply, "own tests" stands for those in `tests/models`.',
        "",
        "| Operator | Tests passed | Remarks |",
        "|---|--:|---|",
    ]
    outcomes = collections.defaultdict(list)
    for case in cases:
        if len(case.model.graph.node) == 1 and "_expanded" not in case.name:
            outcomes[case.model.graph.node[0].op_type].append(expected_failures().get(case.name))
    for name in (schema.name for schema in schemas if schema.name not in missing):
        lines.append(f"| {name} | {outcome_text(outcomes[name])} |")
    return "\n".join(lines) + "\n"


@pytest.mark.skipif(not onnx.__version__.startswith("1.24."), reason="the page is for onnx 1.24")
def test_the_page_is_current() -> None:
    assert PAGE.read_text() == generated_text(), f"run: python {Path(__file__).name}"


if __name__ == "__main__":
    PAGE.write_text(generated_text())
