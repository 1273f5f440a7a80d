"""The supervising process: it starts the workers, and alone writes the output folder."""
