"""Load from a workload file, which makes the requests and judges the replies of its user's own server."""
