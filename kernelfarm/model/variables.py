"""The environment variables that bear on what a worker builds and measures."""

import re

from kernelfarm.model.backends import sandbox_needs

# What compilers, loaders, numerical libraries and drivers read. Anything else may be somebody's secret.
READ_BY_TOOLS = re.compile(
    r"PATH|LANG|TZ|CPATH|C(PLUS)?_INCLUDE_PATH|LIBRARY_PATH|COMPILER_PATH|CONDA_PREFIX|XDG_(DATA|CONFIG)_DIRS"
    r"|(LD_|LC_|GLIBC_|MALLOC_|GCC_|PYTHON|NPY_|OMP_|GOMP_|KMP_|MKL_|OPENBLAS_).*|"
    r"(TORCH|PYTORCH|TRITON|CUPY|CUBLAS|CUDNN|ATEN|ONEDNN|DNNL)_.*|TORCHINDUCTOR_.*|MAX_JOBS|"
    + "|".join(name.replace("*", ".*") for name in sandbox_needs("variables"))
)
# The settings of a worker that has no command line.
READ_BY_WORKERS = re.compile(
    r"KFARM_(LOCK_DIR|CACHE_SIZE|PYTHON|SANDBOX|ALLOW_(READ|WRITE|ENV)|(MEMORY|PROCESS|OUTPUT)_LIMIT)"
)
