"""What Node.js needs beside its libraries."""

import os
import re

from farseal.packing.host_files import Place, bring
from farseal.packing.tree import Tree

# A distribution's build keeps some of its built-in modules in files, whose paths are compiled in.
_BUILT_IN = re.compile(rb"/usr/(?:share|lib|lib64)/node[\w./@-]{1,200}\.[cm]?js(?=\0)")


def add_built_in_modules(tree: Tree, program: Place) -> None:
    """The program's libraries must be in the tree."""
    libraries = [path for path in tree.entries if os.path.basename(path).startswith("libnode.so")]
    for binary in libraries or [program.guest]:
        for path in sorted(set(_BUILT_IN.findall(tree.data(binary)))):
            if os.path.isfile(path):
                bring(tree, os.fsdecode(path))
