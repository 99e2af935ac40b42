"""What runs inside a training or serving container."""
