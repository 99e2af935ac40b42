"""Raw files to rows of features: byte ranges, bz2, JSON records and images."""
