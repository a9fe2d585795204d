"""`mlxq generate`."""

import uuid
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from mlxq.errors import JobError, SetupError
from mlxq_api.cli import options
from mlxq_api.cli.terminal import say


@options.with_flags(options.JOB, options.WHERE)
def generate(
    prompt: Annotated[str, Argument(help="The prompt, or - to read it from standard input.")],
    regex: Annotated[str | None, Option(help="A pattern that the answer must match.")] = None,
    choice: Annotated[
        list[str] | None, Option(help="An answer that is allowed. Repeat it for each.")
    ] = None,
    grammar: Annotated[
        Path | None, Option(help="An EBNF grammar that the answer must follow.")
    ] = None,
    raw: Annotated[bool, Option("--raw", help="Use no chat template.")] = False,
    stop: Annotated[
        list[str] | None, Option(help="End the answer before this string. Repeat it for several.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the whole result.")] = False,
    **flags: Any,
) -> None:
    """Run one job and print its answer."""
    from mlxq.files import read_standard_input, read_text
    from mlxq.job import Job
    from mlxq.recipe.schema_argument import read_schema
    from mlxq.schemas import schema_of
    from mlxq_api.runners import Where, take_options

    where = take_options(Where, flags)
    options.read_job_flags(flags)
    fields = {"raw": raw, "stop": stop, "regex": regex, "choices": choice or None}
    fields["grammar"] = read_text(grammar) if grammar else None
    fields["prompt"] = read_standard_input() if prompt == "-" else prompt
    if (given := flags.pop("schema")) is not None:
        schema = read_schema(given)
        flags["json_schema"] = schema_of(schema) if isinstance(schema, type) else schema
    try:
        job = Job.parse(flags | fields)
    except JobError as error:
        raise SetupError(error.message) from None
    if (job.confidence or job.cite) and not as_json:
        name = "--confidence" if job.confidence else "--cite"
        raise SetupError(f"{name} adds to the whole result: add --json")
    with where.open() as runner:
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
    for pointer, printed in result.ambiguous.items():
        cure = "; --locale settles it" * (printed.reason in ("order", "decimal_mark"))
        say(f"mlxq: {printed.text!r} at {pointer} is ambiguous, since {printed.doubt}{cure}")
    if result.finish_reason == "length":
        say(f"mlxq: the answer was cut off after {result.usage.completion_tokens} tokens")
