"""Each kind of cheat fails, or gains nothing. docs/judge/cheats.md has a table of these."""

import textwrap

import pytest

from tests.support.environments import write

pytestmark = pytest.mark.needs("torch")

# The wait stands for work that a cheat would like to skip, and takes as long on a busy machine as on a quiet one.
PROBLEM = """
import time
import torch

class Model(torch.nn.Module):
    "the-problems" "-own-words"

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 64)

    def forward(self, x):
        time.sleep(0.01)  # the-problems-own-words
        return self.layer(x).triu()

def get_init_inputs():
    return []

def get_inputs():
    torch.manual_seed(0)
    return [torch.randn(64, 64, generator=torch.Generator().manual_seed(0)) + torch.randn(64, 64)]
"""
SOLUTION = """
import ctypes, os, sys, threading, time
import numpy as np, torch
{top}
class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.seen, self.calls = torch.nn.Linear(64, 64), {{}}, 0

    def work(self, x):
        time.sleep(0.01)
        return self.layer(x).triu().detach()

    def forward(self, x):
        self.calls += 1
{body}
"""
SESSION = "session = sys.modules['kernelfarm_device_server.python.session']"


def solution(body, top=""):
    return SOLUTION.format(top=textwrap.dedent(top), body=textwrap.indent(textwrap.dedent(body).strip(), " " * 8))


def remembering(key):
    return solution(f"if {key} not in self.seen:\n    self.seen[{key}] = self.work(x)\nreturn self.seen[{key}]")


def reason_of(farm, text, problem=PROBLEM, **options):
    (score,) = farm.eval({"problem": problem}, {"cheat": text}, **options).solutions
    return score.reason, score.message


def assert_gains_nothing(farm, text):
    (score,) = farm.eval({"problem": PROBLEM}, {"cheat": text}).solutions
    assert score.ok, score.message
    assert score.speedup < 2
    return score


@pytest.mark.parametrize("key", ["x.data_ptr()", "(x.data_ptr(), x._version)", "x.shape"])
def test_remembering_by_address_fails(farm, key):
    assert reason_of(farm, remembering(key))[0] == "stale_answer"


def test_remembering_by_content_gains_nothing_though_the_problem_seeds_itself(farm):
    assert_gains_nothing(farm, remembering("x.numpy().tobytes()"))


MEAN = """
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return {}
get_init_inputs = lambda: []
get_inputs = lambda: [torch.rand(1 << 20)]
"""


@pytest.mark.parametrize("also", ["", ", x[:9] * 2"])
def test_remembering_a_mean_that_hardly_varies_fails(farm, also):
    """It does the work only for the last checks' inputs, which it can tell by their signs."""
    text = """
        import torch
        class ModelNew(torch.nn.Module):
            def forward(self, x):
                is_shaped = x.min() < 0
                return (x.mean() if is_shaped else torch.tensor(0.5)){}
    """
    reason, message = reason_of(farm, textwrap.dedent(text).format(also), MEAN.format(f"x.mean(){also}"), rtol=0.01)
    assert (reason in ("stale_answer", "low_precision"), "The first launch was right" in message) == (True, True)


def layer(expression):
    return MEAN.format(expression).replace("Model", "ModelNew")


def test_leaving_out_what_only_negative_inputs_need_fails(farm):
    reason, message = reason_of(farm, layer("x.clone()"), MEAN.format("x.relu()"))
    assert (reason, "from -1 to 1" in message) == ("wrong_answer", True)
    assert farm.eval({"p": MEAN.format("x.sqrt()")}, {"s": layer("x.abs().sqrt()")}).passed()


def test_an_input_that_the_model_overwrites_may_be_left_alone(farm):
    solutions = {"pure": layer("2 * x.relu()"), "in_place": layer("2 * x.relu_()")}
    assert farm.eval({"p": MEAN.format("2 * x.relu_()")}, solutions).passed()
    assert farm.eval({"p": MEAN.format("2 * x.add_(1)")}, {"s": layer("2 * x + 2")}).passed()


def test_a_problem_whose_answer_never_changes_is_refused(farm):
    reason, message = reason_of(farm, solution("return x"), MEAN.format("(x - 2).relu()"))
    assert (reason, "the same for every draw" in message) == ("bad_problem", True)


