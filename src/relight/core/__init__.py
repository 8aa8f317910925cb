"""What every layer uses: errors, secrets, plans, events and results."""
