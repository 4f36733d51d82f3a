"""Who may call the tracker, and what they may ask of it."""
