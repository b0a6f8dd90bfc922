"""Refuses a job whose `fim` cannot do what it is there for."""

from collections.abc import Sequence

from tokenloom.config.source import SourceConfig
from tokenloom.errors import JobError
from tokenloom.plan.operators import Operator
from tokenloom.steps.rearranging import RearrangingStep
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
