"""The patterns on a GPU: neighbouring threads take neighbouring elements, and a block shares its tiles."""
