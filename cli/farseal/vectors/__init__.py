"""Files of vectors, of queries and of their true neighbours."""
