"""Loops in instructions that this processor may not have."""

from kernelfarm_device_server.runner.profiling.loops import Limit, loop_around


def test_a_loop_of_masked_loads_and_stores_is_read():
    # vmovups zmm0 {k1} {z}, [rdi]; vmovups [rsi] {k1}, zmm0; add rdi, 64; add rsi, 64; cmp rdi, rdx; jne to the start
    code, start = bytes.fromhex("62f17cc91007 62f17c491106 4883c740 4883c640 4839d7 75e7"), 0x10000
    loop = loop_around(start, lambda address, length: code[address - start :][:length])
    assert (loop.limit, loop.after_accesses()) == (Limit.ACCESSES, [start + 6, start + 12])


def test_a_loop_that_touches_no_memory_is_not_bound_by_it():
    code, start = bytes.fromhex("83e801 75fb"), 0x10000  # sub eax, 1; jne to the start
    assert loop_around(start, lambda address, length: code[address - start :][:length]).limit == Limit.ARITHMETIC
