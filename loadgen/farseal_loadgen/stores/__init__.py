"""Load on Redis and memcached, in their own protocols."""
