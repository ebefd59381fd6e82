"""The command line: parse, call the library, print. Slow imports wait until a command needs them."""

import signal
import sys

import typer

from dmlbench.cli.adapt import ADAPT_EXAMPLES, adapt_command
from dmlbench.cli.check import CHECK_EXAMPLES, check_command
from dmlbench.cli.compare import COMPARE_EXAMPLES, compare_command
from dmlbench.cli.data import DATA_EXAMPLES, data_command
from dmlbench.cli.evaluate import EVALUATE_EXAMPLES, evaluate_command
from dmlbench.cli.listing import list_command
from dmlbench.cli.report import REPORT_EXAMPLES, report_command
from dmlbench.cli.run import RUN_EXAMPLES, run_command
from dmlbench.cli.serve import SERVE_EXAMPLES, serve_command
from dmlbench.cli.time import TIME_EXAMPLES, time_command
from dmlbench.cli.tune import TUNE_EXAMPLES, tune_command
from dmlbench.cli.verify import VERIFY_EXAMPLES, verify_command
from dmlbench.errors import InputError
from dmlbench.startup import collect_garbage_rarely

app = typer.Typer(
    help="Train deep metric learning losses under fixed seeds, and score them on unseen classes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run", epilog=RUN_EXAMPLES)(run_command)
app.command("report", epilog=REPORT_EXAMPLES)(report_command)
app.command("check", epilog=CHECK_EXAMPLES)(check_command)
app.command("compare", epilog=COMPARE_EXAMPLES)(compare_command)
app.command("time", epilog=TIME_EXAMPLES)(time_command)
app.command("tune", epilog=TUNE_EXAMPLES)(tune_command)
app.command("verify", epilog=VERIFY_EXAMPLES)(verify_command)
app.command("evaluate", epilog=EVALUATE_EXAMPLES)(evaluate_command)
app.command("serve", epilog=SERVE_EXAMPLES)(serve_command)
app.command("adapt", epilog=ADAPT_EXAMPLES)(adapt_command)
app.command("data", epilog=DATA_EXAMPLES)(data_command)
app.command("list")(list_command)


def main() -> None:
    collect_garbage_rarely()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except (InputError, OSError) as fault:
        print(f"Error: {fault}", file=sys.stderr)
        sys.exit(2)
