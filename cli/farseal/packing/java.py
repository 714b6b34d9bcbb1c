"""What `java` and the other tools of a JDK need beside their libraries."""

import os
import re
import stat

from farseal.packing.host_files import Place, bring, copy, reach
from farseal.packing.tree import Tree

OPENED_BY_NAME = ("librt.so.1",)  # without it, older JVMs have no monotonic clock

_PARTS = ("release", "conf", "lib", "jre/lib")  # of its home; the last is Java 8's
_CORE = ("lib/libjava.so", "lib/amd64/libjava.so", "jre/lib/amd64/libjava.so")
_UNUSED = r"src\.zip|.*\.(debuginfo|diz)|jexec|jspawnhelper"
_DESKTOP = r"lib(awt_xawt|jawt|splashscreen|atk-wrapper|jsound.*)\.so"
_NOT_JAVAS = r"python[\d.]+|node_modules|.*\.a"  # where its home is a whole conda environment
_SECRET = r"snmp\.acl|.*\.(password|jks|jceks|p12|pfx|keystore|keytab|key|pem)"
_LEFT_OUT = re.compile(f"{_UNUSED}|{_DESKTOP}|{_NOT_JAVAS}|{_SECRET}", re.DOTALL | re.IGNORECASE)
# A key store can have any name. These begin JKS, JCEKS, PKCS #12 or any other DER, BKS and Kerberos's files.
_KEY_STORE = re.compile(rb"\xfe\xed\xfe\xed|\xce{4}|0[\x80-\x83]|\0\0\0[\1\2]\0\0\0\x14|\x05\x02\0\0")
_TRUST_STORES = ("cacerts", "jssecacerts")


def _holds_keys(path: str) -> bool:
    if os.path.basename(path) in _TRUST_STORES or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        start = file.read(65536)
    return bool(_KEY_STORE.match(start) or re.search(rb"^-----BEGIN .*PRIVATE KEY", start, re.MULTILINE))


def add_runtime(tree: Tree, program: Place) -> list[Place]:
    """For a program that is linked to the launcher's library. Returns the libraries that the JVM may open."""
    home = program.parent.parent
    if not any(os.path.isfile(os.path.join(home.host, core)) for core in _CORE):
        return []
    readers = os.stat(program.host).st_mode & 0o444

    def leaves_out(path: str) -> bool:
        """What is kept from users who may run Java is the administrator's, and no part of the runtime."""
        is_private = os.path.exists(path) and os.stat(path).st_mode & readers != readers
        return is_private or bool(_LEFT_OUT.fullmatch(os.path.basename(path))) or _holds_keys(path)

    libraries = []
    waiting = [reach(tree, part, home) for part in _PARTS if os.path.exists(os.path.join(home.host, part))]
    copied = set(waiting)
    while waiting:
        for place in copy(tree, waiting.pop(), leaves_out, replaces=False):
            # Debian's configuration is in /etc, a link to each file. Fedora links whole folders.
            if tree.kind(place.guest) == stat.S_IFLNK and os.path.isfile(place.host):
                place = bring(tree, os.path.basename(place.host), place.parent)
            elif tree.kind(place.guest) == stat.S_IFLNK and os.path.isdir(place.host):
                folder = reach(tree, os.path.basename(place.host), place.parent)
                waiting += {folder} - copied
                copied.add(folder)
            if tree.kind(place.guest) == stat.S_IFREG and place.guest.endswith(".so"):
                libraries.append(place)
    return libraries
