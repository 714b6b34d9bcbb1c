"""`farseal bench programs`: whole programs under `farseal run`, beside Linux's swap."""
