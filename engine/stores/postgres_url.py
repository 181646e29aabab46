"""A PostgreSQL URL, kept so that its password shows in no message and no repr."""

from __future__ import annotations

import re
from urllib.parse import parse_qsl, quote, unquote, urlencode

from ..errors import StoreError

DEFAULT_SCHEMA = "fanin"

_HOST = r"(?:\[[\w:.%]+\]|[\w.%-]*)(?::[0-9]{1,5})?"
_FIELD = r"\w+=[^&#@]*"
# Strict, because a parser that splits a password in the wrong place goes on to quote the pieces as a host or a port.
_URL = re.compile(
    r"postgres(?:ql)?://(?:(?P<user>[^:/?#@\[\]]*)(?::(?P<password>[^/?#@\[\]]*))?@)?"
    rf"(?P<place>{_HOST}(?:,{_HOST})*(?:/[^?#@=]*)?)(?:\?(?P<query>{_FIELD}(?:&{_FIELD})*))?"
)


class Address:
    """`str` gives the user, the hosts and the database. Only `dsn` has the rest."""

    def __init__(self, url: str, schema: str | None) -> None:
        parts = _URL.fullmatch(url) if isinstance(url, str) and url.isprintable() else None
        if parts is None:
            raise StoreError(
                "A PostgreSQL URL looks like postgresql://user:password@host:5432/database."
                " Percent-encode any of @ / ? # & [ ] in the user or the password."
            )
        fields = dict(parse_qsl(parts["query"] or "", keep_blank_values=True))
        in_url = fields.pop("schema", DEFAULT_SCHEMA)
        self.schema = in_url if schema is None else schema
        if not (isinstance(self.schema, str) and re.fullmatch(r"(?!pg_)[a-z_][a-z0-9_]{0,62}", self.schema)):
            raise StoreError("A schema's name is up to 63 of a-z, 0-9 and _, and begins with neither a digit nor pg_.")
        self.dsn = url.partition("?")[0] + (f"?{urlencode(fields, quote_via=quote)}" if fields else "")
        self._shown = f"postgresql://{parts['user'] + '@' if parts['user'] else ''}{parts['place']}"
        if self.schema != DEFAULT_SCHEMA:
            self._shown += f"?schema={self.schema}"
        password = parts["password"] or ""
        secrets = {password, unquote(password), fields.get("password", ""), fields.get("sslpassword", "")}
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)

    def __repr__(self) -> str:
        return self._shown

    def error(self, cause: str) -> StoreError:
        return StoreError(f"The store {self} cannot be used: {cause.rstrip('.')}.")

    def masked(self, error: BaseException) -> str:
        """What the driver or the server said, in one line."""
        text = str(error) or type(error).__name__
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text.splitlines()[0]
