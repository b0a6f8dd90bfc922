"""How `--help` and the manual describe a command: without Python's types, and with an example."""

from typing import Any

from typer.core import TyperCommand


class Command(TyperCommand):
    """A command whose `epilog` is an example of its use."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*(term for term, _ in entries(self, "argument")), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for kind in ("argument", "option"):
            if rows := entries(self, kind):
                with formatter.section(f"{kind.capitalize()}s"):
                    formatter.write_dl(rows)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        # It is not wrapped, so that it can be pasted.
        formatter.write(f"\nExample:\n  {self.epilog}\n")


def entries(command: Any, kind: str) -> list[tuple[str, str]]:
    """How each of a command's parameters of a `kind`, argument or option, is written and what it means."""
    parameters = [each for each in command.params if each.param_type_name == kind]
    if kind == "argument":
        return [(_argument(each), each.help) for each in parameters]
    return [(_option(each), each.help + _default(each)) for each in parameters]


def _argument(argument: Any) -> str:
    term = argument.metavar if argument.nargs == 1 else f"{argument.metavar}..."
    return term if argument.required else f"[{term}]"


def _option(option: Any) -> str:
    names = ", ".join(sorted(option.opts, key=len))
    if option.is_flag:
        return " / ".join([names, *option.secondary_opts])
    return f"{names} {option.metavar}"


def _default(option: Any) -> str:
    if option.required:
        return " [required]"
    if option.secondary_opts:
        return f" [default: {(option.opts if option.default else option.secondary_opts)[0]}]"
    if option.is_flag or option.default is None:
        return ""
    return f" [default: {option.default}]"
