"""A PostgreSQL URL, kept so that its password shows in no message and no repr."""

import re
from collections import deque
from urllib.parse import parse_qsl, quote, unquote, urlencode

from ..errors import StoreError

DEFAULT_SCHEMA = "fanin"

_HOST = r"(?:\[[\w:.%]+\]|[\w.%-]*)(?::[0-9]{1,5})?"
_FIELD = r"\w+=[^&#@]*"
# Strict, because a parser that splits a password in the wrong place goes on to quote the pieces as a host or a port.
_URL = re.compile(
    r"postgres(?:ql)?://(?:(?P<user>[^:/?#@\[\]]*)(?::(?P<password>[^/?#@\[\]]*))?@)?"
    rf"(?P<hosts>{_HOST}(?:,{_HOST})*)(?P<path>/[^?#@=]*|)(?:\?(?P<query>{_FIELD}(?:&{_FIELD})*))?"
)

# Of libpq's options, asyncpg lacks these and would send them to the server, which refuses them.
_NEEDLESS = ("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count")  # There is a heartbeat.
_UNAVAILABLE = ("channel_binding", "gssencmode")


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
        if not re.fullmatch(r"-?[0-9]{1,9}", patience := fields.pop("connect_timeout", "0")):
            raise StoreError("A PostgreSQL URL's connect_timeout is a whole number of seconds.")
        self.connect_timeout = max(int(patience), 0)
        for name in _UNAVAILABLE:
            if fields.pop(name, "prefer") not in ("prefer", "disable"):
                raise StoreError(f"asyncpg cannot honour {name}=require. Use sslmode=verify-full in its place.")
        options = urlencode({name: value for name, value in fields.items() if name not in _NEEDLESS}, quote_via=quote)
        self.hosts = deque(parts["hosts"].split(","))
        """In the order in which to try them."""
        self._around_hosts = url[: parts.start("hosts")], f"{parts['path']}?{options}"
        self._shown = f"postgresql://{parts['user'] + '@' if parts['user'] else ''}{parts['hosts']}{parts['path']}"
        if self.schema != DEFAULT_SCHEMA:
            self._shown += f"?schema={self.schema}"
        password = parts["password"] or ""
        secrets = {password, unquote(password), fields.get("password", ""), fields.get("sslpassword", "")}
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)

    def __repr__(self) -> str:
        return self._shown

    @property
    def dsn(self) -> str:
        return ",".join(self.hosts).join(self._around_hosts)

    def error(self, cause: str) -> StoreError:
        return StoreError(f"The store {self} cannot be used: {cause.rstrip('.')}.")

    def masked(self, error: BaseException) -> str:
        """What the driver or the server said, in one line."""
        text = str(error) or type(error).__name__
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text.splitlines()[0]
