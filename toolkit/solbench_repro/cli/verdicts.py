"""A replication's verdict, for people."""

from solbench_repro.bundle import Bundle
from solbench_repro.cli import terminal
from solbench_repro.cli.tables import print_table
from solbench_repro.publish.tables import replication_table
from solbench_repro.record.wording import replication_words

_STYLES = {"reproduced": "bold green", "differs": "bold red"}


def print_replication(bundle: Bundle) -> None:
    assert bundle.original and bundle.replication
    print_table(replication_table(bundle))
    words = replication_words(bundle.replication, bundle.original.observed, bundle.observed)
    terminal.result(words, _STYLES.get(bundle.replication.verdict, "bold yellow"))
