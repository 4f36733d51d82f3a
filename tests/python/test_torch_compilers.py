"""torch.compile and C++ extensions, whose compilers run in the sandbox."""

import subprocess
import sys

import pytest

from kernelfarm.worker import environments
from kernelfarm_device_server.child_pools import IN_ENVIRONMENT
from tests.support.environments import write
from tests.support.kernels import QUICK

pytestmark = [pytest.mark.needs("torch", "c++"), pytest.mark.timeout(600)]

# It leaves out torch's own headers, which would take half a minute to compile.
EXTENSION = """
    import ctypes, pathlib, torch
    from torch.utils.cpp_extension import load, load_inline

    SOURCE = '''
    extern "C" void scale(float *y, const float *x, int n) {{
        for (int i = 0; i < n; i++) y[i] = {factor} * x[i];
    }}
    '''
    library = ctypes.CDLL({loader})
    inputs, reference = lambda: [torch.randn(100)], lambda x: 2 * x

    def kernel(x):
        y = torch.empty_like(x)
        library.scale(ctypes.c_void_p(y.data_ptr()), ctypes.c_void_p(x.data_ptr()), len(x))
        return y
"""
INLINE = 'load_inline("scale", SOURCE, no_implicit_headers=True, is_python_module=False, build_directory="/nowhere")'
FROM_FILE = 'load("scale", [str(pathlib.Path(__file__).parent / "csrc" / "scale.cpp")], is_python_module=False)'


def extension(folder, factor, loader=INLINE):
    return write(folder, EXTENSION.format(factor=factor, loader=loader))


def test_two_extensions_of_one_name_each_run_their_own_code(torch_farm, tmp_path):
    paths = [extension(tmp_path / str(factor), factor) for factor in (2, 3)]
    assert [str(each.status) for each in torch_farm.run(paths, **QUICK)] == ["ok", "wrong_answer"]


def test_an_extensions_error_names_the_users_line_and_takes_no_lease(torch_farm, tmp_path):
    (result,) = torch_farm.run(extension(tmp_path, "nonesuch"))
    assert (result.status, result.lease) == ("compile_error", None)
    assert "k.py:6: error: " in result.message
    assert "-isystem" not in result.message


def test_an_extensions_files_travel_and_a_changed_header_is_compiled(torch_farm, tmp_path):
    path = extension(tmp_path, 0, FROM_FILE)
    body = 'extern "C" void scale(float *y, const float *x, int n) { while (n--) y[n] = FACTOR * x[n]; }'
    write(tmp_path, f'#include "factor.h"\n{body}\n', "csrc/scale.cpp")
    for factor, status in ((2, "ok"), (3, "wrong_answer")):
        write(tmp_path, f"#define FACTOR {factor}\n", "csrc/factor.h")
        (result,) = torch_farm.run(path, **QUICK)
        assert result.status == status, result.message


def test_no_module_that_a_fork_server_imports_looks_for_a_gpu():
    """A process that has asked the driver can't fork one that uses a card."""
    code = f"""
import torch
def ask():
    raise SystemExit("it asked")
torch.cuda.is_available = torch.cuda.device_count = torch.cuda._lazy_init = ask
torch.version.cuda, torch.cuda._is_compiled = "13.0", lambda: True
import {", ".join(name for name in environments.PRELOADED if name != "cupy")}, {IN_ENVIRONMENT}"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_compiled_function_is_checked_and_its_compilation_is_not_its_time(torch_farm, tmp_path):
    text = """
        import torch
        inputs, reference = lambda: [torch.randn(1000)], lambda x: x.sin() + 1
        kernel = torch.compile(reference)
        wrong = torch.compile(lambda x: x.sin() + 1.01)
        broken = torch.compile(lambda x: x @ x[1:], fullgraph=True)
    """
    path = write(tmp_path, text)
    names = [path, f"{path}:wrong", f"{path}:broken"]
    right, wrong, broken = torch_farm.run(names, timeout=10, build_timeout=500, **QUICK)
    assert (right.status, wrong.status, broken.status) == ("ok", "wrong_answer", "compile_error"), right.message
    assert right.timing.median_s < 1
    assert "line 5" in broken.message
