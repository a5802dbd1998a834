"""The command line."""

from argparse import SUPPRESS, ArgumentParser, RawDescriptionHelpFormatter
from typing import Any

from .._native import __version__

_ABOUT = """\
See who is limited, and change it without a deploy.

It acts on --store, or the server that --pid belongs to, or TIDEGATE_STORE, or
this user's only running server. LIMIT is a name, or any part of one that
matches only it. KEY is a key, or its fingerprint from `top`."""


def parser() -> ArgumentParser:
    layout = RawDescriptionHelpFormatter
    epilog = "example:\n  tidegate top"
    root = ArgumentParser("tidegate", None, _ABOUT, epilog, formatter_class=layout)
    root.add_argument("--version", action="version", version=__version__)
    _add_target(root, None)
    _add_json(root, False)
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, about: str, example: str, *operands: str) -> ArgumentParser:
        epilog = f"example:\n  tidegate {name} {example}"
        own = commands.add_parser(
            name, help=about, description=about, epilog=epilog, formatter_class=layout
        )
        for operand in operands:
            word = operand.strip("[]")
            count = "?" if word != operand else None
            own.add_argument(word.lower(), metavar=word, nargs=count, help=_OPERANDS[word])
        if name != "replay":
            _add_target(own, SUPPRESS)
        _add_json(own, SUPPRESS)
        return own

    add("ls", "List every limit, with its policy, mode and counts.", "--json")
    top = add("top", "Watch the most refused and the busiest keys.", "login", "[LIMIT]")
    top.add_argument("--once", action="store_true", help="print once, even on a terminal")
    add("show", "Show a key's usage, ban and override.", "login 203.0.113.7", "LIMIT", "[KEY]")
    reset = add("reset", "Forget a key's usage and any ban.", "login 203.0.113.7", "LIMIT", "[KEY]")
    reset.add_argument("--all", action="store_true", help="every key's")
    ban = add("ban", "Refuse a key for a while.", "login 203.0.113.7 --for 1h", "LIMIT", "KEY")
    ban.add_argument("--for", dest="duration", required=True, metavar="TIME", help=_TIME)
    add("unban", "End a ban, and keep the usage.", "login 203.0.113.7", "LIMIT", "KEY")
    set_ = add("set", "Override an amount.", "search 500/minute --key acme --for 1d", "LIMIT")
    set_.add_argument(
        "rate", metavar="RATE", nargs="+", help="such as 500/minute, or 20 permits as 20"
    )
    set_.add_argument("--key", help="only for this key")
    set_.add_argument("--for", dest="duration", metavar="TIME", help=_TIME)
    unset = add("unset", "Remove an override.", "search --key acme", "LIMIT")
    unset.add_argument("--key", help="this key's, and not the one for every key")
    add("mode", "Enforce a limit, try it, or switch it off.", "search dry-run", "LIMIT", "MODE")
    about = "Show what limits would have refused of an access log."
    _add_replay(add("replay", about, "access.log access.log.1.gz --limit 100/minute"))
    return root


_TIME = "such as 90s, 1h30m or 2d"
_OPERANDS = {
    "LIMIT": "a limit's name, or a part of it",
    "KEY": "a key, or its fingerprint",
    "MODE": "enforce, dry-run or off",
}


def _add_target(parser: ArgumentParser, default: Any) -> None:
    about = "such as redis://host:6379/0?prefix=shop, sqlite:///quotas.db or shared://shop"
    parser.add_argument("--store", metavar="URL", default=default, help=about)
    parser.add_argument("--pid", type=int, default=default, help="any process of the server")


def _add_json(parser: ArgumentParser, default: Any) -> None:
    parser.add_argument("--json", action="store_true", default=default, help="print JSON")


def _add_replay(replay: ArgumentParser) -> None:
    add = replay.add_argument
    add("files", metavar="FILE", nargs="*", help="a log, gzipped or not; - or none for stdin")
    add(
        "--limit", metavar="RATE", action="append", help="one to try; with none, some are suggested"
    )
    keys = "ip (the default), user, path, none, header:NAME, query:NAME, or a field's name"
    add("--key", default="ip", help=keys)
    add("--path", action="append", default=[], help="only requests to it, such as /api/*")
    add(
        "--time-format",
        metavar="FORMAT",
        help="for times such as 1/2/2027: %%m/%%d/%%Y %%H:%%M:%%S",
    )
