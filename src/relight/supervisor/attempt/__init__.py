"""One attempt: its order, its process, its subflow, and the watch that is kept on it."""
