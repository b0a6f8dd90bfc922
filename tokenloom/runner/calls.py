"""Makes the calls for the replies that a search has not found, from the driver and for all units at once.

So `concurrency` and `max_calls` are the job's totals, a prompt that several units have is paid for once,
and the workers need neither the key nor a way to the server.
"""

import asyncio
import heapq
import time
from collections import Counter, defaultdict
from collections.abc import Coroutine, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from tokenloom.arrays import column, rows_of
from tokenloom.dataset.entries import hashes_in
from tokenloom.exchange.repartition import Partition, batches
from tokenloom.models.endpoint import FAILED as FAILED_CALL
from tokenloom.models.endpoint import EndpointError, Reply, Session
from tokenloom.plan.plan import Plan
from tokenloom.progress import LOG_SECONDS, Reporter
from tokenloom.readers.units import Unit
from tokenloom.steps.asking import USAGE, AskingStep
from tokenloom.storage.location import Location
from tokenloom.storage.secrets import redact
from tokenloom.store.cache import Wanted
from tokenloom.store.cache_files import (
    COMPUTED,
    COPY,
    FAILED,
    KEY,
    CacheFile,
    cache_folder,
    list_files,
    new_file_name,
)
from tokenloom.store.guesses import FEW, Example, Guesser, Guesses
from tokenloom.store.replies import Prompt, ReplyWriter
from tokenloom.store.search import Found, Search, by_unit
from tokenloom.terminal import plural

Files = dict[int, list[CacheFile]]
"""Cache files for each unit, by its number."""
_GUESSES_AT_ONCE = 2**21


@dataclass(frozen=True)
class Lacking:
    """The replies of one step that the store does not have."""

    step: AskingStep
    units: Mapping[int, Unit]
    wanted: Mapping[int, Wanted]
    found: Found
    stored: Sequence[CacheFile]
    """All the files of the step's cache."""
    search: Search

    def copies_in(self, folder: Location) -> dict[int, Location]:
        return {number: folder / new_file_name(unit, COPY) for number, unit in self.units.items()}

    def prompts(self) -> Iterator[tuple[Prompt, str]]:
        """Each distinct prompt, in the input's order. They are read a block at a time."""
        groups = by_unit(self.found.absent, max(self.units) + 1, self.search.repartition)
        return (prompt for unit, rows in groups for prompt in self._of_unit(unit, rows))

    def _of_unit(self, unit: int, absent: Partition) -> Iterator[tuple[Prompt, str]]:
        wanted = self.wanted[unit]
        table = absent()
        is_due = np.zeros(wanted.count, bool)
        is_due[column(table, "position")[column(table, "is_first") == 1]] = True
        keys = hashes_in(wanted.keys.read(), KEY)
        start = 0
        for segment in wanted.inputs:
            inputs = segment.read()
            rows = np.flatnonzero(is_due[start : start + len(inputs)])
            due = rows_of(inputs, rows)
            hashes = np.hstack([keys[start + rows], hashes_in(due, ("origin_high", "origin_low"))])
            for of_row, text in zip(hashes.tolist(), due["text"].to_pylist(), strict=True):
                yield Prompt(unit, tuple(of_row), len(text)), text
            start += len(inputs)


