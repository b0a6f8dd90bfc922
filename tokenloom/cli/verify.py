"""The commands that check datasets: `verify` and `diff`."""

import json
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import tokenloom
from tokenloom.cli.options import AsJson, Out, Workers, how_many
from tokenloom.errors import JobError, TokenloomError
from tokenloom.terminal import inert, one_line, plural, size

if TYPE_CHECKING:
    from tokenloom.api import Dataset
    from tokenloom.tools.verify.sources import SourceFindings

_SAMPLE = 1000


class Copy(StrEnum):
    here = "here"
    stored = "stored"


def verify(
    out: Out,
    sources: Annotated[
        bool,
        Option(
            "--sources",
            help="Also make a sample of the documents again from the inputs, with the steps and "
            "the reference tokenizer, and compare.",
        ),
    ] = False,
    sample: Annotated[
        int | None, how_many(f"How many documents. [default: {_SAMPLE}]", least=1)
    ] = None,
    everything: Annotated[bool, Option("--all", help="Every document, not a sample.")] = False,
    seed: Annotated[
        int | None, Option("--sample-seed", min=0, metavar="N", help="Chooses another sample.")
    ] = None,
    run_code: Annotated[
        Copy | None,
        Option(
            metavar="|".join(Copy),
            help="Let the job's custom steps and sources run, from their files here or from the "
            "copies in the work folder. Only for a dataset that you trust.",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="Supply what has moved or was not recorded, such as sources.web.path=PATH.",
        ),
    ] = None,
    workers: Workers = None,
) -> None:
    """Check a dataset or an export against its checksums, and with --sources against its inputs."""
    if not sources:
        if everything or run_code or settings or workers or (sample, seed) != (None, None):
            raise JobError(
                "--count, --all, --sample-seed, --run-code, --set and --workers go with --sources."
            )
        return _check_files(out)
    if everything and sample:
        raise JobError("Give --count or --all, not both.")

    from tokenloom.dataset.manifest import read_record
    from tokenloom.progress import Reporter
    from tokenloom.storage.location import Location
    from tokenloom.tools.verify.replan import recorded_job, replanned
    from tokenloom.tools.verify.sources import check_sources

    folder = Location.of(out)
    if read_record(folder):
        raise JobError(f"{folder} is an export. --sources needs the dataset that it came from.")
    data = tokenloom.open(out)
    job = recorded_job(data, settings or (), run_code, everything)
    _check_files(out)
    with replanned(job, data, settings or (), run_code) as plan:
        wanted = None if everything else sample or _SAMPLE
        findings = check_sources(data, plan, wanted, seed or 0, workers, Reporter())
    return _conclude(data, findings)


def _check_files(out: str) -> None:
    from tokenloom.dataset.manifest import read_manifest, read_record
    from tokenloom.dataset.notes import of_removals
    from tokenloom.dataset.verify import export_problems, problems
    from tokenloom.storage.location import Location

    folder = Location.of(out)
    if record := read_record(folder):
        files = record["files"]
        found = export_problems(folder, record)
        origin = f"{record['exporter']} export of digest {record['dataset']}"
        remedy = "export it"
    else:
        manifest = read_manifest(folder)
        files = manifest["files"]
        found = problems(folder, manifest)
        removals = list(of_removals(manifest))
        origin = "\n".join([*removals, f"digest {manifest['digest']}"])
        remedy = "run remove" if removals else "run its job"
    if found:
        print(inert("\n".join(found)))
        raise TokenloomError(
            f"{folder} failed verification: {plural(len(found), 'problem')}. "
            f"Copy it again, or {remedy} with --overwrite."
        )
    total = size(sum(file["size"] for file in files.values()))
    print(inert(f"{folder} is intact: {plural(len(files), 'file')}, {total}.\n{origin}"))


def _conclude(data: "Dataset", findings: "SourceFindings") -> None:
    from tokenloom.dataset.notes import entry_noun
    from tokenloom.tools.entries import count_entries

    total = count_entries(data)
    noun = entry_noun(*data.manifest["streams"].values())
    checked = plural(findings.checked, noun)
    if noun == "piece":
        checked += " of documents"
    for source, steps in findings.unchecked.items():
        step = f"corpus step{'s' if len(steps) > 1 else ''} {', '.join(steps)}"
        print(one_line(f"Source {source} was not checked: a sample cannot reproduce the {step}."))
    if findings.unchecked and not findings.problems:
        others = f" The others match in {checked}, out of {total:,}." if findings.checked else ""
        raise JobError(
            f"{data.path} has sources that a sample cannot check.{others}\n"
            "Pass --all, which runs the corpus steps again on the whole input."
        )
    if not findings.problems:
        which = f"all {checked}" if findings.checked == total else f"{checked}, out of {total:,}"
        print(inert(f"{data.path} matches its sources in {which}."))
        return
    print("\n".join(map(one_line, findings.problems)))
    remedy = (
        f"If the files have moved, say where: --set sources.{findings.gone[0][0]}.path=PATH."
        if findings.gone
        else "If the inputs or the code were meant to change, run the job again. If neither has, "
        "do not trust the dataset."
    )
    raise TokenloomError(
        f"{data.path} does not match its sources, for the reasons listed. "
        f"Of {checked} made again, {findings.unmatched:,} did not agree.\n{remedy}"
    )


def diff(
    a: Annotated[str, Argument(metavar="A", help="A dataset's folder or URL.")],
    b: Annotated[str, Argument(metavar="B", help="The one to compare it with.")],
    examples: Annotated[int, how_many("Examples of each kind of change.")] = 2,
    as_json: AsJson = False,
    workers: Workers = None,
) -> None:
    """Explain why two datasets differ: in job, code, tokenizer, inputs and documents.

    Exits with 0 if their digests are equal, 1 if not, and 2 if one cannot be read.
    """
    from tokenloom.progress import Reporter
    from tokenloom.tools.diff.explain import explain, lines_of

    try:
        found = explain(tokenloom.open(a), tokenloom.open(b), examples, Reporter(), workers)
    except TokenloomError as error:
        raise JobError(str(error)) from None  # Status 1 would say that they differ.
    print(json.dumps(found, indent=2) if as_json else "\n".join(lines_of(found)))
    raise typer.Exit(0 if found["equal"] else 1)
