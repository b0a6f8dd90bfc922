"""Refuses a job whose `fim` cannot do what it is there for."""

from collections.abc import Sequence
from typing import Any

from tokenloom.config.source import SourceConfig
from tokenloom.document import Token
from tokenloom.errors import JobError
from tokenloom.plan.joins import join_in
from tokenloom.plan.operators import Operator
from tokenloom.steps.rearranging import RearrangingStep
from tokenloom.tokenizers.marked import template_pieces
from tokenloom.tokenizers.spec import TokenizerSpec


def check_rearranging(
    sources: Sequence[SourceConfig],
    chains: Sequence[Sequence[Operator]],
    tokenizer: TokenizerSpec | None,
) -> None:
    steps = {id(s): s for chain in chains for s in chain if isinstance(s, RearrangingStep)}
    for step in steps.values():
        pairs = zip(sources, chains, strict=True)
        reached = [source for source, chain in pairs if any(each is step for each in chain)]
        if not any(source.is_plain_text for source in reached):
            raise JobError(
                f"sources.{reached[0].name}: {step.name} rearranges only plain text, and this source "
                f"has chats, completions or pairs. Leave {step.name} out."
            )
        if tokenizer:
            step.check_tokens(tokenizer)
    for chain in chains:
        _check_join(chain, tokenizer)


def _check_join(chain: Sequence[Operator], spec: TokenizerSpec | None) -> None:
    """Refuse to join rearranged texts unless a token ends each. The last part has no end of its own."""
    at = join_in(chain)
    if at is None:
        return
    if any(isinstance(step, RearrangingStep) for step in chain[at:]):
        raise JobError("fim rearranges each file on its own, so list it before join.")
    if not spec or not any(isinstance(step, RearrangingStep) for step in chain[:at]):
        return
    barrier: Any = chain[at]
    pieces = template_pieces(barrier.operator.alone.header.template, spec)
    if not pieces or not isinstance(pieces[0], Token):
        raise JobError(
            "join: after fim, the header must begin with a special token, or a model could not tell "
            'where a middle ends. Write header: "<file_sep>{file}\\n", and list that token under '
            "tokenizer.add."
        )
