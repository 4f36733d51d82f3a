"""The docs' examples are run, and what they name exists."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import kernelfarm as kf
from kernelfarm.cli.main import make_app
from tests.support.git import commit_all, git

ROOT = Path(__file__).parent.parent
PAGES = {str(path.relative_to(ROOT)): path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]}
BLOCK = re.compile(r"^ *```(\w*)(?: file=(\S+))?\n(.*?)^ *```", re.S | re.M)


def blocks(page, language):
    return [body for kind, _, body in BLOCK.findall(PAGES[page]) if kind == language]


def run_line(line, folder):
    """It must succeed, unless its comment says that it exits 1."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", line], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == ("# exits 1" in line), f"{line}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.mark.needs("cc", "opencl")
@pytest.mark.usefixtures("farm")
def test_running_the_tutorial(tmp_path):
    printed = ""
    for language, name, body in BLOCK.findall(PAGES["docs/time/tutorial.md"]):
        if name:
            (tmp_path / name).write_text(body)
        elif language == "sh":
            printed = "".join(run_line(line, tmp_path) for line in body.splitlines())
        elif not language:  # what the last commands printed, on some other machine
            for outcome in re.findall(r"\b(?:passed|memory_error|slower|faster|best:)", body):
                assert outcome in printed
    assert "<html" in (tmp_path / "report.html").read_text()


@pytest.mark.needs("torch")
@pytest.mark.usefixtures("farm")
def test_running_the_python_kernels(tmp_path):
    shutil.copytree(ROOT / "examples/python", tmp_path / "examples/python")
    printed = ""
    for language, name, body in BLOCK.findall(PAGES["docs/time/python-kernels.md"]):
        if name:
            (tmp_path / name).write_text(body)
        elif language == "sh":
            # This is no test of how quiet the machine is, so no change of time can fail it.
            lines = body.replace("kfarm compare", "kfarm compare --accept '*' --budget 1").splitlines()
            printed += "".join(run_line(line, tmp_path) for line in lines)
    assert printed.count("passed") >= 4
    assert {path.suffix for path in (tmp_path / "out").rglob("*.*")} >= {".cubin", ".hsaco", ".ptx", ".s"}


@pytest.mark.needs("torch")
@pytest.mark.usefixtures("farm")
def test_running_the_evaluation(tmp_path):
    for _, name, body in BLOCK.findall(PAGES["docs/judge/judging.md"]):
        if name:
            (tmp_path / name).write_text(body)
    printed = run_line(blocks("docs/judge/judging.md", "sh")[0], tmp_path)
    assert ("stale_answer" in printed, "1 of 2 are correct" in printed) == (True, True)


def test_the_tests_of_cheats_exist():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert [
        each for each in re.findall(r"`(test_\w+)`", PAGES["docs/judge/cheats.md"]) if f"def {each}(" not in tests
    ] == []


@pytest.mark.usefixtures("farm")
def test_running_the_asyncio_api(capsys):
    exec(blocks("docs/judge/agents.md", "python")[0], {})
    assert sorted(line.split()[0] for line in capsys.readouterr().out.splitlines()) == ["ok", "wrong_answer"]


HASH = """#include "hash.h"
#define ROUNDS 4
uint64_t hash(const uint8_t *data, int n) {
    uint64_t h = 1;
    for (int pass = 0; pass < PASSES; pass++) {
        __asm__ volatile("" : : "r"(h) : "memory");
        h = 1;
        for (int i = 0; i < n; i++) for (int r = 0; r < ROUNDS; r++) h = (h ^ data[i]) * 0x100000001B3;
    }
    return h;
}
"""


@pytest.mark.needs("cc", "git")
def test_running_a_project_from_no_manifest_to_a_gate(tmp_path, monkeypatch):
    monkeypatch.setenv("KFARM_HOME", str(tmp_path / "home"))
    for folder in ("src", "bench"):
        (tmp_path / "project" / folder).mkdir(parents=True)
    project, commits = tmp_path / "project", []
    (project / "src/hash.h").write_text("#include <stdint.h>\nuint64_t hash(const uint8_t *data, int n);\n")
    for number, passes in enumerate([1, 1, 1, 1, 10, 10, 10]):
        (project / "src/hash.c").write_text(HASH.replace("PASSES", str(passes)))
        (project / "NEWS").write_text(str(number))
        commits.append(commit_all(project))
    for words in (f"tag v1.0 {commits[0]}", "branch -M main", "config user.name test", "config user.email t@localhost"):
        git(project, *words.split())
    printed, section = "", PAGES["docs/gate/regression.md"].split("\n## ")[1]
    with kf.connect():  # or each command would start a farm of its own
        for _, name, body in BLOCK.findall(section):
            if name:
                (project / name).write_text(body)
            else:
                printed += "".join(run_line(line, project) for line in body.splitlines())
    assert "6 timings" in printed
    assert f"The first slow commit is {commits[4]}" in printed
    assert "its outputs differ from A's" in printed
    assert (project / "comment.md").read_text().startswith("### Passed: 1 change accepted")


