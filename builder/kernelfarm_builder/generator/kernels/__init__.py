"""Each kernel, described once for every target. kernelfarm.operators.launches has the calls to them.

Stored jobs name these kernels and pass their arguments by position, so neither a name nor a signature may change.
"""

from kernelfarm_builder.generator.kernels import elementwise, products, rows, windows
from kernelfarm_builder.generator.kernels.common import KERNELS

__all__ = ["KERNELS", "elementwise", "products", "rows", "windows"]
