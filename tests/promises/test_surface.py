"""The Python API, the command line and the JSON only grow."""

import asyncio
import enum
import inspect
import json
import re
import typing
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import kernelfarm as kf
from kernelfarm.cli.main import make_app
from kernelfarm.manifest.json_schema import json_schema
from kernelfarm.testing import DeviceFarm
from tests.support.cluster import Cluster
from tests.support.kernels import write_sleeper
from tests.support.promises import assert_kept

# What a class may be used as, and the protocols that it may take part in.
BASES = (Exception, ValueError, list, tuple, enum.StrEnum)
SPECIAL = ("__enter__", "__iter__", "_repr_html_", "__aenter__", "__aiter__", "__await__")
PROBLEM = {"problem": "inputs = lambda rng: [rng.random(9)]\nreference = lambda x: 2 * x"}
SOLUTIONS = {"right": "kernel = lambda x: x + x"}


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("kernelfarm")


def facts_of_function(name, function):
    """A new parameter needs a default, since a list of the required ones is a fact too."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
    yield f"{name}({', '.join(each.name for each in named if each.default is each.empty)})"
    for position, each in enumerate(parameters, 1):
        place = f" at {position}" if each.kind == each.POSITIONAL_OR_KEYWORD else ""
        if place or each not in named or each.default is not each.empty:
            yield f"{name} takes {each.replace(annotation=each.empty)}{place}"


def public_names():
    """Read the table that ends docs/reference/python.md."""
    table = (Path(__file__).parents[2] / "docs/reference/python.md").read_text().partition("## Public names")[2]
    rows = (re.findall(r"`([\w.]+)`", line) for line in table.splitlines() if line.startswith("| `"))
    return {path: names for path, *names in rows}


def class_held_by(kind, name):
    """Return the class of ours that an attribute holds or a method returns, if there is one."""
    member = getattr(kind, name, None)
    function = member.fget if isinstance(member, property) else member
    if inspect.isfunction(function) or name in (hints := typing.get_type_hints(kind)):
        hint = function.__annotations__["return"] if inspect.isfunction(function) else hints[name]
        return next(classes_in(hint), None)
    return None


def classes_in(hint):
    if isinstance(hint, type) and is_ours(hint):
        yield hint
    for argument in typing.get_args(hint):
        yield from classes_in(argument)


def facts_of_class(path, kind):
    yield from (
        f"{path} is a {base.__name__}" for base in kind.__mro__[1:] if base in BASES or base.__name__ in kf.__all__
    )
    yield from (f"{path}.{name}" for name in SPECIAL if hasattr(kind, name) and is_ours(getattr(kind, name)))
    if issubclass(kind, enum.Enum):
        yield from (f"{path}.{each.name} = {each.value}" for each in kind)


async def async_farm_and_run(run_id):
    async with kf.connect_async() as farm:
        return farm, await farm.get(run_id)


def test_the_python_api(farm):
    """A class that isn't exported goes by the path to it, so that its own name may change."""
    documented, run = public_names(), farm.submit("op:softmax", samples=1, warmup=0)
    assert sorted(documented.pop("kernelfarm")) == sorted(kf.__all__)
    facts = [*(f"kernelfarm.{name}" for name in kf.__all__), *facts_of_function("Benchmark", kf.Benchmark.__init__)]
    for name in kf.__all__:
        if inspect.isfunction(thing := getattr(kf, name)):
            facts += facts_of_function(name, thing)
        elif inspect.isclass(thing):
            facts += facts_of_class(name, thing)
    # These set their attributes in __init__, where no class shows them.
    instances = {"Farm": farm, "Farm.access": farm.access, "Farm.baselines": farm.baselines, "Run": run}
    instances |= {"Results": run.wait(), "Comparisons": run.comparisons, "farm": DeviceFarm(farm, farm.devices()[0])}
    instances |= {"Benchmark": kf.load("op:softmax"), "Evaluation": farm.eval(PROBLEM, SOLUTIONS)}
    instances["AsyncFarm"], instances["AsyncRun"] = asyncio.run(async_farm_and_run(run.id))
    kinds = {name: getattr(kf, name) for name in kf.__all__} | {path: type(each) for path, each in instances.items()}
    for path, names in documented.items():
        kind = kinds[path]
        for name in names:
            at, member = f"{path}.{name}", inspect.unwrap(getattr(kind, name, None))
            is_field = name in getattr(kind, "__dataclass_fields__", ())
            assert is_field or hasattr(instances.get(path, kind), name), f"{at} is documented, but doesn't exist"
            facts += facts_of_function(at, member) if inspect.isfunction(member) else [at]
            if (held := kinds.setdefault(at, class_held_by(kind, name))) and issubclass(held, enum.Enum):
                facts += facts_of_class(at, held) if held.__name__ not in kf.__all__ else ()
    assert_kept("python", facts)


@pytest.mark.needs("tvm")
def test_the_runner_for_tvm():
    from kernelfarm.tvm import FarmRunner

    assert_kept("tvm", facts_of_function("FarmRunner", FarmRunner.__init__))


