"""What is packed for Java, Node.js and nginx. Nothing here boots: tests/test_image_recipes.py does that."""

import os
import pwd
import re
import shutil
import stat
from pathlib import Path

import pytest

from farseal.errors import FarsealError
from farseal.image import Image
from farseal.packing import nginx_syntax, node
from farseal.packing.placing import Placing
from packed_images import by_path, compile_c, in_an_empty_folder, make, write  # noqa: F401

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
needs_nginx = pytest.mark.skipif(not NGINX, reason="nginx is not installed")
BOTH_OFF = "daemon off; master_process off;"


def own_files(image):
    """Those that came from the working folder."""
    places = (entry.path.removeprefix(os.getcwd()) for entry in image.entries() if stat.S_ISREG(entry.mode))
    return {place[1:] for place in places if os.path.isfile(place[1:])}


def test_java_has_its_home_through_any_links_and_no_secrets():
    compile_c("jdk/lib/libjli.so", "int launch() { return 0; }", "-shared", "-fPIC")
    compile_c("jdk/lib/libjava.so", "", "-shared", "-Wl,--no-as-needed", "-lm")
    flags = ("-Ljdk/lib", "-ljli", "-Wl,-rpath,$ORIGIN/../lib")
    compile_c("jdk/bin/java", "int launch(); int main() { return launch(); }", *flags)
    wanted = ["jdk/release", "jdk/lib/modules", "settings/jvm.cfg", "settings/security/java.security"]
    for path in (
        *wanted,
        "jdk/lib/src.zip",
        "jdk/jmods/base.jmod",
        "jdk/conf/jmxremote.password",
        "jdk/lib/own.jks",
    ):
        write(path)
    starts = [b"\xfe\xed\xfe\xed", b"\xce" * 4, b"0\x82\n", b"Bag\n-----BEGIN EC PRIVATE KEY-----\n"]
    for number, start in enumerate(starts):
        Path(f"jdk/lib/store-{number}.bak").write_bytes(start + bytes(100))
    wanted.append("jdk/lib/cacerts")
    Path(wanted[-1]).write_bytes(starts[0])
    write("settings/security/private", mode=0o600)
    os.symlink(os.path.abspath("settings/jvm.cfg"), "jdk/lib/jvm.cfg")
    os.symlink("../../settings/security", "jdk/conf/security")
    os.symlink("../security", "settings/security/loop")
    os.symlink("nowhere", "jdk/lib/dangling")
    os.symlink(os.path.abspath("jdk/bin/java"), "alternative")
    os.symlink("alternative", "java")
    image = Image.of_program([os.path.abspath("java")])
    assert own_files(image) == {*wanted, "jdk/bin/java", "jdk/lib/libjli.so", "jdk/lib/libjava.so"}
    assert {"libm.so.6", "librt.so.1"} <= set(map(os.path.basename, by_path(image)))


def test_node_has_the_built_in_modules_that_its_library_names(monkeypatch):
    pattern = node._BUILT_IN.pattern.replace(b"/usr", re.escape(os.getcwdb()))
    monkeypatch.setattr(node, "_BUILT_IN", re.compile(pattern))
    write("share/nodejs/acorn/other.js")
    paths = (os.path.abspath(write("share/nodejs/acorn/acorn.js")), os.path.abspath("share/nodejs/absent.js"))
    compile_c("libnode.so", 'const char *one = "{}", *two = "{}";'.format(*paths), "-shared", "-fPIC")
    compile_c("node", "int main() {}", "-L.", "-Wl,--no-as-needed,-rpath,$ORIGIN", "-lnode")
    assert own_files(Image.of_program(["./node"])) == {"node", "libnode.so", "share/nodejs/acorn/acorn.js"}


def nginx(*arguments, **more):
    return Image.of_program([NGINX, "-p", ".", "-c", "conf/main", *arguments], **more)


