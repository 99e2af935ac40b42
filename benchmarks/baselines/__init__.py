"""What people do without shardmill. Each module is a program."""