@dataclass
class Calls:
    plan: Plan
    report: Reporter
    sessions: dict[str, Session] = field(default_factory=dict)
    """By the folder of each step's cache."""

    def fill(self, lacking: Lacking) -> Files:
        """Get the replies, and return the files in which each unit finds them."""
        step = lacking.step
        absent = lacking.found.absent
        folder = cache_folder(step)
        scratch = lacking.copies_in(lacking.search.repartition.scratch / folder)
        failed = [file for file in lacking.stored if file.kind == FAILED]
        is_retry = bool(failed) and not lacking.search(absent, failed, scratch).absent
        # A check of a dataset makes no calls, and an estimate only a few.
        pays = not self.plan.real_store or self.plan.sessions is not None
        store = self.plan.real_store if pays and self.plan.real_store else self.plan.store
        replies = ReplyWriter(store / folder, step.cache_recipe, lacking.units)
        if self.plan.guesses:
            self._guess(lacking, self.plan.guesses, replies)
            failed = []
        elif pays:
            failed += self._ask(lacking, replies, is_retry)

        files = defaultdict(list, {unit: list(own) for unit, own in replies.files.items()})
        if sum(rows.length for rows in absent) > lacking.found.distinct:
            new = [file for own in replies.files.values() for file in own]
            copies = lacking.copies_in(self.plan.store / folder)
            found = lacking.search.only_repeats(absent, new, copies)
            for unit, file in found.copies.items():
                files[unit].append(file)
        if failed:  # They come last, so that any reply is taken in their place.
            for unit, file in lacking.search(absent, failed, scratch).copies.items():
                files[unit].append(file)
        return files

    def _ask(self, lacking: Lacking, replies: ReplyWriter, is_retry: bool) -> list[CacheFile]:
        """Returns the files of the replies that are not final.

        `is_retry` is whether every prompt has had such a reply before. The calls may then fail, even
        with the server off, so that a dataset can be made again without it.
        """
        step = lacking.step
        sessions = self.sessions if self.plan.sessions is None else self.plan.sessions
        session = sessions.setdefault(cache_folder(step), Session(step.endpoint))
        failures = ReplyWriter(replies.folder, step.cache_recipe, lacking.units, FAILED)
        total = lacking.found.distinct
        self.report.say(f"{step.name}: {plural(total, 'call')} to {_place(step)}")
        has_older_replies = any(file.kind == COMPUTED for file in lacking.stored)
        failed_before = session.failed
        done = 0
        logged = time.monotonic()

        async def keep(prompt: Prompt, reply: Reply) -> None:
            nonlocal done, logged
            await (replies if reply.is_final else failures).keep(prompt, reply)
            done += 1
            if time.monotonic() - logged >= LOG_SECONDS:
                logged = time.monotonic()
                self.report.say(f"{step.name}: {done:,} of {plural(total, 'call')}")

        try:
            try:
                _run(session.ask_all(lacking.prompts(), keep))
            finally:
                replies.close()
                failures.close()
            if not has_older_replies:
                session.check_context()
            if not is_retry and session.has_mostly_failed(has_older_replies):
                raise session.failing()
        except EndpointError as error:
            if not is_retry:  # The server is at fault, and not these prompts.
                failures.remove()
                raise
            self.report.warn(f"calls that failed in an earlier run still cannot be made. {error}")
        if count := session.failed - failed_before:
            self.report.warn(
                f"{step.name}: {plural(count, 'call')} failed, the last with: {session.last_failure}. "
                "Run the job again to retry."
            )
        return [file for own in failures.files.values() for file in own]

    def _guess(self, lacking: Lacking, guesses: Guesses, replies: ReplyWriter) -> None:
        """For an estimate: make a few calls unless the store has examples, and guess the rest."""
        step = lacking.step
        folder = cache_folder(step)
        assert self.plan.real_store
        kept = ReplyWriter(self.plan.real_store / folder, step.cache_recipe, lacking.units)
        if folder not in guesses.sessions:
            guesses.sessions[folder] = Session(step.endpoint)
            real = list_files([self.plan.real_store], folder)
            guesses.learn(folder, [file for file in real if file.kind == COMPUTED])
        session = guesses.sessions[folder]
        most = FEW if step.endpoint.max_calls is None else min(FEW, step.endpoint.max_calls)
        count = max(most - len(guesses.examples[folder]) - session.failed, 0)
        chosen = heapq.nsmallest(count, lacking.prompts(), key=lambda each: each[0].hashes)
        answered = set()

        async def keep(prompt: Prompt, reply: Reply) -> None:
            if reply.is_final:
                await kept.keep(prompt, reply)
                answered.add(prompt.hashes)
            elif reply.fault != FAILED_CALL:
                guesses.examples[folder].append(Example(reply, prompt.size))

        if chosen:
            guesses.report.say(
                f"{step.name}: making {plural(len(chosen), 'call')} to {_place(step)}, to measure "
                f"them. The replies are kept in {self.plan.real_store}."
            )
            try:
                _run(session.ask_all(iter(chosen), keep))
            finally:
                kept.close()
            session.check_context()
            guesses.learn(folder, [file for own in kept.files.values() for file in own])
        if not guesses.examples[folder]:
            if session.failed:
                raise session.failing()
            raise EndpointError(f"{step.name}: an estimate needs a few replies. Raise max_calls.")
        guess = Guesser(step, guesses.examples[folder])
        replies.is_guess = True
        others = (each for each in lacking.prompts() if each[0].hashes not in answered)
        for some in batches(others, lambda each: len(each[1]), _GUESSES_AT_ONCE):
            made = [(prompt, guess(prompt.hashes[0], text)) for prompt, text in some]
            replies.add(made)
            for _, reply in made:
                guesses.guessed.add(reply)
        replies.close()
        for unit, own in kept.files.items():
            replies.files[unit] += own

    def describe(self, counters: Iterable[Counter[str]]) -> dict[str, Any]:
        """The entry `calls` of run.json, given the sources' counters. Empty if no step makes calls."""
        names = {step.name for step in self.plan.steps if isinstance(step, AskingStep)}
        if not names:
            return {}
        totals = sum(counters, Counter[str]())
        paid = {}
        reused = {}
        for what in USAGE:
            used = sum(totals[f"{name} {what}"] for name in names)
            paid[what] = sum(asdict(session.paid)[what] for session in self.sessions.values())
            reused[what] = max(used - paid[what], 0)
        failed = sum(totals[f"{name} {FAILED_CALL}"] for name in names)
        return {"calls": {"paid": paid, "reused": reused, "failed": failed}}


def _place(step: AskingStep) -> str:
    return f"{step.endpoint.model} at {redact(step.endpoint.url)}"


def _run(work: Coroutine[Any, Any, None]) -> None:
    """Run in a thread of its own, since a notebook's thread has an event loop already."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()
    task = loop.create_task(work)

    def finish() -> None:
        with runner:
            loop.run_until_complete(task)

    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(finish).result()
        finally:  # After Ctrl-C it is still running.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(task.cancel)
