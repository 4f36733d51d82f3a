"""Writes the kernels of the built-in operators for a target.

kernels/ describes each one once. A schedule, from cpu/ or gpu/, spreads that over the hardware as typed
code, and lowering/ prints the code as LLVM IR, OpenCL C or GLSL.
"""
