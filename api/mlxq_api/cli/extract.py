"""`mlxq extract`."""

import time
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import track
from typer import Argument, Option

from mlxq.bulk.extract import Extraction
from mlxq.names import BULK_PRIORITY
from mlxq_api.cli import options
from mlxq_api.cli.jobs import QueueFlags, job_fields, open_runner
from mlxq_api.cli.terminal import console, say


def extract(
    source: Annotated[Path, Argument(metavar="IN", help="A JSONL file: an object on each line.")],
    output: Annotated[Path, Option("--output", "-o", help="The JSONL file to write.")],
    schema: options.Schema = None,
    prompt: Annotated[str, Option(help="Each {column} is filled from the row.")] = "{text}",
    show_schema: options.ShowSchema = True,
    system: options.System = None,
    system_file: options.SystemFile = None,
    max_tokens: options.MaxTokens = None,
    temperature: options.Temperature = None,
    seed: options.Seed = None,
    thinking_budget: options.ThinkingBudget = None,
    max_batch: options.MaxBatch = None,
    model: options.Model = None,
    adapter: options.Adapter = None,
    memory: options.Memory = None,
    redis: options.Redis = None,
    remote: options.Remote = False,
    result_backend: options.ResultBackend = None,
    celery_config: options.CeleryConfig = None,
) -> None:
    """Run one job for each row of a file."""
    fields = job_fields(
        schema,
        system,
        system_file,
        show_schema=show_schema,
        max_tokens=max_tokens,
        temperature=temperature,
        seed=seed,
        thinking_budget=thinking_budget,
    )
    extraction = Extraction(source, output, prompt, fields)
    rows = extraction.check()

    failed, cut_off, first = 0, 0, None
    engine_flags = {"max_batch": max_batch, "adapter": adapter, "memory": memory}
    queue = QueueFlags(redis, remote, result_backend, celery_config)
    with open_runner(queue, model, BULK_PRIORITY, **engine_flags) as runner:
        start = time.monotonic()
        outcomes = track(
            extraction.run(runner),
            "Extracting",
            total=rows,
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        for row, outcome in enumerate(outcomes):
            if error := outcome.error:
                failed += 1
                first = first or f"row {row}: {error.code}: {error.message}"
            elif outcome.is_cut_off:
                cut_off += 1
        seconds = time.monotonic() - start

    say(f"{rows - failed:,} of {rows:,} rows succeeded in {seconds:.1f} s; the output is {output}")
    if cut_off:
        say(f"{cut_off:,} answer(s) were cut off before the model had finished; see --max-tokens")
    if failed:
        say(f"{failed:,} failed. The first was {first}")
        raise typer.Exit(1)