def test_nginx_syntax():
    text = """a b#c; # d e;\n block x { "q;'" 'r\\'}' ${v}w; } e\n"f\ng";"""
    assert list(nginx_syntax.directives(text)) == [
        (True, ["a", "b#c"]),
        (False, ["q;'", "r'}", "${v}w"]),
        (True, ["e", "f\ng"]),
    ]
    found = nginx_syntax.options(["-qtcone", "-g", "-v", "-c", "two", "-p"])
    assert {letter: each.value for letter, each in found.items()} == {
        "q": "",
        "t": "",
        "c": "two",
        "g": "-v",
        "p": "",
    }


@needs_nginx
def test_nginx_has_its_configuration_and_only_names_its_site_and_secrets():
    user = pwd.getpwuid(1)
    write("conf/main", f"user {user.pw_name}; load_module own.so; error_log logs/errors; include on/*.conf;")
    write(
        "conf/site",
        """include main; root site; root absent; root /srv/$host; auth_basic_user_file users;
        ssl_certificate cert; ssl_certificate_key key; proxy_ssl_certificate both; # include on/off;""",
    )
    os.symlink("../site", write("conf/on/off").with_name("site.conf"))
    for path in (
        "conf/cert",
        "conf/key",
        "conf/users",
        "conf/on/.hidden.conf",
        "logs/errors",
        "site/index.html",
    ):
        write(path)
    write("conf/both", "-----BEGIN PRIVATE KEY-----")
    compile_c("own.so", "", "-shared", "-Wl,--no-as-needed", "-lresolv")

    image = nginx()
    packed = by_path(image)
    assert own_files(image) - {"etc/passwd"} == {"conf/main", "conf/site", "conf/cert", "own.so"}
    assert list(map(os.path.normpath, image.unpacked)) == ["site", "conf/users", "conf/key", "conf/both"]
    assert stat.S_ISDIR(packed["/logs"].mode)
    assert "libresolv.so.2" in map(os.path.basename, packed)
    assert f"\n{user.pw_name}:x:1:{user.pw_gid}:".encode() in packed["/etc/passwd"].data
    assert nginx(files=image.unpacked).unpacked == ()
    said = make("-o", "image", "--", NGINX, "-p", ".", "-c", "conf/main").stderr.decode()
    assert f"nginx also gets -g '{BOTH_OFF}'" in said
    assert "  --file site \\\n  --file conf/users" in said


@needs_nginx
def test_the_users_configuration_hides_the_hosts():
    write("conf/main", "include on/*;")
    write("conf/on/host", "daemon on;")
    write("other/own", "master_process off; include more;")
    write("conf/more")
    image = nginx(files=["other:conf/on"])
    assert image.argv[1:3] == ("-g", "daemon off;")
    assert "/conf/more" in by_path(image)
    shared = nginx(shares=[Placing("other", "conf/on", False)])
    assert shared.argv == image.argv
    assert own_files(shared) == {"conf/main", "conf/more"}


@needs_nginx
@pytest.mark.parametrize(
    ("text", "given", "run"),
    [
        ("", [], ["-g", BOTH_OFF]),
        ("", ["-g", "pid x;"], ["-g", f"{BOTH_OFF} pid x;"]),
        ("", ["-qgdaemon off;"], ["-qgmaster_process off; daemon off;"]),
        ("master_process off;", ["-g", "daemon off;"], ["-g", "daemon off;"]),
        ("# daemon on;\n" + BOTH_OFF, [], []),
        ("http { map $a $b { daemon off; } }", [], ["-g", BOTH_OFF]),
        ("daemon on;", ["-t"], ["-t"]),
    ],
)
def test_nginx_is_told_to_stay_one_process_and_so_is_the_user(text, given, run, capsys):
    write("conf/main", text)
    assert [word for word in nginx(*given).argv[1:] if word not in ("-p", ".", "-c", "conf/main")] == run
    assert ("nginx also gets -g" in capsys.readouterr().err) == (run != given)


@needs_nginx
def test_an_nginx_that_is_asked_to_fork_is_refused():
    write("conf/main", "master_process on;")
    with pytest.raises(FarsealError, match=r"conf/main has `master_process on;`, but the guest has one"):
        nginx()
    Path("conf/main").write_text("")
    with pytest.raises(FarsealError, match=r"-g has `daemon on;`"):
        nginx("-g", "daemon on;")
