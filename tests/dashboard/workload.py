"""One of each kind of run, from real kernels on a real farm."""

import sys
from types import SimpleNamespace

import kernelfarm as kf
from tests.support.git import commit_all

QUICK = {"on": "cpu", "samples": 3, "warmup": 1}
COMPARING = {"on": "cpu", "margin": 0.5}
# Each step waits for the one before, so the time is in proportion to STEPS * ROUNDS on any processor.
CHAIN = """\
void chain(unsigned *y, const unsigned *x, int n) {
    for (int i = 0; i < n; i++) {
        unsigned v = x[i];
        for (int step = 0; step < STEPS * ROUNDS; step++)
            __asm__ volatile("" : "+r"(v));
        y[i] = v + (STEPS == 3);
    }
}
"""
SLOWER = CHAIN.replace("STEPS * ROUNDS;", "20 * STEPS * ROUNDS;")
MANIFEST = """\
name = "Chain"
sizes.n = 256
defines = { STEPS = 1, ROUNDS = 50 }
args.x = { dtype = "uint32", shape = ["n"] }
args.y = { dtype = "uint32", shape = ["n"], expect = "x" }

[[launch]]
source = "chain.c"
entry = "chain"
args = ["y", "x", "n"]
"""
PROBLEM = "inputs = lambda rng: [rng.random(1000)]\nreference = lambda x: 2 * x\n"
SOLUTIONS = {"right": "kernel = lambda x: x + x\n", "wrong": "kernel = lambda x: x * x\n", "empty": "x = 1\n"}
PRINTS = "import sys; print('10%\\r100% <b>done</b>'); print('careful', file=sys.stderr); sys.exit(3)"


def project(folder):
    """Its fifth commit makes it slower, and its fourth doesn't build."""
    folder.mkdir()
    (folder / "chain.toml").write_text(MANIFEST)
    commits = []
    for number, source in enumerate([CHAIN, CHAIN, CHAIN, "oops", SLOWER, SLOWER]):
        (folder / "chain.c").write_text(source)
        (folder / "NEWS").write_text(str(number))
        commits.append(commit_all(folder))
    return commits


def run_everything(farm, folder):
    done = SimpleNamespace(commits=project(folder))
    manifest = folder / "chain.toml"
    farm.baselines.save("main", f"{manifest}@{done.commits[0]}", **QUICK)
    manifest.write_text(MANIFEST.replace("ROUNDS = 50", "ROUNDS = 60"))
    done.regression = farm.regress(manifest, "main", labels={"pull": "7"}, **COMPARING).run
    manifest.write_text(MANIFEST)
    done.bisection = farm.bisect(manifest, done.commits[0], done.commits[-1], **COMPARING)
    searched = {"STEPS": [1, 3, 16, 32, 64], "ROUNDS": [5, 50, 60, 70, 80]}
    (done.search,) = farm.tune(manifest, defines=searched, margin=0.5, **QUICK)
    done.profile = farm.profile(manifest, **QUICK).run
    done.evaluation = farm.eval({"twice": PROBLEM}, SOLUTIONS, on="cpu").run
    done.command = farm.exec([sys.executable, "-c", PRINTS], folder=folder, on="cpu").job.rpartition("-")[0]
    done.wrong = farm.run(manifest, defines={"STEPS": 3}, **QUICK).run
    never = kf.Benchmark("never timed", files={"k.c": "oops"}, launch={"source": "k.c", "entry": "k", "args": []})
    done.broken = farm.run(never, **QUICK).run
    (waiting := farm.submit(manifest, on="nowhere", wait_for_device=100)).cancel()
    done.cancelled = waiting.id
    return done
