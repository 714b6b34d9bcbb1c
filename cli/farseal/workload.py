"""What a workload file may import. docs/own-application.md describes the file."""

from farseal_loadgen.own.reply_ends import Length

__all__ = ["Length"]
