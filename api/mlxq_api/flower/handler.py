"""What all of mlxq's pages and controls in Flower share."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote

from flower.views import BaseHandler
from tornado.web import HTTPError

from mlxq.durations import roughly
from mlxq.errors import SetupError
from mlxq.store.operating.retries import CannotRetry
from mlxq.store.retry import REDIS_ERRORS
from mlxq.store.store import Store

T = TypeVar("T")


def refusal(status: int, reason: object) -> HTTPError:
    return HTTPError(status, "%s", str(reason))


class OurHandler(BaseHandler):  # type: ignore[misc]
    REFUSED = 404

    @property
    def store(self) -> Store:
        store: Store = self.settings["mlxq_store"]
        return store

    async def call(self, work: Callable[..., T], *arguments: Any) -> T:
        """Call Redis off Flower's one thread, and turn a refusal into a reply that says why."""
        try:
            return await asyncio.to_thread(work, *arguments)
        except (SetupError, CannotRetry) as error:
            raise refusal(self.REFUSED, error) from None
        except REDIS_ERRORS:
            raise refusal(503, "Flower cannot reach Redis") from None

    def text(self, name: str) -> str:
        """Return an argument as it was typed. The templates escape it."""
        return str(self.get_argument(name, "", strip=False, escape=False))

    def get_template_namespace(self) -> dict[str, Any]:
        options = self.application.options

        def link(*parts: str) -> str:
            return "/" + "/".join(
                [
                    *filter(None, [(options.url_prefix or "").strip("/")]),
                    *(quote(each, safe="", errors="replace") for each in parts),
                ]
            )

        ours = {"link": link, "roughly": roughly, "read_only": options.read_only}
        return {**super().get_template_namespace(), **ours}
