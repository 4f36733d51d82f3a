"""A run as a page, a comment or a table. Nothing here talks to a farm, so the client and the tracker share it."""