def facts_of_command(name, command):
    yield f"{name} needs: {' '.join(each.opts[0] for each in command.params if each.required) or 'nothing'}"
    for position, each in enumerate((each for each in command.params if each.param_type_name == "argument"), 1):
        yield f"{name} argument {position}{' repeats' * (each.nargs < 0)}"
    for option in (each for each in command.params if each.param_type_name == "option"):
        default = "" if option.default in (None, False) else f" = {option.default}"
        for flag in (*option.opts, *option.secondary_opts):
            yield f"{name} {flag}{' VALUE' * (not option.is_flag)}{default}"
        yield from [f"{name} {option.opts[0]} repeats"] * option.multiple
        yield from [f"{name} {option.opts[0]} from {option.envvar}"] * bool(option.envvar)
    for word, inner in getattr(command, "commands", {}).items():
        yield from facts_of_command(f"{name} {word}", inner)


def test_the_command_line():
    assert_kept("commands", facts_of_command("kfarm", typer.main.get_command(make_app())))


def test_the_manifests_keys():
    schema = json_schema()
    tables = {"manifest": schema, "case": schema["properties"]["case"]["items"], **schema["definitions"]}
    assert_kept("manifest", [f"{name}.{key}" for name, table in tables.items() for key in table.get("properties", ())])


KINDS = {dict: "object", list: "list", str: "text", bool: "boolean", int: "number", float: "number"}
KINDS[type(None)] = "null"
# Objects of one shape, wherever they are.
SHAPES = {"results": "result", "best": "result", "runner_up": "result", "device": "device", "timing": "timing"}
SHAPES |= {"build": "build", "context": "context", "comparisons": "comparison", "comparison": "comparison"}


def facts_of_json(path, value):
    if path not in SHAPES.values():
        yield f"{path}: {KINDS[type(value)]}"
    if isinstance(value, list):
        for item in value:
            yield from facts_of_json(f"{path}[]", item) if isinstance(item, dict) else ()
    # The keys of these are the user's own, except for the built-in operators' sizes.
    is_users = path.endswith((".defines", ".sizes", ".labels", ".reasons")) and not path.startswith("ops.")
    for key, inner in value.items() if isinstance(value, dict) and not is_users else ():
        if key in SHAPES and isinstance(inner, dict | list):
            yield f"{path}.{key}: {'list of ' * isinstance(inner, list)}{SHAPES[key]}"
            for item in inner if isinstance(inner, list) else [inner]:
                yield from facts_of_json(SHAPES[key], item)
        else:
            yield from facts_of_json(f"{path}.{key}", inner)


@pytest.mark.needs("cc")
def test_the_json(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sleeper(tmp_path / "k", top="flops = 4\nbytes = 32")
    write_sleeper(tmp_path / "slow", 8000)
    # Other warnings come by chance, so this one makes sure of every shape that they can have.
    write_sleeper(tmp_path / "loud", 2000)
    source = tmp_path / "loud" / "sleeper.c"
    source.write_text("#include <unistd.h>\n" + source.read_text().replace("{", '{ write(1, ".", 1);', 1))
    for name, text in (PROBLEM | SOLUTIONS).items():
        (tmp_path / f"{name}.py").write_text(text)
    quick, facts = "--samples=6 --warmup=1", []
    with Cluster(tmp_path / "cluster", secure=True) as cluster:
        cluster.tracker()
        cluster.builder()
        cluster.cpu_server("lab")
        fixed = {"KFARM_COMMIT": "c0ffee", "KFARM_BRANCH": "main", "KFARM_HOME": str(tmp_path / "home")}
        environment = cluster.environment("admin") | fixed
        for line, exits in [
            *((line, 0) for line in ("devices", "ops", "init mine", "target cuda", f"login {cluster.url}")),
            *((line, 0) for line in (f"run k {quick} --label=a=b", "show last", "rerun last", "build k -o built")),
            *((line, 0) for line in (f"baseline save main k {quick}", "baseline update main", "baseline list")),
            ("init k/sleeper.c -o made.toml", 0),
            ("doctor --full --only=timer --only=examples", 0),
            (f"regress slow --baseline=main --margin=0.4 {quick}", 1),
            (f"compare slow loud --margin=0.4 {quick}", 0),
            (f"run loud {quick}", 0),
            ("eval problem.py right.py", 0),
            (f"tune k -D US=100,8000 {quick}", 0),
            *((line, 0) for line in ("history sleeper", "baseline delete main", "doctor", "quota u --jobs=9")),
            *((line, 0) for line in ("run k --on=cuda --wait-for-device=600 --detach", "status", "cancel last")),
            *(
                (line, 0)
                for line in ("limits", "runs", "whoami", "token create", "token list", "drain lab", "undrain lab")
            ),
        ]:
            words = line.split()
            name = " ".join(words[: 1 + (words[0] in ("baseline", "token"))])
            done = CliRunner().invoke(make_app(words[0]), [*words, "--json"], env=environment, catch_exceptions=False)
            assert done.exit_code == exits, done.output
            facts += facts_of_json(name, json.loads(done.stdout))
    assert_kept("json", facts)
