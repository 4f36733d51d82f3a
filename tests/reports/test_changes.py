import dataclasses
import random
import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from markupsafe import escape

from kernelfarm.model.job import File, Pairing
from kernelfarm.model.records import Excerpt
from kernelfarm.model.resources import Resources
from kernelfarm.reports import assembly
from kernelfarm.reports.changes import changes_in
from kernelfarm.reports.diffs import diff_of
from kernelfarm.reports.formats import FORMATS
from tests.reports import made_up
from tests.support import jobs
from tests.support.kernels import single

SAXPY = Path(__file__).parents[2] / "examples/saxpy"


def patched(old, diff):
    lines, shift = list(old), 0
    for mark, text in diff.lines:
        if mark == "@":
            at = int(text.split()[1].lstrip("-").partition(",")[0]) - 1 + shift
        elif mark == "+":
            lines.insert(at, text)
            at, shift = at + 1, shift + 1
        else:
            assert lines[at] == text
            lines[at : at + 1], at, shift = ([], at, shift - 1) if mark == "-" else ([text], at + 1, shift)
    return lines


def test_a_diff_turns_the_old_lines_into_the_new():
    rng = random.Random(1)
    for _ in range(300):
        old = rng.choices("abcdefgh", k=rng.randrange(40))
        new = [each for line in old for each in rng.choices([[line], [], [line, "x"]], [30, 1, 1])[0]]
        diff = diff_of("k", old, new)
        assert (patched(old, diff) if diff else old) == new


def test_a_long_diff_counts_what_it_leaves_out():
    diff = diff_of("k", [f"a{at % 7}" for at in range(50_000)], [f"b{at % 7}" for at in range(50_000)])
    assert (diff.removed, diff.added, len(diff.lines) + diff.left_out) == (50_000, 50_000, 100_001)


@pytest.mark.parametrize(
    ("target", "source", "mnemonic"),
    [
        pytest.param("llvm", "saxpy.c", "sqrt", marks=pytest.mark.needs("cc")),
        pytest.param("cuda -arch=sm_90", "saxpy.cu", "sqrt", marks=pytest.mark.needs("nvrtc")),
        pytest.param("rocm -mcpu=gfx942", "saxpy.cu", "v_", marks=pytest.mark.needs("hiprtc")),
        pytest.param("vulkan", "saxpy.comp", "ExtInst", marks=pytest.mark.needs("vulkan")),
    ],
)
def test_a_real_listing_changes_with_the_code_and_not_with_its_comments(farm, tmp_path, target, source, mnemonic):
    def instructions(name, edit):
        folder = shutil.copytree(SAXPY, tmp_path / name)
        (folder / source).write_text(edit((SAXPY / source).read_text()))
        (built,) = farm.build(folder, target, sizes={"n": 64}, output=folder / "out")
        (path,) = (each for each in built.build.files if each.endswith(assembly.SUFFIXES))
        return assembly.instructions_in(path, Path(path).read_text())

    root = {"saxpy.c": "__builtin_sqrtf", "saxpy.cu": "sqrtf", "saxpy.comp": "sqrt"}[source]
    plain = instructions("plain", str)
    assert plain == instructions("moved", lambda text: text.replace("{\n", "{\n// a comment\n\n"))
    rooted = instructions("rooted", lambda text: text.replace("a * x[i]", f"a * {root}(x[i])"))
    assert len(plain) > 10
    assert mnemonic in " ".join(set(rooted) - set(plain))
    assert any(now > was for _, was, now in assembly.changed_mnemonics(plain, rooted))


def changes_between(old, new, contents, builds=(made_up.BUILD, made_up.BUILD)):
    def side(files):
        (program,) = jobs.job().programs
        source = dataclasses.replace(program.sources[0], files=tuple(File(*each) for each in files.items()))
        return dataclasses.replace(jobs.job(), programs=(dataclasses.replace(program, sources=(source,)),))

    def read(digest, head_bytes, _):
        return Excerpt(len(contents[digest]), contents[digest][:head_bytes]) if digest in contents else Excerpt()

    job = dataclasses.replace(side(new), pairing=Pairing(side(old)))
    results = (made_up.compared(name, 2.0, a={"build": builds[0]}, build=builds[1]) for name in "ab")
    report = made_up.report_of(*results, **made_up.PAIRED)
    report.changes = changes_in(report.worst_first, lambda _, positions: [job] * len(positions), read)
    return report


def test_files_pair_by_path_and_then_by_suffix_and_each_diff_is_shown_once():
    contents = {"1": b"one\n", "2": b"two\n", "binary": b"\0", "large": b"x" * (5 << 20)}
    old = {"old.c": "1", "same.h": "1", "was.inc": "2", "gone.txt": "1", "lib.a": "1", "big.h": "1", "lost.h": "1"}
    new = {"new.c": "2", "same.h": "1", "moved.inc": "2", "lib.a": "binary", "big.h": "large", "lost.h": "evicted"}
    first, second = changes_between(old, new, contents).changes.shown
    assert [(each.name, each.added, each.removed, each.problem.split()[-2:]) for each in first.diffs] == [
        ("old.c → new.c", 1, 1, []),
        ("lib.a", 0, 0, ["is", "binary."]),
        ("big.h", 0, 0, ["report", "compares."]),
        ("lost.h", 0, 0, ["side's", "copy."]),
        ("gone.txt", 0, 1, []),
        ("the manifest, as evaluated", 1, 1, []),
    ]
    assert (len(second.diffs), second.repeated) == (1, [each.name for each in first.diffs[:-1]])


@pytest.mark.parametrize("text", made_up.MARKUP[:5])
def test_a_diff_stays_text_and_comes_with_the_resources(text):
    heavier = dataclasses.replace(made_up.BUILD, resources=Resources(2048, 96, 0))
    report = changes_between({"k.c": "1"}, {"k.c": "2"}, {"1": b"", "2": text.encode()}, (made_up.BUILD, heavier))
    page, comment = (FORMATS[name].render(report) for name in ("html", "markdown"))
    assert ("<dd>32 → 96</dd>" in page, "<dd>1024 → 2048</dd>" in page, "registers `32` → `96`" in comment) == (
        True,
    ) * 3
    assert f"<ins>+{escape(text.splitlines()[0])}</ins>" in page
    (fence,) = (each for each in MarkdownIt("commonmark").parse(comment) if each.type == "fence")
    assert fence.content.count("\n+") == len(text.splitlines())


@pytest.mark.needs("cc")
def test_the_manifests_diff_has_scalars_and_flags(farm):
    def scaled(factor, **launch):
        args = {"y": {"dtype": "float32", "shape": [1], "role": "out"}, "a": {"dtype": "float32", "value": factor}}
        args["pair"] = {"dtype": "int32x2", "value": [1, int(10 * factor)]}
        source = "struct pair { int a, b; }; void k(float *y, float a, struct pair p) { *y = 1; }"
        return single("k.c", source, args, launch=launch)

    done = farm.compare(scaled(0.1), scaled(0.2, flags=["-O1"]), on="cpu", budget=0.001)
    lines = farm.get(done.run).report("markdown").splitlines()
    assert [each for each in lines if each.startswith(("+", "-a"))] == [
        "-args.a.value = 0.1",
        "+args.a.value = 0.2",
        '-args.pair.value = "[1 1]"',
        '+args.pair.value = "[1 2]"',
        '+flags = ["-O1"]',
    ]
