"""Reads the forms that pages post."""

import hmac
from collections import defaultdict
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, HTTPException, Request

from indexer.errors import InputError
from indexer.service.incoming import KB, MAX_QUERY, read_body
from indexer.service.rendering import form_key


async def _fields(request: Request, limit: int) -> dict[str, str]:
    """A missing field reads as empty."""
    body = (await read_body(request, limit)).decode(errors="replace")
    try:
        return defaultdict(str, parse_qsl(body, max_num_fields=10))
    except ValueError:
        raise InputError("The form has too many fields.") from None


async def _before_sign_in(request: Request) -> dict[str, str]:
    return await _fields(request, 10 * KB)


async def _of_this_session(request: Request) -> dict[str, str]:
    fields = await _fields(request, MAX_QUERY)
    if not hmac.compare_digest(fields["csrf"].encode(), form_key(request).encode()):
        raise HTTPException(403, "This form is from another session. Reload the page and try again.")
    return fields


OpenForm = Annotated[dict[str, str], Depends(_before_sign_in)]
Form = Annotated[dict[str, str], Depends(_of_this_session)]
