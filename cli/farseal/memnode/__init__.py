"""`farseal memnode`: the memory node on a network, its metrics, and its tenants."""
