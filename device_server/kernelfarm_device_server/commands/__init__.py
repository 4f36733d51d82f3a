"""`kfarm exec`, on the device server: a user's own program, under a lease and in the sandbox."""
