"""Each kind of model is a folder, which tells the rest about itself in a declaration."""