@pytest.mark.needs("torch")
@pytest.mark.usefixtures("farm")
def test_running_the_readmes_own_file(tmp_path):
    ((name, body),) = ((name, body) for _, name, body in BLOCK.findall(PAGES["README.md"]) if name)
    (tmp_path / name).write_text(body)
    (line,) = (each for each in blocks("README.md", "sh") if name in each)
    assert "passed" in run_line(line.removeprefix("python3 bootstrap.py "), tmp_path)


@pytest.mark.needs("cc")
def test_running_the_readmes_tour(farm, tmp_path):
    (tour,) = [each for each in blocks("README.md", "sh") if each.startswith("kfarm init")]
    # With time for no verdict, since this is no test of how quiet the machine is.
    options = {"run": "--samples 3", "baseline": "--samples 3", "regress": "--samples 3 --budget 0.1"}
    lines = [f"{line.partition('#')[0]} {options.get(line.split()[1], '')}" for line in tour.splitlines()]
    assert "A: baseline:main" in [run_line(line, tmp_path) for line in lines][-1]
    farm.baselines.delete("main")


@pytest.mark.needs("cc")
@pytest.mark.usefixtures("farm")
def test_the_manifest_in_the_reference(tmp_path):
    shutil.copytree(ROOT / "examples/saxpy", tmp_path / "k")
    (tmp_path / "k/saxpy.toml").write_text(blocks("docs/reference/manifest.md", "toml")[0])
    assert run_line("kfarm run k --on cpu --samples 1", tmp_path).count("passed") == 2


@pytest.mark.needs("cc")
@pytest.mark.usefixtures("farm")
def test_the_python_api(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    for code in blocks("docs/reference/python.md", "python"):
        exec(code, {})
    assert re.findall(r"\bok\b", capsys.readouterr().out) == ["ok"] * 3


@pytest.fixture(scope="module")
def kfarm():
    return typer.main.get_command(make_app())


def flags_of(command):
    return {flag for each in command.params for flag in (*each.opts, *each.secondary_opts) if flag.startswith("-")}


@pytest.mark.parametrize("page", PAGES)
def test_every_command_that_is_shown_exists_with_its_options(kfarm, page):
    scripts = "".join(blocks(page, "sh")).replace("\\\n", " ")
    lines = re.findall(r"`(kfarm [^`]+)`", PAGES[page])
    lines += re.findall(r"(?:^|[$&(|] *|bootstrap.py )(kfarm [^\n|;&)`]+)", scripts, re.M)
    for line in lines:
        command, words = kfarm, [word.strip("[]") for word in shlex.split(line.replace("\\|", " "), comments=True)[1:]]
        while hasattr(command, "commands") and words and words[0][0].islower():
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        words = words[: words.index("--")] if "--" in words else words  # the rest is another program's
        used = {found[0] for word in words if (found := re.match(r"--[a-z][\w-]*|-[a-zA-Z]", word))}
        assert used <= flags_of(command) | {"--help"}, line


def test_every_command_and_option_is_in_the_docs(kfarm):
    text, commands, missing = "".join(PAGES.values()), list(kfarm.commands.items()), []
    for name, command in commands:
        commands += getattr(command, "commands", {}).items()
        names = [[name], *(each.opts for each in command.params if each.opts[0].startswith("-"))]
        missing += [each[0] for each in names if not any(re.search(rf"[` ]{one}(?![\w-])", text) for one in each)]
    assert missing == []


def anchors_in(text):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", PAGES[page])):
        path, _, anchor = link.partition("#")
        place = (ROOT / page).parent / path if path else ROOT / page
        assert place.exists(), link
        assert not anchor or anchor in anchors_in(place.read_text()), link


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if page != "README.md" and f"]({page})" not in PAGES["README.md"]] == []
