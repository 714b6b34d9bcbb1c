"""Finds what a program needs on the host, and packs it for the guest."""
