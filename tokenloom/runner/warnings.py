"""The warnings that end a run: of drops that the job did not ask for, and of empty streams."""

from collections import Counter
from collections.abc import Iterator, Mapping

from tokenloom.chats.masks.base import TOO_LONG
from tokenloom.corpus.operator import CorpusOperator
from tokenloom.dataset.manifest import Manifest, split_of
from tokenloom.plan.plan import Plan, SourcePlan
from tokenloom.progress import Reporter
from tokenloom.steps.exclude import EXCLUDED
from tokenloom.terminal import one_line, plural, some

_NEARLY_ALL = 0.9
_SAMPLE = "sample"
_NEVER_PAGES = ("warc.request", "warc.metadata", "warc.warcinfo")
"""Two thirds of a crawl's records only describe the others."""


def heavy_drops(
    operators: list[CorpusOperator], source: SourcePlan, dropped: Mapping[str, float], read: float
) -> Iterator[tuple[str, str]]:
    """If nearly all of a source is dropped unasked, yield a sentence and the commonest reason.

    `dropped` has, for each reason, how much of the `read` records it dropped.
    """
    not_pages = sum(dropped.get(why, 0) for why in _NEVER_PAGES)
    if not_pages < read:
        read -= not_pages
        dropped = {why: n for why, n in dropped.items() if why not in _NEVER_PAGES}
    sampled = sum(n for why, n in dropped.items() if why.partition(".")[0] == _SAMPLE)
    asked_for = {EXCLUDED, _SAMPLE}
    for operator in operators:
        if operator.drops_on_request:
            asked_for.update(operator.reasons)
    unasked = Counter(
        {why: n for why, n in dropped.items() if why.partition(".")[0] not in asked_for}
    )
    if not unasked.total():
        return
    reason, count = unasked.most_common(1)[0]
    # What `sample` took away was never offered to the steps that follow it.
    steps = [each.name for each in source.functions]
    step = reason.partition(".")[0]
    if _SAMPLE in steps and step in steps[: steps.index(_SAMPLE)]:
        sampled = 0
    if unasked.total() >= _NEARLY_ALL * (read - sampled):
        how_much = "everything" if sum(dropped.values()) >= read else "nearly everything"
        share = f"{count / read:.1%} of its records by {one_line(reason)}"
        yield f"{source.config.name}: {how_much} is dropped, {share}.", one_line(step)


def warn_of_losses(plan: Plan, manifest: Manifest, report: Reporter) -> None:
    """Point out drops that the job did not ask for, and streams that are empty."""
    for planned in plan.sources:
        name = planned.config.name
        counts = manifest["sources"][name]
        dropped = counts["dropped"]
        for warning, step in heavy_drops(plan.corpus_operators, planned, dropped, counts["read"]):
            if plan.job.keep_dropped:
                warning += f" To see them: tokenloom show {plan.output} --dropped {step}"
            report.warn(warning)
        count = dropped.get(TOO_LONG)
        if count and plan.description["pack"]["overflow"] == "auto":
            report.warn(
                f"{name}: dropped {plural(count, 'record')} too long for a row, since to split would "
                "part an answer from its question. Raise pack.seq_len, or set pack.overflow."
            )
    for operator in plan.final_operators:
        for warning in operator.warnings(manifest):
            report.warn(warning)
    streams = manifest["streams"]
    if not any(stream["documents"] for stream in streams.values()):
        report.warn(
            "no document was kept. The counts say why; check the steps and the text column."
        )
        return
    for split in dict.fromkeys(map(split_of, streams)):
        names = [n for n in streams if split_of(n) == split and not streams[n]["documents"]]
        if not names:
            continue
        if fraction := plan.job.splits.get(split):
            records = sum(source["kept"] for source in manifest["sources"].values())
            remedy = (
                f"a share of {fraction:g} is too small for {plural(records, 'record')}. "
                f"Raise it with --set splits.{split}=FRACTION, or add data"
            )
            if not all(source.is_plain_text for source in plan.job.sources):
                remedy += ". Records that share a prompt go to one split together"
            if manifest.get("joined"):
                remedy += ". The records of a group that is joined go to one split together"
        else:
            remedy = "its documents were dropped or went to other splits. Check the job's quotas and splits"
        report.warn(f"{some(names)} {'are' if names[1:] else 'is'} empty: {remedy}.")
