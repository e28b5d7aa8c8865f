"""The plain form changes only with its format number. Run as a module to rewrite the snapshot."""

import ast
import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pytest

from nowlab_models.data import SamplePoint, Tank
from nowlab_models.registry import train
from nowlab_models.serialization import FORMAT, from_plain, to_plain
from tests.models.cases import CASES, stored_and_loaded

ROOT = Path(__file__).parents[2]
SNAPSHOT = Path(__file__).with_name("stored_fields.json")
CONTAINERS = {"record", "array", "scalar", "texts", "dict", "tuple"}


def behind_a_tank():
    case = next(case for case in CASES if case.method.name == "linear")
    names = [tag.name for tag in case.data.spec.inputs]
    spec = replace(case.data.spec, sample_point=SamplePoint(tank=Tank(*names[:2])))
    return train(replace(case.data, spec=spec, results=case.data.results[:10]))


def stored_fields():
    """The field names of each class that nowlab's own methods store."""
    found = {}

    def note(tagged):
        [(kind, content)] = tagged.items()
        if kind not in CONTAINERS and "." not in kind:  # a plug-in's classes are its own affair
            found[kind] = " ".join(name for name, _ in content)

    for model in [case.model for case in CASES] + [behind_a_tank()]:
        json.loads(to_plain(model)["settings"], object_hook=note)
    return {"format": FORMAT, "classes": dict(sorted(found.items()))}


def test_the_stored_fields_are_those_of_this_format():
    assert stored_fields() == json.loads(SNAPSHOT.read_text()), (
        "What a model stores has changed, so stored models no longer load. Raise "
        "serialization.FORMAT (a new class alone does not need it), then rewrite the snapshot "
        "with: python -m tests.models.test_serialization"
    )


def test_what_a_models_parts_share_is_still_shared_once_loaded():
    model = stored_and_loaded(CASES[0].model)
    assert model.status_checker.inputs.preprocessor is model.state.tuning.preprocessor


def test_another_format_and_other_fields_are_refused():
    plain = to_plain(CASES[0].model)
    with pytest.raises(ValueError, match=f"format {FORMAT + 1}"):
        from_plain(plain | {"format": FORMAT + 1})
    with pytest.raises(ValueError, match="do not fit"):
        from_plain(plain | {"settings": plain["settings"].replace('"coverage"', '"cover"')})


def test_a_model_that_holds_code_cannot_be_stored():
    with pytest.raises(TypeError, match="cannot hold a function"):
        to_plain(replace(CASES[0].model, spec=lambda: None))


def test_no_class_name_is_defined_twice():
    """A stored model names its classes without their modules."""
    places = defaultdict(list)
    for root in ("app", "models", "storage"):
        for path in (ROOT / root).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.ClassDef):
                    places[node.name].append(str(path.relative_to(ROOT)))
    assert places
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


if __name__ == "__main__":
    SNAPSHOT.write_text(json.dumps(stored_fields(), indent=2) + "\n")
