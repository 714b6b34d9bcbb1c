"""The checks of `farseal doctor`. Where they can, they try the real thing."""
