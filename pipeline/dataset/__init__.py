"""What a dataset is: its manifest, its shards and where they are stored."""
