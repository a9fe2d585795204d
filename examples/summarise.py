"""A chord that sums up each page, and then the summaries.

python examples/summarise.py PAGE.txt...    # with a worker on MLXQ_REDIS_URL
"""

import sys
from pathlib import Path

from celery import chord

from mlxq import Client, Result


def summarise(client: Client, pages: list[str]) -> Result:
    # With on_error="return", a page that fails is left out and the chord goes on.
    parts = [
        client.signature(
            messages=[{"role": "user", "content": f"Sum this up in one sentence:\n\n{page}"}],
            max_tokens=60,
            on_error="return",
        )
        for page in pages
    ]
    whole = client.signature("Join these into one paragraph:\n\n{input}", max_tokens=150)
    return client.job(chord(parts, whole).delay().id).get(timeout=600)


if __name__ == "__main__":
    with Client() as client:
        result = summarise(client, [Path(name).read_text() for name in sys.argv[1:]])
    print(result.text)
    print(f"({result.skipped_inputs} page(s) failed and were left out)", file=sys.stderr)
