"""The ``lotnext`` command. Each subcommand imports what it needs, so that ``--help`` is quick."""

import typer

from lotnext_pyg.cli import data, edit, evaluate, predict, study, train
from lotnext_pyg.cli.options import with_groups
from lotnext_pyg.errors import reported

app = typer.Typer(
    help="Predict the next place that people check in.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    train.train,
    evaluate.evaluate,
    predict.predict,
    edit.update,
    edit.forget,
    study.compare,
    study.questions,
    study.tune,
    study.backtest,
    study.report,
    data.stats,
    data.simulate,
):
    app.command()(with_groups(command))


def main() -> None:
    """Run the command, and end a user's mistake with one message."""
    with reported():
        app()
