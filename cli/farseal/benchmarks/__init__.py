"""What `farseal bench` runs."""
