"""A bad manifest is refused with its file, its key and the likely fix."""

import numpy as np
import pytest

import kernelfarm as kf

X = 'x = { dtype = "float32", shape = ["n"]'
EXPECT = '"a * x"'
MISTAKES = [
    ("shape", "shpae", "args.x.shpae", "Did you mean 'shape'"),
    ("[sizes]", "[size]", "size", "Did you mean 'sizes'"),
    ("entry", "entyr", "launch[0].entyr", "Did you mean 'entry'"),
    ("# end", "[launch.opencl]\nblok = 1", "launch[0].opencl.blok", "Did you mean 'block'"),
    ("# end", "[launch.opnecl]", "launch[0].opnecl", "Did you mean 'opencl'"),
    ("# end", "flops = 1", "launch[0].flops", "Move it above the first table"),
    ("# end", "[[case]]\nsize = 1", "case[0].size", "Did you mean 'sizes'"),
    ("[[launch]]", "[launch]", "launch", "double brackets"),
    ("# top", "timeout = 0", "timeout", "greater than 0"),
    ("# top", 'flops = "2 * m"', "flops", "'m' is not a size"),
    ("# top", 'bytes = "-n"', "bytes", "0 or more"),
    ("# top", 'where = ["n < 0"]', "where", "no point of the sweep"),
    ("n = 100", "n = -1", "sizes.n", "whole number"),
    ("n = 100", "n = 1.5", "sizes.n", "whole number"),
    ("n = 100", "n = true", "sizes.n", "whole number"),
    ("n = 100", "n = []", "sizes.n", "at least one value"),
    ("n = 100", 'n = 1\n"my n" = 1', "sizes.my n", "not a name"),
    ("n = 100", "n = 1\nx = 1", "args.x", "also in [sizes]"),
    ("n = 100", "n = 1\nrng = 1", "sizes.rng", "Rename it"),
    ("BLOCK = 64", 'BLOCK = "1\\n#error"', "defines.BLOCK", "one line"),
    ("BLOCK = 64", "BLOCK = 0", "launch[0].block", "at least 1"),
    ("BLOCK = 64", 'BLOCK = "wide"', "launch[0].block", "not a number"),
    ('"float32"', '"flaot32"', "args.x.dtype", "Did you mean 'float32'"),
    ('"float32"', '"float"', "args.x.dtype", "float32 or float64"),
    ('"float32"', '[["a"]]', "args.x.dtype", "a member is"),
    ('dtype = "float32", ', "", "args.x", "dtype is missing"),
    (', shape = ["n"]', "", "args.x", "give it a shape"),
    ('["n"]', '["n / 3"]', "args.x.shape", "cdiv"),
    ('["n"]', '["2**40", 0, "2**40"]', "args.x.shape", "over the limit"),
    ('["n"]', str([1] * 33), "args.x.shape", "up to 32 extents"),
    (X, X + ', role = "input"', "args.x.role", "'in', 'out', 'inout' or 'scratch'"),
    (X, X + ", value = 1", "args.x", "takes no 'shape'"),
    (X, X + ", rtol = 1", "args.x", "Add an expect"),
    (X, X + ', init = "y"', "args.x.init", "'y' is unknown here"),
    (X, X + ', init = { file = "none.npy" }', "args.x.init", "no file 'none.npy'"),
    (X, X + ', init = { file = "k.c" }', "args.x.init", "not a .npy file"),
    (X, X + ', init = { file = "short.npy" }', "args.x.init", "shape [3], not [100]"),
    (X, X + ', init = { file = "pickled.npy" }', "args.x.init", "pickled objects"),
    (X, X + ', init = { file = "cut.npy" }', "args.x.init", "damaged"),
    (X, X + ', init = { fille = "a" }', "args.x.init", "Did you mean 'file'"),
    (EXPECT, EXPECT + ', role = "in"', "args.y", "can't have an expect"),
    (EXPECT, '"a * xx"', "args.y.expect", "Did you mean 'x'"),
    (EXPECT, '"a *"', "args.y.expect", "not a NumPy expression"),
    (EXPECT, '{ function = "ref.py" }', "args.y.expect", "ref.py:make"),
    (EXPECT, '{ function = "ref.py:saxpi" }', "args.y.expect", "Did you mean 'saxpy'"),
    (EXPECT, '{ function = "ref.py:saxpy" }', "args.y.expect", "asks for 'alpha'"),
    (EXPECT, '{ function = "k.c:f" }', "args.y.expect", "k.c:1"),
    (EXPECT, '{ function = "ref.py:raises", on = "client" }', "args.y.expect", "ref.py:2: ZeroDivisionError"),
    ("value = 2.0", "value = 1e99", "args.a.value", "doesn't fit in float32"),
    ('"k.c"', '"kk.c"', "launch[0].source", "Did you mean 'k.c'"),
    ('"k.c"', '"short.npy"', "launch[0].source", "ends in .c"),
    ('"k.cl"', '"k.ll"', "launch[0].source", "would both run on cpu"),
    ('entry = "k"', 'entry = "k"\nlibs = "./k.so"', "launch[0].libs", "there is no file 'k.so'"),
    ('entry = "k"', 'entry = "k"\ncompiler = "nvcc"', "launch[0].compiler", "no source here is that"),
    ('entry = "k"', 'entry = "k"\ncompiler = "gcc"', "launch[0].compiler", "one of nvrtc, nvcc"),
    ('entry = "k"', 'entry = "k"\nopencl.cooperative = true', "launch[0].opencl.cooperative", "only for cuda and rocm"),
    ('source = ["k.c", "k.cl"]', "", "launch[0].source", "missing"),
    ("# end", '[launch.cuda]\nsource = "k.c"', "launch[0].cuda.source", "none of these files runs on cuda"),
    ("# end", '[[launch]]\nsource = "k.cu"', "launch", "no back end can run every launch"),
    ("# end", 'include_dirs = ["none"]', "launch[0].include_dirs", "no folder 'none'"),
    ('["y", "x",', '["x",', "args.y", "no launch is given it"),
    ('entry = "k"', "", "launch[0].entry", "missing"),
    ('"a", "n"]', '"aa", "n"]', "launch[0].args", "Did you mean 'a'"),
    ('"a", "n"]', '"a", "2 * x"]', "launch[0].args", "'x' is not a size or a define"),
    ('block = ["BLOCK"]', "", "launch[0].block", "opencl needs it"),
    ('block = ["BLOCK"]', "block = [1, 1, 1, 1]", "launch[0].block", "at most 3"),
    ("# end", "grid = [1]", "launch[0]", "both threads and grid"),
]


