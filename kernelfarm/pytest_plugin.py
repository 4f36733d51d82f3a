"""The pytest plugin: a test that takes `farm` runs once for each chosen device.

pytest loads this for every project, so it imports and connects only when some test needs it.
"""

from typing import TYPE_CHECKING, NamedTuple

import pytest

if TYPE_CHECKING:
    from kernelfarm.client.farm import Farm
    from kernelfarm.model.device import Device
    from kernelfarm.model.job import Model
    from kernelfarm.testing import DeviceFarm

_FARM: "pytest.StashKey[Farm]" = pytest.StashKey()
_CHOSEN: "pytest.StashKey[list[Device | _Absent]]" = pytest.StashKey()


class _Absent(NamedTuple):
    selector: str
    problem: str


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kernelfarm")
    on = "Devices for the farm fixture, as for kfarm's --on. Repeatable. Default: the best one."
    group.addoption("--farm-on", metavar="SELECTOR", help=on, action="append")
    parser.addini("farm_on", on, type="linelist")
    for name, metavar, meaning in (
        ("baseline", "NAME", "The baseline of farm.assert_no_regression()."),
        ("tracker", "URL", "Default: $KFARM_TRACKER, your login, or a private farm."),
    ):
        group.addoption(f"--farm-{name}", metavar=metavar, help=meaning)
        parser.addini(f"farm_{name}", meaning)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "farm_on(*selectors): of the chosen devices, run only on those that match one")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "farm_device" not in metafunc.fixturenames:
        return
    from kernelfarm.model.selector import Selector

    cases = []
    for chosen in _chosen(metafunc.config):
        if isinstance(chosen, _Absent):
            cases.append(pytest.param(chosen, id=f"no device for {chosen.selector or 'the default'}"))
            continue
        marks = [
            pytest.mark.skip(reason=f"it is only for {' or '.join(marker.args)}")
            for marker in metafunc.definition.iter_markers("farm_on")
            if not any(Selector.parse(text).matches(chosen) for text in marker.args)
        ]
        cases.append(pytest.param(chosen, id=f"{chosen.backend}-{chosen.name}", marks=marks))
    metafunc.parametrize("farm_device", cases, indirect=True)


@pytest.fixture
def farm_device(request: pytest.FixtureRequest) -> "Device":
    """The device that this test is for. One that was chosen and is absent is an error, never a skip."""
    chosen: Device | _Absent = request.param
    if isinstance(chosen, _Absent):
        pytest.fail(chosen.problem, pytrace=False)
    return chosen


@pytest.fixture
def farm(request: pytest.FixtureRequest, farm_device: "Device") -> "DeviceFarm":
    """The farm, bound to this test's device."""
    from kernelfarm.testing import DeviceFarm

    return DeviceFarm(request.config.stash[_FARM], farm_device, _setting(request.config, "baseline"))


def _setting(config: pytest.Config, name: str) -> str | None:
    return config.getoption(f"farm_{name}") or config.getini(f"farm_{name}") or None


def _chosen(config: pytest.Config) -> "list[Device | _Absent]":
    if _CHOSEN not in config.stash:
        from kernelfarm.client.farm import connect
        from kernelfarm.model.errors import KernelfarmError

        selectors = config.getoption("farm_on") or config.getini("farm_on") or [""]
        try:
            config.stash[_FARM] = connected = connect(_setting(config, "tracker"))
            config.add_cleanup(connected.close)
            found = _choose(connected.devices(), selectors)
            baselines = connected.baselines.list() if (name := _setting(config, "baseline")) else []
            found += _missing(
                [model for each in baselines if each.name == name for model in each.devices], found, selectors
            )
        except KernelfarmError as error:
            found = [_Absent(", ".join(selectors), f"kernelfarm: {error}")]
        config.stash[_CHOSEN] = found
    return config.stash[_CHOSEN]


def _missing(saved_on: "list[Model]", chosen: "list[Device | _Absent]", selectors: list[str]) -> list[_Absent]:
    """As for `kfarm regress`, "all" must take in each device of the baseline's."""
    from kernelfarm.model.selector import Selector

    present = {(each.backend, each.name) for each in chosen if not isinstance(each, _Absent)}
    wide = [selector for selector in map(Selector.parse, selectors) if selector.every_model]
    return [
        _Absent(str(model), f"the baseline was saved on {model}, which is absent or takes no work.")
        for model in saved_on
        if (model.backend, model.name) not in present and any(selector.matches_model(model) for selector in wide)
    ]


def _choose(devices: "list[Device]", selectors: list[str]) -> "list[Device | _Absent]":
    from kernelfarm.model.selector import Selector, preference

    chosen: dict[object, Device | _Absent] = {}
    usable = sorted((each for each in devices if each.state in ("idle", "busy")), key=preference)
    for text in selectors:
        selector = Selector.parse(text)
        matching = list(filter(selector.matches, usable))
        for device in matching if selector.every_model else matching[:1]:
            chosen.setdefault((device.backend, device.name), device)
        if not matching:
            there = ", ".join(f"{each.id} ({each.name}, {each.state})" for each in devices) or "none"
            chosen[text] = _Absent(text, f"no working device matches '{text}'. The farm has: {there}.")
    return list(chosen.values())
