import dataclasses

from kernelfarm.model.job import File, Source
from kernelfarm.model.tasks import BuildRequest

SOURCE = Source("c", (File("k.c", "1"), File("k.h", "2")), ("-O2",), ("inc",))
REQUEST = BuildRequest(SOURCE, {"A": 1, "B": 2}, "llvm -mcpu=a", "x86_64")


def test_everything_that_can_change_a_binary_changes_the_key():
    sources = [
        {"language": "c++"},
        {"files": (File("k.c", "1"), File("k.h", "3"))},
        {"files": (File("j.c", "1"), File("k.h", "2"))},
        {"flags": ("-O", "2")},
        {"include_dirs": ()},
        {"kernel": "relu"},
    ]
    changes = [{"source": dataclasses.replace(SOURCE, **change)} for change in sources]
    changes += [{"defines": {"A": 1.0, "B": 2}}, {"defines": {"A": 1}}, {"target": "llvm"}, {"machine": ""}, {}]
    assert len({dataclasses.replace(REQUEST, **change).key() for change in changes}) == len(changes)


def test_the_order_and_the_python_type_of_defines_do_not():
    assert dataclasses.replace(REQUEST, defines={"B": "2", "A": True}).key() == REQUEST.key()
