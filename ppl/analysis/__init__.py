"""From a declared model to programs of plates."""
