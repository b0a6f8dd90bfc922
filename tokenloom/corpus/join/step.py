"""The corpus step that joins the documents of each group, such as the files of a repository.

1. `signals.py` notes each document's group, its place in the order, and its header.
2. `groups.py` sorts those notes, cuts each group into documents, and picks a host for each.
3. `texts.py` sends the texts to their hosts as verdicts, and joins them there.
4. `sinks/members.py` lists the members in the output, and `losses.py` counts those that never get there.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from tokenloom.config.amounts import parse_amount
from tokenloom.config.values import ColumnName, Config, listed
from tokenloom.corpus.join.groups import assign
from tokenloom.corpus.join.signals import AddHeaders, DrawByGroup, Header, JoinSignals
from tokenloom.corpus.join.texts import JoinTexts, to_hosts
from tokenloom.corpus.operator import CorpusOperator, Placement
from tokenloom.corpus.select.splits import SPLIT_KEY
from tokenloom.corpus.tables import Corpus
from tokenloom.errors import JobError
from tokenloom.readers.fields import pieces_of
from tokenloom.steps.step import Step


def _bytes(value: Any) -> Any:
    amount = parse_amount(value, "bytes")
    if not isinstance(amount, dict) or amount.get("unit") != "bytes":
        raise ValueError('give a size in bytes, such as "1 MiB"')
    return int(amount["count"])


def _checked(header: str) -> str:
    try:
        pieces_of(header)
    except JobError as error:
        raise ValueError(str(error)) from None
    return header


class JoinConfig(Config):
    by: Annotated[list[ColumnName], BeforeValidator(listed), Field(min_length=1)]
    """The columns whose values make a group. A document that lacks a value stays alone."""
    order: ColumnName | None = None
    """The column by which a group is sorted. By default the job's seed shuffles it."""
    header: Annotated[str, AfterValidator(_checked)] = ""
    """Goes before each text, with columns in braces. The job's special tokens in it become tokens."""
    max_bytes: Annotated[int, BeforeValidator(_bytes), Field(gt=0, lt=2**62)] = 2**22
    """A larger group is split into several documents. No text is cut."""
    missing: Literal["keep"] | None = None
    """`keep` accepts a file that lacks the columns."""


@dataclass(frozen=True)
class Join(CorpusOperator):
    """Joins the documents of each group, such as the files of a repository. Each stays a record."""

    by: tuple[str, ...]
    max_bytes: int
    shuffles: bool
    name = "join"
    keys = JoinConfig
    changes_text = True
    on_a_sample = (
        "That holds few whole groups, so each text counts as a document of its own. There will be "
        "fewer and longer documents, and the steps after it may judge them otherwise."
    )

    @classmethod
    def plan(cls, config: JoinConfig, placement: Placement) -> Self:
        for source in [placement.owner] if placement.owner else placement.sources:
            if not source.is_plain_text and not source.reference:
                raise JobError(
                    f"join joins plain texts, and {source.name} has chats, completions or pairs. "
                    "List it in the steps of the other sources."
                )
        by = tuple(config.by)
        header = Header(config.header)
        seed = None if config.order else placement.seed
        return cls(
            by,
            config.max_bytes,
            placement.shuffles,
            last_signals=[JoinSignals(by, config.order, seed, header, bool(config.missing))],
            apply=JoinTexts(tuple(header.columns)),
            alone=AddHeaders(header),
        )

    def signals_for(self, earlier: CorpusOperator) -> list[Step]:
        """The steps that an operator before this one needs, if it asks for documents' splits."""
        return [DrawByGroup(self.by)] if SPLIT_KEY in earlier.columns else []

    def decide(self, corpus: Corpus) -> Corpus:
        # Texts outweigh other verdicts, so a task delivers those of one chunk only.
        catalog = replace(corpus.catalog, groups=[[chunk] for chunk in corpus.catalog.chunks])
        return to_hosts(assign(replace(corpus, catalog=catalog), self.max_bytes, self.shuffles))
