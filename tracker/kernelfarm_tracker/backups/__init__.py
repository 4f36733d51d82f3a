"""`kfarm backup` and `kfarm restore`. A backup is a folder: a SQLite file, the blobs, the keys, and a list of them."""
