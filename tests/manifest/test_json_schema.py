import json
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest

import kernelfarm as kf
from kernelfarm.manifest.schema import ArgumentSpec, Case, LaunchKeys, LaunchSpec, Manifest
from tests.support.processes import kfarm

ROOT = Path(__file__).parents[2]
LAUNCH = 'launch = [{ source = "k.c" }]\n'


@pytest.fixture(scope="module")
def validator():
    jsonschema.Draft7Validator.check_schema(schema := json.loads(kfarm("schema").stdout))
    return jsonschema.Draft7Validator(schema)


def test_it_has_the_keys_that_are_read(validator):
    top, parts = validator.schema, validator.schema["definitions"]
    tables = top, top["properties"]["case"]["items"], parts["argument"], parts["launch"], parts["override"]
    for table, model in zip(tables, (Manifest, Case, ArgumentSpec, LaunchSpec, LaunchKeys), strict=True):
        assert table["properties"].keys() == model.model_fields.keys()


def test_the_projects_manifests_pass(validator):
    texts = [path.read_text() for top in ("examples", "kernelfarm") for path in (ROOT / top).rglob("*.toml")]
    for page in ROOT.glob("docs/**/*.md"):
        texts += re.findall(r"^```toml.*?\n(.*?)^```", page.read_text(), re.S | re.M)
    assert len(texts) > 6
    for text in texts:
        validator.validate(tomllib.loads(text))


@pytest.mark.parametrize(
    ("text", "is_right"),
    [
        (LAUNCH + 'sizes.n = [1e6, "2**20"]\ndefines.T = ["float", true, 0.5]', True),
        (LAUNCH + 'args.p = { dtype = [["a", "float4"], ["b", "int32", 2]], value = [[1, 2, 3, "n"], [5, 6]] }', True),
        (LAUNCH + 'args.x = { dtype = "f32", shape = 4, init = { function = "r.py:f", on = "client" } }', True),
        (LAUNCH + 'args.t.local = "4 * 64"\ncase = [{ name = "small", sizes.n = 1 }]', True),
        ('launch = [{ source = "k.comp", grid = 1, vulkan = { threads = [1, 2], spec.0 = "B" } }]', True),
        ('name = "empty"', False),
        (LAUNCH + "flop = 2", False),
        (LAUNCH + "sizes.n = []", False),
        (LAUNCH + "sizes.n = -1", False),
        (LAUNCH + "timeout = 0", False),
        (LAUNCH + 'args.x = { dtype = "float32" }', False),
        (LAUNCH + 'args.x = { dtype = "float32", shape = 1, value = 1 }', False),
        (LAUNCH + 'args.x = { dtype = "float32", shape = 1, role = "both" }', False),
        (LAUNCH + 'args.x = { dtype = "float32", shape = 1, init = { files = "x.npy" } }', False),
        ("launch = [{ grid = 1, threads = 1 }]", False),
        ("launch = [{ block = [1, 1, 1, 1] }]", False),
        ("launch = [{ cuda = { blocks = 1 } }]", False),
    ],
)
def test_it_agrees_with_the_reader(validator, tmp_path, text, is_right):
    assert validator.is_valid(tomllib.loads(text)) == is_right
    (manifest := tmp_path / "k.toml").write_text(text)
    if is_right:
        assert kf.load(manifest).name == "k"
    else:
        with pytest.raises(kf.ManifestError):
            kf.load(manifest)
