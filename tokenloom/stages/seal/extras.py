"""The files that show how a dataset was made."""

import os
from pathlib import Path

from tokenloom.dataset.manifest import SKIPPED
from tokenloom.stages.encode.skipped import lines_of
from tokenloom.stages.encode.stage import Parts
from tokenloom.stages.output import Output
from tokenloom.stages.plan import Plan
from tokenloom.storage.checksums import FileSum, SummedFolder
from tokenloom.storage.working_directory import working_directory
from tokenloom.usercode.code import Code


def write_extras(plan: Plan, parts: Parts, output: Output) -> dict[str, FileSum]:
    """The tokenizer, the code that made the documents, and the list of skipped records."""
    files = {f"tokenizer/{name}": data for name, data in plan.tokenizer.files.items()}
    for source, treatment in zip(plan.job.sources, plan.treatments, strict=True):
        for name, template in getattr(treatment.masking, "templates", {}).items():
            files[f"tokenizer/templates/{source.name}.{name}.jinja"] = template.encode()
    steps = [step.code for treatment in plan.treatments for step in treatment.steps]
    files |= code_files([*steps, *(inputs.code for inputs in plan.inputs)])
    any_skipped = any(summary.skipped for summary in parts.summaries)
    output.announce([*files, *[SKIPPED] * any_skipped])
    folder = SummedFolder(plan.output)
    for name, data in files.items():
        folder.write(name, data)
    if any_skipped:
        with folder.create(SKIPPED) as file:
            for line in lines_of(plan, parts.summaries):
                file.write(line)
    return folder.sums


def code_files(codes: list[Code | None]) -> dict[str, bytes]:
    """Named as from the working directory, or else from the folder that holds them all."""
    code = {path: source for each in codes if each for path, source in each.files.items()}
    root = Path(working_directory())
    if not all(path.is_relative_to(root) for path in code):
        root = Path(os.path.commonpath([path.parent for path in code]))
    return {f"code/{path.relative_to(root)}": source for path, source in code.items()}
