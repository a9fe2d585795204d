"""`mlxq generate`."""

import uuid
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from mlxq_api.cli import options
from mlxq_api.cli.terminal import say


def generate(
    prompt: Annotated[str, Argument(help="The prompt, or - to read it from standard input.")],
    schema: options.Schema = None,
    regex: Annotated[str | None, Option(help="A pattern that the answer must match.")] = None,
    choice: Annotated[list[str] | None, Option(help="An allowed answer. Repeat it.")] = None,
    grammar: Annotated[Path | None, Option(help="An EBNF file for the answer.")] = None,
    show_schema: options.ShowSchema = True,
    confidence: options.Confidence = False,
    system: options.System = None,
    system_file: options.SystemFile = None,
    raw: Annotated[bool, Option("--raw", help="Use no chat template.")] = False,
    max_tokens: options.MaxTokens = None,
    temperature: options.Temperature = None,
    seed: options.Seed = None,
    thinking_budget: options.ThinkingBudget = None,
    stop: Annotated[list[str] | None, Option(help="End at this string. Repeat it.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the whole result.")] = False,
    model: options.Model = None,
    adapter: options.Adapter = None,
    memory: options.Memory = None,
    redis: options.Redis = None,
    remote: options.Remote = False,
    result_backend: options.ResultBackend = None,
    celery_config: options.CeleryConfig = None,
) -> None:
    """Run one job and print its answer."""
    from mlxq.bulk.schema_argument import read_schema
    from mlxq.errors import JobError, SetupError
    from mlxq.files import read_standard_input, read_text
    from mlxq.job import Job
    from mlxq_api.runners import Where

    fields = dict(  # noqa: C408
        json_schema=None if schema is None else read_schema(schema),
        system=options.system_message(system, system_file),
        confidence=confidence,
        prompt=read_standard_input() if prompt == "-" else prompt,
        regex=regex,
        choices=choice or None,
        grammar=read_text(grammar) if grammar else None,
        show_schema=show_schema,
        raw=raw,
        max_tokens=max_tokens,
        temperature=temperature,
        seed=seed,
        thinking_budget=thinking_budget,
        stop=stop,
    )
    try:
        job = Job.parse(fields)
    except JobError as error:
        raise SetupError(error.message) from None
    if confidence and not as_json:
        raise SetupError("--confidence is part of the whole result: add --json")
    with Where(
        model, redis, remote, result_backend, celery_config, adapter, memory
    ).open() as runner:
        runner.identify(None)
        runner.start()
        job_id = str(uuid.uuid4())
        try:
            result = runner.submit(job_id, job)()
        except KeyboardInterrupt:
            runner.revoke([job_id])
            raise

    has_failed = result.error is not None or result.finish_reason == "revoked"
    if as_json:
        print(result.model_dump_json(indent=2))
    elif not has_failed:
        print(result.text)
    if has_failed:
        failure = result.error
        say(f"mlxq: {failure.code}: {failure.message}" if failure else "mlxq: the job was revoked")
        raise typer.Exit(1)
    if result.finish_reason == "length":
        say(f"mlxq: the answer was cut off after {result.usage.completion_tokens} tokens")
