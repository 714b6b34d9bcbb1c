"""What all the commands share: the lookup of a command by name, and common options."""
