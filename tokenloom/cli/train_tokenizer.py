"""The command `train-tokenizer`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tokenloom.cli.options import Output, Settings
from tokenloom.terminal import aligned, inert, one_line, shorten, size

if TYPE_CHECKING:
    from tokenloom.tools.bpe.train import Trained


def train_tokenizer(
    job: Annotated[str, Argument(metavar="JOB.yaml", help="The job whose text to learn from.")],
    vocab_size: Annotated[
        int, Option(max=2**22, metavar="N", help="How many tokens, the special ones included.")
    ],
    output: Output,
    special: Annotated[
        list[str] | None,
        Option(
            metavar="TOKEN",
            help="A special token besides <|endoftext|> and the job's tokenizer.add. May be given again.",
        ),
    ] = None,
    settings: Settings = None,
    workers: Annotated[
        int, Option(min=1, metavar="N", help="Processes for the job's steps. Each takes memory.")
    ] = 2,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the tokenizer that the output holds.")
    ] = False,
) -> None:
    """Train a byte-level BPE tokenizer on a job's text.

    It learns from a sample of train, after the job's steps and in the shares of its mix, and is
    written as a Hugging Face folder. The same job and seed give the same files.
    """
    from tokenloom.tools.bpe.train import train

    trained = train(job, output, vocab_size, special or (), settings or (), workers, overwrite)
    lines = _describe(trained)
    if trained.vocab_size < vocab_size:
        lines.append(f"The text has too few different words for {vocab_size:,} tokens.")
    lines += ["", f"Wrote {one_line(output)} ({trained.vocab_size:,} tokens). To use it, set"]
    lines.append(f"  tokenizer: {one_line(output)}")
    print(inert("\n".join(lines)))


def _describe(trained: "Trained") -> list[str]:
    total = sum(source.trained for source in trained.sources.values())
    header = ["source", "trained on", "share", "held out", "new"]
    if trained.present:
        header.append(shorten(trained.present, 40))
    rows = []
    for name, source in trained.sources.items():
        counts = [source.tokens, source.present_tokens] if trained.present else [source.tokens]
        ratios = [f"{source.measured / count:.2f}" if count else "-" for count in counts]
        share = f"{source.trained / total:.1%}"
        rows.append([name, size(source.trained), share, size(source.measured), *ratios])
    lines = ["Bytes for each token, on held-out text (more is better):", "", *aligned(header, rows)]
    if trained.ended_early:
        lines += [
            "",
            f"The sample ends at {size(total)}, where its different words fill the memory.",
        ]
    return lines
