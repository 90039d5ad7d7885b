"""Build the container image, or run another command in it."""

from argparse import REMAINDER, ArgumentParser, Namespace

from recil.errors import InputError


def declare(parser: ArgumentParser) -> None:
    parser.add_argument(
        "action",
        metavar="build|exec|COMMAND",
        help="`build [NAME=VALUE ...]` with the Dockerfile's arguments, `exec PROGRAM ...`, "
        "or a recil command, as in `recil docker run exp4 --data photos`",
    )
    parser.add_argument("rest", nargs=REMAINDER, metavar="...", help="its arguments")


def execute(arguments: Namespace) -> int:
    from recil.launch.engine import build_image, run_in_container

    if arguments.action == "build":
        if not all("=" in argument for argument in arguments.rest):
            raise InputError(
                "A build argument has no value.", "Write NAME=VALUE, such as BASE=ubuntu:24.04."
            )
        build_image(dict(argument.split("=", 1) for argument in arguments.rest))
        return 0
    if arguments.action == "exec":
        return run_in_container(arguments.rest)
    return run_in_container(["recil", arguments.action, *arguments.rest])
