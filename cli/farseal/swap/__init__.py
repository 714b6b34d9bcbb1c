"""Turns Linux's swap to a sealed disk on and off."""
