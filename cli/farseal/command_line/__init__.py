"""What all the commands share: finding one, and the options that several take."""
