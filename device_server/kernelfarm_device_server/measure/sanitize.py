"""One job under its device's sanitizer: every check of its answers, and no timing."""

from pathlib import Path

from kernelfarm.model.causes import Phase
from kernelfarm.model.draws import FIRST_DRAW
from kernelfarm.model.result import Accuracy, Status, TaskFailedError
from kernelfarm_device_server.attachments import Attachments
from kernelfarm_device_server.executor import Execution
from kernelfarm_device_server.measure import Measurement, first_steps
from kernelfarm_device_server.measure.single import check_untimed, single
from kernelfarm_device_server.slots import Slots
from kernelfarm_device_server.steps import Fill
from kernelfarm_device_server.tools import SanitizerPass, address_sanitizer, compute_sanitizer, installed, tool_failure


async def sanitize(run: Execution, save_to: Path | None, attachments: Attachments) -> Measurement:
    task, tool = run.tasks[0], run.device.sanitizer
    if tool == installed.ADDRESS_SANITIZER:
        passes = address_sanitizer.passes(run.binaries(task).values())
    elif tool == installed.COMPUTE_SANITIZER and (found := installed.find_program(tool)):
        passes = compute_sanitizer.passes(found)
    elif tool:  # a simulator is its own
        return await single(run, save_to, attachments)
    else:
        raise tool_failure("--sanitize", f"{run.device.id} has no sanitizer.")
    slots, about_inputs = await first_steps.prepare(run, save_to, opens_device=False)
    accuracy = None
    for number, each in enumerate(passes):
        if number:
            await run.check(Fill(slots.first, FIRST_DRAW))
        accuracy = await _check_under(run, slots, each, attachments)
    return Measurement(None, list(about_inputs), accuracy)


async def _check_under(run: Execution, slots: Slots, tool: SanitizerPass, attachments: Attachments) -> Accuracy | None:
    """What the tool has found comes before any other failure, since it is likely to be that failure's cause."""
    accuracy, failure = None, None
    async with run.under(tool.program) as runner:
        try:
            accuracy = await check_untimed(run, slots)
        except TaskFailedError as error:
            failure = error
        has_finished = await run.let_tool_finish()
        for name, pattern in tool.reports.items():
            attachments.take(name, runner, pattern)
    paths = [file.path for file in run.tasks[0].job.source_files()]
    try:
        findings = tool.read("".join(map(attachments.text_of, tool.reports)), paths)
    except TaskFailedError:
        # A runner that dies before its first launch is the tool's doing. A later failure explains the tool's.
        if failure and (failure.status, failure.phase) != (Status.CRASHED, Phase.LOADING):
            raise failure from None
        raise
    if findings:
        message = "\n".join([f"{tool.tool} found:", *findings])
        raise TaskFailedError(Status.MEMORY_ERROR, message, phase=failure.phase if failure else Phase.CHECKING)
    if failure or not has_finished:
        raise failure or tool_failure(tool.tool, "it didn't end within --timeout.")
    return accuracy
