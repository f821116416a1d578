"""The version that every stored file states."""

import re

from h3.errors import InputError


def check_version(stated: object, newest: int, source: object) -> int:
    """The version as a number. People also type it as "1" or 1.0."""
    if not (whole := re.fullmatch(r"([1-9]\d{0,8})(\.0+)?", str(stated).strip())):
        raise InputError(f"{source}: its format must be a whole number such as {newest}, not {stated!r:.40}.")
    if (version := int(whole[1])) > newest:
        raise InputError(f"{source} has format {version}, and this release of h3 reads up to {newest}. Upgrade h3.")
    return version
