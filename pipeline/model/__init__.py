"""What the trainer, prediction and the server share: calling a saved graph. No Beam."""
