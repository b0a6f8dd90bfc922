"""A plan for the tools that see only some records, and so hardly any group that `join` would."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from tokenloom.corpus.operator import CorpusOperator
from tokenloom.corpus.tables import Corpus
from tokenloom.plan.plan import Plan
from tokenloom.steps.step import Step


class JoinAt(NamedTuple):
    stage: int
    """The number of the stage that begins by joining."""
    alone: Step


@dataclass(frozen=True)
class _NoVerdicts(CorpusOperator):
    def decide(self, corpus: Corpus) -> Corpus:
        return corpus.with_tables(())


def joins_of(plan: Plan) -> dict[int, JoinAt]:
    """The join of each source that has one, by the source's number."""
    found = {}
    for source in range(len(plan.sources)):
        operators = (each.operator for each in plan.rounds if source in each.sources)
        for stage, operator in enumerate(operators, 1):
            if operator and operator.alone:
                found[source] = JoinAt(stage, operator.alone)
    return found


def unjoined(plan: Plan) -> Plan:
    """The plan in which each text gets its header, and stays a document of its own."""
    sources = list(plan.sources)
    for number, join in joins_of(plan).items():
        stages = list(sources[number].stages)
        stage = stages[join.stage]
        stages[join.stage] = replace(stage, steps=(join.alone, *stage.steps[1:]))
        sources[number] = replace(sources[number], stages=stages)
    rounds = [
        each._replace(operator=_NoVerdicts()) if each.operator and each.operator.alone else each
        for each in plan.rounds
    ]
    return replace(plan, sources=sources, rounds=rounds)
