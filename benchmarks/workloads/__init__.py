"""Each module here defines workloads with `@workload`, and builds their inputs."""
