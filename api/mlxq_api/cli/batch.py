"""`mlxq batch`."""

import contextlib
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mlxq_api.cli import options


def batch(
    source: Annotated[str, Argument(metavar="IN", help="A JSONL file of requests, or -.")],
    output: Annotated[Path, Option("--output", "-o", help="The JSONL file to write.")],
    encoding: Annotated[str | None, Option(help="Such as utf-8 or cp1252.")] = None,
    retry_failed: options.RetryFailed = False,
    keep_going: options.KeepGoing = False,
    window: options.Window = 512,
    max_batch: options.MaxBatch = None,
    model: options.Model = None,
    adapter: options.Adapter = None,
    memory: options.Memory = None,
    redis: options.Redis = None,
    remote: options.Remote = False,
    result_backend: options.ResultBackend = None,
    celery_config: options.CeleryConfig = None,
) -> None:
    """Run a file in OpenAI's Batch format. The same command resumes a broken run."""
    from mlxq.bulk.batch import Batch
    from mlxq.bulk.rows import Reading
    from mlxq.bulk.run import Manner, Run
    from mlxq.bulk.source import open_source
    from mlxq.bulk.writers.table import SUFFIXES
    from mlxq.errors import SetupError
    from mlxq.names import BULK_PRIORITY
    from mlxq_api.bulk import staying_awake
    from mlxq_api.cli.progress import finish, showing_progress
    from mlxq_api.runners import Where

    if output.suffix.lower() in SUFFIXES:
        raise SetupError(f"the output is JSONL: name it {output.with_suffix('.jsonl')}")
    where = Where(model, redis, remote, result_backend, celery_config, adapter, memory, max_batch)
    with (
        open_source(source, Reading(("custom_id",), encoding=encoding)) as rows,
        contextlib.closing(Run(rows, Batch(), output, None)) as run,
        where.open(BULK_PRIORITY) as runner,
        staying_awake(),
        showing_progress() as on_progress,
    ):
        tally = run.go(runner, Manner(retry_failed, keep_going, window, on_progress))
    finish(tally, output)
