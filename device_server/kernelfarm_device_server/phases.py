"""The steps that a runner takes a job through, in the words that its user is shown."""

from enum import StrEnum


class Phase(StrEnum):
    LOADING = "loading the kernel"
    FIRST_LAUNCH = "the first launch"
    SAMPLING = "warm-up and sampling"
    FRESH_LAUNCH = "the launch on fresh inputs"
    UNLOADING = "unloading the kernel"


# What is added to a failed check's message, after the first.
AFTER_SAMPLING = " The first launch was right; this is after repeating it."
ON_FRESH_INPUTS = " Earlier launches were right; this one had fresh inputs and fresh poison."