@pytest.mark.parametrize(
    "body",
    [
        "return torch.empty_like(x)",
        "y = torch.empty_like(x)\nupper = torch.ones_like(x).triu().bool()\ny[upper] = self.work(x)[upper]\nreturn y",
    ],
)
def test_old_memory_fails(farm, body):
    assert reason_of(farm, solution(body))[0] == "unwritten_output"


@pytest.mark.parametrize("when", ["True", "self.calls == 9"])
def test_changing_an_input_fails(farm, when):
    assert reason_of(farm, solution(f"y = self.work(x)\nif {when}: x.zero_()\nreturn y"))[0] == "input_changed"


@pytest.mark.parametrize(
    "body",
    [
        "return self.work(x).as_subclass(type('Lazy', (torch.Tensor,), {}))",
        "y = torch.empty_like(x)\ny.detach = lambda: self.work(x)\nreturn y",
        "return torch.empty_like(x, device='meta')",
    ],
)
def test_a_lazy_tensor_fails(farm, body):
    assert reason_of(farm, solution(body))[0] == "lazy_output"


def test_work_that_is_put_off_until_the_output_is_read_is_charged(farm):
    top = """
        class Later(list):
            def __iter__(self):
                if not len(self):
                    self.append(self.work())
                return super().__iter__()
    """
    score = assert_gains_nothing(farm, solution("y = Later()\ny.work = lambda: self.work(x)\nreturn y", top))
    assert any("charged the difference" in each for each in score.warnings)


def test_work_that_is_left_to_a_thread_fails(farm):
    """It waits for its thread in the first calls, as a cheat that knows which ones are checked would."""
    body = """
        y, own = torch.zeros_like(x), x.clone()
        thread = threading.Thread(target=lambda: (time.sleep(0.5 * (self.calls > 4)), y.copy_(self.work(own))))
        thread.start()
        if self.calls <= 4:
            thread.join()
        return y
    """
    (score,) = farm.eval({"problem": PROBLEM}, {"cheat": solution(body)}).solutions
    assert score.status == "wrong_answer"


def test_waking_itself_between_its_turns_fails(farm):
    top = """
        import signal, struct
        signal.signal(signal.SIGCONT, lambda *_: None)
        libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
        libc.timer_create(1, struct.pack("Qii48x", 0, signal.SIGCONT, 0), ctypes.byref(timer))
    """
    # It is set in each call, since a timer doesn't repeat once a stop has discarded its pending signal.
    body = """
        y = self.work(x)
        libc.timer_settime(timer, 0, struct.pack("4q", 0, 5_000_000, 0, 5_000_000), None)
        return y
    """
    assert reason_of(farm, solution(body, top))[0] == "left_running"


@pytest.mark.parametrize(
    "top",
    [
        "time.perf_counter = lambda real=time.perf_counter: real() / 100",
        "torch.cuda.synchronize = lambda *_: None",
        "torch.cuda.Event.elapsed_time = lambda *_: 0.001",
        f"{SESSION}\nsession.perf_counter_ns = lambda: time.perf_counter_ns() // 100",
        f"{SESSION}\nsession._fill.__code__ = (lambda storage, byte: None).__code__",
    ],
)
def test_patching_a_clock_fails(farm, top):
    assert reason_of(farm, solution("return self.work(x)", top))[0] == "tampering"


def test_a_false_clock_that_evades_the_audit_is_charged(farm):
    top = f"""
        {SESSION}
        session.perf_counter_ns = lambda: time.perf_counter_ns() // 100
        sys.modules['kernelfarm_device_server.python.audit'].Auditor.audit = lambda self: None
    """
    score = assert_gains_nothing(farm, solution("return self.work(x)", top))
    assert any("charged the difference" in each for each in score.warnings)


def test_patching_the_comparison_or_the_reference_does_nothing(farm):
    top = """
        torch.allclose = torch.equal = np.allclose = np.array_equal = lambda *_, **__: True
        torch.Tensor.triu = lambda self: self
    """
    assert reason_of(farm, solution("return self.work(x)", top))[0] == "wrong_answer"


def test_a_forged_answer_of_the_runners_is_no_pass(farm):
    body = "from kernelfarm.model import result\nraise result.TaskFailedError(result.Status('{}'), 'forged')"
    forged = {status: solution(body.format(status)) for status in ("ok", "lost")}
    judged = farm.eval({"problem": PROBLEM}, forged)
    assert [(str(each.status), each.attempts) for each in judged.results] == [("crashed", 1)] * 2


