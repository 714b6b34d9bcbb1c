"""`farseal figures --testbed`: three machines, driven over ssh."""
