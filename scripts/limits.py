"""The limits that users can meet, in words. Their numbers come from the code that applies them."""

from mlxq import adapters, attachments, images, job, names, settings, validators
from mlxq.openai_format import requests
from mlxq.recipe import yaml_file
from mlxq.recipe.checks import expression, verdicts
from mlxq_api.batches import validation
from mlxq_api.http import files, guard
from mlxq_bulk.plans import examples
from mlxq_bulk.readers import delimited, jsons
from mlxq_documents import pages
from mlxq_worker.engine.grammar import compiler
from mlxq_worker.engine.grammar.schema import calls, shapes
from mlxq_worker.engine.prompt import parts


def _size(nbytes: int) -> str:
    return f"{nbytes >> 30} GiB" if nbytes >> 30 else f"{nbytes >> 20} MiB"


LIMITS = {
    "A job": {
        "Its fields, as JSON": _size(settings.MAX_JOB_BYTES),
        **{f"The items of `{name}`": f"{most:,}" for name, most in job.MAX_ITEMS.items()},
        "The characters of one stop string": f"{job.MAX_STOP_LENGTH:,}",
        "The characters of a tenant's or a user's name": f"{names.MAX_TENANT_LENGTH:,}",
        "One image": f"{_size(images.MAX_BYTES)}, and {images.MAX_PIXELS:,} pixels",
        "The files in its messages": f"{job.MAX_FILES:,}",
        "Its schema, pattern or grammar": _size(compiler.MAX_SOURCE_BYTES),
        "A schema's alternatives for one value": f"{shapes.MAX_SHAPES:,}",
        "The tool calls in one answer": f"{calls.MAX_CALLS:,}",
        "The times that a class's validators ask again": f"{validators.MAX_RETRIES:,}",
        "The parts of a long text": f"{parts.MAX_PARTS:,}",
        "An adapter": _size(adapters.MAX_ADAPTER_BYTES),
    },
    "A document": {
        "A file that `mlxq extract` reads": _size(pages.MAX_BYTES),
        "A file that the client sends, or that is uploaded": _size(attachments.MAX_DOCUMENT_BYTES),
        "Its pages": f"{pages.MAX_PAGES:,}",
        "The characters of its text": f"{pages.MAX_CHARACTERS:,}",
        "The pixels of a scan": f"{pages.MAX_PIXELS:,}",
        "The files in an archive or a mail": f"{pages.MAX_MEMBERS:,}",
        "Those files once they are unpacked": _size(pages.MAX_UNPACKED),
        "The levels of archives within archives": f"{pages.MAX_NESTING:,}",
    },
    "A table and a recipe": {
        "One cell of a CSV file": _size(delimited.MAX_CELL),
        "The levels of one row of JSON": f"{jsons.MAX_DEPTH:,}",
        "The rows of `--examples`": f"{examples.MAX_EXAMPLES:,}",
        "The characters of a recipe": f"{yaml_file.MAX_CHARACTERS:,}",
        "Its checks": f"{verdicts.MAX_CHECKS:,}",
        "The characters of one check": f"{expression.MAX_CHARACTERS:,}",
    },
    "The HTTP API": {
        "A JSON body": _size(guard.MAX_BODY),
        "The choices of one request (`n`)": f"{requests.MAX_CHOICES:,}",
        "A file for a batch": _size(files.MAX_FILE),
        "The requests in a batch": f"{validation.MAX_REQUESTS:,}",
    },
}
