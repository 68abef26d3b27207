"""The command table, and the error handling that all commands share."""

import errno
import logging
import sys
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer
from typer._click.exceptions import NoSuchOption
from typer.core import TyperGroup

from grcnn import __version__
from grcnn.cli import inference, models, ocr, serve, training
from grcnn.cli.messages import collect_flags, rewrite_parameters, suggest_flags
from grcnn.errors import GrcnnError
from grcnn.utils.logging import logger
from grcnn.utils.text import escape_control_characters

_COMMANDS: dict[str, Callable[..., None]] = {
    "ocr": ocr.run_ocr,
    "serve": serve.serve,
    "train": training.train,
    "eval": inference.evaluate,
    "predict": inference.predict,
    "export": inference.export,
    "inspect": inference.inspect,
    "study": training.study,
    "generate": training.generate,
    "bench": models.bench,
    "import": training.import_checkpoint,
    "list": models.list_models,
}
_MAX_MESSAGE_LENGTH = 20_000
_EXCERPT_LENGTH = 300


class _CommandGroup(TyperGroup):
    """Prints an expected error as one line, and names flags where the library names parameters."""

    def invoke(self, ctx: Any) -> Any:
        def rewrite(message: object) -> str:
            return rewrite_parameters(str(message), collect_flags(self.commands.get(ctx.invoked_subcommand, self)))

        def rewrite_record(record: logging.LogRecord) -> bool:
            record.msg, record.args = rewrite(record.getMessage()), ()
            return True

        logger.addFilter(rewrite_record)
        try:
            return super().invoke(ctx)
        except NoSuchOption as error:
            error.possibilities = suggest_flags(error.option_name, self.commands[ctx.invoked_subcommand])
            raise
        except GrcnnError as error:
            _exit_with_message(f"grcnn: {rewrite(error)}", error.exit_status)
        except OSError as error:
            if error.errno in (None, errno.EPIPE):  # not a system error, or the pipe's reader has exited
                raise
            _exit_with_message(f"grcnn: {error}; fix that and try again", 1)
        except MemoryError:
            _exit_with_message("grcnn: out of memory; use less data, a smaller batch or a smaller model", 1)
        except KeyboardInterrupt as interrupt:
            message = rewrite(interrupt) or "Stopped."
            _exit_with_message(message, getattr(interrupt, "exit_status", 130))
        finally:
            logger.removeFilter(rewrite_record)


def _exit_with_message(message: str, status: int) -> NoReturn:
    if len(message) > _MAX_MESSAGE_LENGTH:  # it quotes a malformed file; keep the path and the hint, at its ends
        message = f"{message[:_EXCERPT_LENGTH]} ... {message[-_EXCERPT_LENGTH:]}"
    print(escape_control_characters(message), file=sys.stderr)
    sys.exit(status)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"grcnn {__version__}")
        raise typer.Exit


def _handle_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """OCR, image classification and object detection with gated recurrent convolutional networks."""


app = typer.Typer(
    cls=_CommandGroup,
    callback=_handle_global_options,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _name, _command in _COMMANDS.items():
    app.command(_name)(_command)
