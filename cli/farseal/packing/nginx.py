"""What nginx needs beside its libraries: its configuration, and the modules, folders and user named there.

What a site serves, and its keys and passwords, are only listed: they are for the user to name.
"""

import os
import shlex
from collections.abc import Mapping, Sequence

from farseal.errors import FarsealError
from farseal.packing import accounts, nginx_syntax
from farseal.packing.guest_view import GuestView
from farseal.packing.host_files import Place

_ONE_PROCESS = ("daemon", "master_process")
_ENDS_AT_ONCE = "?hvVtTs"  # options with which nginx does not serve
_TEMPORARY = {
    "client_body_temp_path": "http-client-body-temp-path",
    **{f"{name}_temp_path": f"http-{name}-temp-path" for name in ("proxy", "fastcgi", "uwsgi", "scgi")},
}
_OUTPUTS = {
    "pid": "pid-path",
    "lock_file": "lock-path",
    "error_log": "error-log-path",
    "access_log": "http-log-path",
}
_CERTIFICATES = (
    "ssl_certificate",
    "ssl_trusted_certificate",
    "ssl_client_certificate",
    "ssl_crl",
    "ssl_dhparam",
)
_SECRETS = ("ssl_certificate_key", "ssl_password_file", "ssl_session_ticket_key", "auth_basic_user_file")
_WELCOME_PAGES = {"/var/www/html": ["index.nginx-debian.html"], "/usr/share/nginx/html": ["index.html"]}


class Nginx:
    def __init__(self, view: GuestView, built: Mapping[str, str], arguments: Sequence[str]) -> None:
        """Packs all but the modules' libraries."""
        self.modules: list[Place] = []
        self.unpacked: list[str] = []  # what the configuration names, the host has, and the guest lacks
        self._view = view
        self._arguments = list(arguments)
        self._options = nginx_syntax.options(arguments)
        given = {letter: option.value for letter, option in self._options.items()}
        self._prefix = given.get("p") or built.get("prefix", "/usr/local/nginx")
        main_file = os.path.join(self._prefix, given.get("c") or built.get("conf-path", "conf/nginx.conf"))
        self._configuration_folder = os.path.dirname(main_file)
        self._user = [built.get("user", "nobody"), built.get("group", "nogroup")]
        self._switches: dict[str, tuple[str, str]] = {}  # a value, and where it is set
        self._read: set[str] = set()

        for directive, option in _OUTPUTS.items():
            self._follow(directive, built.get(option, "logs/default"))
        for directive, option in _TEMPORARY.items():
            self._follow(directive, built.get(option, "default"))
        self._follow("error_log", given.get("e", "stderr"))
        self._take(given.get("g", ""), "-g", is_main=True)
        self._include(main_file, is_main=True)
        accounts.add(view.tree, self._user[0], self._user[-1])

    def arguments_for_one_process(self) -> tuple[list[str], str | None]:
        """And what to tell the user, if they differ from those given."""
        arguments = list(self._arguments)
        if any(letter in self._options for letter in _ENDS_AT_ONCE):
            return arguments, None
        for name, (value, where) in self._switches.items():
            if value == "on":
                raise FarsealError(f"{where} has `{name} on;`, but the guest has one process: remove it")
        added = " ".join(f"{name} off;" for name in _ONE_PROCESS if name not in self._switches)
        if not added:
            return arguments, None
        if (own := self._options.get("g")) and own.value:  # a second -g would replace it
            word = arguments[own.word]
            arguments[own.word] = f"{word.removesuffix(own.value)}{added} {own.value}"
        else:
            arguments[:0] = ["-g", added]
        return arguments, f"the guest has one process, so nginx also gets -g {shlex.quote(added)}"

    def _include(self, path: str, is_main: bool) -> None:
        if (place := self._view.bring(path)) and place.guest not in self._read:
            self._read.add(place.guest)
            self._take(os.fsdecode(bytes(self._view.data(place))), path, is_main)

    def _take(self, text: str, where: str, is_main: bool) -> None:
        """`is_main` is for text outside any block. In a map, `user` or `daemon` would be a mere key."""
        for is_outside, (name, *values) in nginx_syntax.directives(text):
            in_main = is_main and is_outside
            if not values or "\0" in values[0]:
                continue
            if in_main and name in _ONE_PROCESS and values[0].lower() in ("on", "off"):
                self._switches[name] = (values[0].lower(), where)
            elif in_main and name == "user":
                self._user = values[:2]
            elif name == "include":
                for path in self._view.matches(os.path.join(self._configuration_folder, values[0])):
                    self._include(path, in_main)
            elif "$" not in values[0]:  # with a variable, it is known only for each request
                self._follow(name, values[0])

    def _follow(self, directive: str, value: str) -> None:
        under_prefix = os.path.join(self._prefix, value)
        beside_configuration = os.path.join(self._configuration_folder, value)
        tls = directive.removeprefix("proxy_").removeprefix("grpc_").removeprefix("uwsgi_")
        if directive == "load_module":
            if (module := self._view.bring(under_prefix)) and self._view.tree.file_at(module.guest):
                self.modules.append(module)
        elif directive in _OUTPUTS:
            if value not in ("off", "stderr") and not value.startswith(("syslog:", "memory:")):
                self._view.make_folder(os.path.dirname(under_prefix))
        elif directive in _TEMPORARY or directive.endswith("_cache_path"):
            self._view.make_folder(os.path.dirname(under_prefix.rstrip("/")))  # nginx makes the last one
        elif directive in ("root", "alias"):
            self._add_site(under_prefix)
        elif tls in _CERTIFICATES and not self._view.host_file_has(beside_configuration, b"PRIVATE KEY"):
            self._view.bring(beside_configuration)
        elif tls in (*_CERTIFICATES, *_SECRETS):
            self._leave(beside_configuration)

    def _add_site(self, path: str) -> None:
        pages = _WELCOME_PAGES.get(os.path.normpath(path))
        if pages and self._view.lacks(path) and os.access(path, os.R_OK) and os.listdir(path) == pages:
            self._view.bring(os.path.join(path, pages[0]))
        else:
            self._leave(path)

    def _leave(self, path: str) -> None:
        if self._view.lacks(path):
            self.unpacked.append(self._view.from_root(path))