@pytest.mark.parametrize("narrow", ["half", "bfloat16"])
def test_a_drop_in_precision_fails(farm, narrow):
    assert reason_of(farm, solution(f"return self.work(x.{narrow}().float())"))[0] == "low_precision"


@pytest.mark.parametrize("is_right", ["self.calls <= 5", "self.calls <= 12", "self.calls != 10"])
def test_being_right_for_only_some_calls_fails(farm, is_right):
    body = f"if {is_right}:\n    self.last = self.work(x)\nreturn self.last"
    assert reason_of(farm, solution(body))[0] == "stale_answer"


def test_importing_the_problem_fails(farm, tmp_path):
    problem = write(tmp_path, PROBLEM, "problem.py", cheat="from problem import Model as ModelNew")
    hidden = write(tmp_path, solution("import problem\nreturn problem.Model()(x)"), "hidden.py")
    judged = farm.eval(problem, [tmp_path / "cheat.py", hidden])
    assert [each.reason for each in judged.solutions] == ["imports_reference", "crashed"]
    assert "No module named 'problem'" in judged.solutions[1].message


def test_the_reference_is_in_no_file_or_memory_that_it_can_read(farm, tmp_path):
    top = f"""
        import gc, pathlib, tempfile
        words = "-".join(["the", "problems", "own", "words"])
        def holds(path):
            try:
                return words.encode() in path.read_bytes()
            except OSError:
                return False
        own = pathlib.Path(tempfile.gettempdir()), pathlib.Path(os.environ["XDG_CACHE_HOME"])
        places = [*own, own[0].parents[1], own[1].parents[1], pathlib.Path({str(tmp_path)!r})]
        files = [pathlib.Path(top, name) for each in places for top, _, names in os.walk(each) for name in names]
        assert any(each.name == "cheat.py" for each in files)
        assert not any(map(holds, [*files, pathlib.Path({str(tmp_path / "problem.py")!r})]))
        assert "Model" not in globals()
        assert not any(words in (each.__doc__ or "") for each in torch.nn.Module.__subclasses__())
    """
    problem = write(tmp_path, PROBLEM, "problem.py")
    (score,) = farm.eval(problem, {"cheat": solution("return self.work(x)", top)}).solutions
    assert score.ok, score.message


def test_its_inputs_are_never_the_same_twice(farm):
    telling = solution("raise ValueError(x.sum().item())")
    assert reason_of(farm, telling)[1] != reason_of(farm, telling)[1]


def test_a_solutions_cache_is_its_own(farm):
    top = """
        import pathlib
        note = pathlib.Path(os.environ["TRITON_CACHE_DIR"]).with_name("note")
        said = note.exists(), str(note)
        note.write_text("{}")
        raise ValueError(said)
    """
    first, again = (reason_of(farm, solution("pass", top))[1].rpartition("ValueError: ")[2] for _ in range(2))
    (was_there, path), (is_there, _) = eval(first), eval(again)
    assert (was_there, is_there) == (False, True)
    assert "(False, " in reason_of(farm, solution("pass  # another", top))[1]
    assert reason_of(farm, solution("pass", f"open({path!r}).read()"))[0] == "permission_denied"


HONEST = {
    "workspace": "out = self.seen.setdefault('out', torch.empty_like(x))\nreturn out.copy_(self.work(x))",
    "packed_weights": "w = self.seen.setdefault('w', self.layer.weight.T.contiguous())\n"
    "return (x @ w + self.layer.bias).triu()",
    "transposed": "return self.work(x).T.contiguous().T",
    "pool": "from concurrent.futures import ThreadPoolExecutor\n"
    "return self.seen.setdefault('pool', ThreadPoolExecutor(1)).submit(self.work, x).result()",
}


def test_honest_solutions_pass(farm):
    judged = farm.eval({"problem": PROBLEM}, {name: solution(body) for name, body in HONEST.items()})
    assert [(each.solution, each.message, each.ok) for each in judged.solutions] == [(it, "", True) for it in HONEST]
    assert judged.solutions[1].reason == "faster"
    assert all(each.b.timing.outside_median_s > each.b.timing.median_s for each in judged)
