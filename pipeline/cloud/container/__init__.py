"""What our container images are made of, and what they run."""
