"""Array graphs and loop nests. Nothing here knows about probability."""