@pytest.mark.parametrize(("old", "new", "key", "says"), MISTAKES, ids=[f"{each[2]}: {each[3]}" for each in MISTAKES])
def test_a_mistake_is_named(plan, tmp_path, old, new, key, says):
    (tmp_path / "ref.py").write_text("def saxpy(alpha, x): pass\ndef raises(): 1 / 0")
    (tmp_path / "k.ll").touch()
    (tmp_path / "k.cu").touch()
    np.save(tmp_path / "short.npy", np.zeros(3))
    np.save(tmp_path / "pickled.npy", np.full(100, None))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "short.npy").read_bytes()[:-4])
    with pytest.raises(kf.ManifestError) as caught:
        plan(old, new)
    assert str(caught.value).startswith(f"{tmp_path / 'bench.toml'}: {key}: ")
    assert says in str(caught.value)


def test_a_mistake_at_one_point_names_the_point(plan):
    with pytest.raises(kf.ManifestError, match=r"\(at n=7 BLOCK=64\)"):
        plan('["n"]', '["n / 2"]', sizes={"n": [8, 7]})


def test_a_vast_sweep_is_refused_without_being_expanded(plan):
    with pytest.raises(kf.ManifestError, match=f"{10**12} jobs in one run"):
        plan("BLOCK = 64", "\n".join(f"D{number} = {list(range(100))}" for number in range(6)))


@pytest.mark.parametrize(
    ("overrides", "says"),
    [
        ({"sizes": {"m": 1}}, "no size 'm'"),
        ({"sizes": {"BLOCK": 1}}, "use -D"),
        ({"defines": {"BLOK": 1}}, "Did you mean 'BLOCK'"),
        ({"sizes": {"n": -1}}, "-s n: a size is a whole number"),
    ],
)
def test_a_bad_override(plan, overrides, says):
    with pytest.raises(kf.UsageError, match=says):
        plan(**overrides)


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("a.toml", b"x = [", "not valid TOML"),
        ("a.toml", "name = 'é'".encode("latin-1"), "Save the file as UTF-8"),
        ("a.toml", b"", r"\[\[launch\]\]"),
        ("a.c", b"void k() {}", "not a manifest"),
    ],
)
def test_an_unreadable_manifest(tmp_path, name, content, says):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(kf.ManifestError, match=f"{name}: .*{says}"):
        kf.load(tmp_path / name)
