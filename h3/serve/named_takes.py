"""Which take of a job a client means."""

import re
from typing import Any

from fastapi import Request

from h3.errors import InputError
from h3.serve.stored_job import StoredJob, TakeId


def named_take(request: Request) -> int | None:
    """None stands for the whole job. So a slip such as `?take=` or `?takes=1` is refused, and not passed over."""
    match [item for item in request.query_params.multi_items() if item[0].lower().startswith(("take", "variant"))]:
        case []:
            return None
        case [("take" | "variant", number)] if re.fullmatch("[0-9]{1,3}", number):
            return int(number)
    raise InputError(f"Name one take as take=N, or none for the whole job, not {request.url.query!r:.80}.")


def first_take(job: StoredJob) -> int:
    return min([take.number for take in job.done] or job.unmade, default=0)


def chosen_take(job: StoredJob, request: Request, fields: dict[str, Any] | None = None) -> TakeId:
    """The `take` of the query or of the body, from whose `fields` it is removed; else the first."""
    in_query, in_body = named_take(request), (fields or {}).pop("take", None)
    if in_body is not None and type(in_body) is not int:
        raise InputError(f"take: expected a take's number, not {in_body!r:.40}.")
    if len(named := {in_query, in_body} - {None}) > 1:
        raise InputError(f"The query names take {in_query}, and the body take {in_body}.")
    return TakeId(job.id, named.pop() or 0 if named else first_take(job))
